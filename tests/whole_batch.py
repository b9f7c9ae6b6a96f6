"""A detector's step on 2 × 2 parts with unequal numbers of objects, against one tape over the whole batch."""

import numpy as np
import tensorflow as tf

from tapewright.engine import Schedule, Split, TrainStep, from_batches


def gradients_both_ways(task, replicas, batch, rate=1.0):
    """For each weight: the gradient that a step of plain SGD on four images shows, and the tape's."""
    model = replicas.network.model
    images, targets = task.prepare(tf.nest.map_structure(tf.constant, batch), None, True)
    with tf.GradientTape() as tape:
        terms = task.score(model(images, training=True), targets)
        loss = tf.reduce_sum(terms.loss) / tf.reduce_sum(terms.weight)
    assert len(np.unique(terms.weight)) == 4

    feed = from_batches(lambda _: tf.data.Dataset.from_tensors(batch).repeat())
    TrainStep(replicas, task, feed, Split(4, 2, 2), Schedule(learning_rate=rate)).run(1)
    weights = zip(model.trainable_variables, replicas.first.weights, strict=True)
    stepped = [(before.numpy() - after.numpy()) / rate for before, after in weights]
    return list(zip(stepped, tape.gradient(loss, model.trainable_variables), strict=True))
