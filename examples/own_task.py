"""A task of your own: estimate a number, such as an age, that is each image's label.

tapewright train --task=examples/own_task.py:Regression --train_data=ages.csv
"""

import tensorflow as tf

from tapewright.data.transforms import Example
from tapewright.engine import Terms
from tapewright.tasks import Task


class Regression(Task):
    metrics = ("mean_error",)
    directions = dict.fromkeys(metrics, "min")

    @property
    def num_outputs(self) -> int:
        return 1

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        truth = tf.gather([float(label) for label in self.classes], targets["label"])
        error = outputs[:, 0] - truth
        return Terms(loss=tf.square(error), metrics={"mean_error": tf.abs(error)})

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"estimate": outputs[:, 0]}
