"""A task of your own: grades that have an order, such as the stages of a disease.

tapewright train --task=examples/own_task.py:Grading --train_data=scans.csv --classes=none,mild,moderate,severe

A classifier finds every wrong grade equally wrong. Here output k answers "is the grade above k?", so a far miss costs
more than a near one. Numbers are put in order without --classes.
"""

import numpy as np
import tensorflow as tf
from keras import ops

from tapewright.data.transforms import Example
from tapewright.engine import Terms
from tapewright.tasks import Prediction, Task


class Grading(Task):
    metrics = ("grades_off",)
    directions = dict.fromkeys(metrics, "min")

    @property
    def num_outputs(self) -> int:
        return len(self.classes) - 1

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        above = tf.cast(targets["label"][:, None] > np.arange(self.num_outputs, dtype=np.int32), tf.float32)
        loss = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(above, outputs), -1)
        grade = tf.round(tf.reduce_sum(tf.sigmoid(outputs), -1))
        return Terms(loss, metrics={"grades_off": tf.abs(grade - tf.reduce_sum(above, -1))})

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"expected_grade": ops.sum(ops.sigmoid(outputs), 1)}

    def line(self, prediction: Prediction) -> dict:
        return {"grade": self.class_names[round(float(prediction.found["expected_grade"][0]))]}
