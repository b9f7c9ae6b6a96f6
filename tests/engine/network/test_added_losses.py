"""`add_loss` and activity regularizers, against eager Keras on whole batches."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from toy import batches, distance, make_replicas, make_step, network_with_added_losses, values

from tapewright.engine import Evaluator, Terms, UpdateRule, from_batches
from tapewright.engine.network.added_losses import find_sums
from tapewright.engine.network.network import Network
from tapewright.engine.objective import means_of


class OnlyFirstClass(toy.CrossEntropy):
    def score(self, outputs, targets):
        counted = tf.cast(targets == 0, tf.float32)
        return Terms(super().score(outputs, targets).loss * counted, counted)


@pytest.mark.parametrize(("objective", "xla"), [(toy.CrossEntropy(), False), (OnlyFirstClass(), True)])
def test_two_devices_with_two_parts_match_an_eager_loop(objective, xla):
    data, model, optimizer = batches(3), network_with_added_losses(), keras.optimizers.SGD(0.1)
    replicas = make_replicas(model, 2, UpdateRule("sgd"))
    step = make_step(replicas, data, 2, xla, objective=objective)
    for x, y in zip(*data, strict=True):
        with tf.GradientTape() as tape:
            terms = objective.score(model(x, training=True), tf.constant(y)).complete()
            loss = tf.reduce_sum(terms["loss"]) / tf.reduce_sum(terms["weight"]) + sum(model.losses)
        added = float(sum(model.losses[:3]))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        means = means_of(step.run(1)[0], toy.BATCH)
        assert (means["loss"] + means["penalty"], means["added_loss"]) == pytest.approx((float(loss), added), abs=1e-5)
    assert distance(values(replicas.first.model), model.get_weights()) < 1e-5


def test_what_fills_the_last_validation_batch_adds_nothing():
    x, y = (array[0] for array in batches(1))
    x[21:] *= 100
    model = network_with_added_losses()
    replicas = make_replicas(model, 2)
    feed = from_batches(lambda _: tf.data.Dataset.from_tensors((x, y)).repeat())
    evaluator = Evaluator(replicas.network, replicas.hardware, toy.CrossEntropy(), feed, 21, 8, batch_size=21)
    metrics = evaluator.run(replicas.evaluated_variables()).metrics
    own = np.mean(toy.CrossEntropy().score(model(x[:21]), y[:21]).loss)
    added = float(sum(model.losses[:3]))
    assert (metrics["loss"], metrics["added_loss"]) == pytest.approx((own + added, added), abs=1e-5)


def test_a_term_counts_as_a_sum_if_it_doubles_with_the_batch():
    ops = keras.ops
    terms = [
        lambda x: 0.1 * ops.sum(ops.square(x)),
        lambda x: ops.sum(x, axis=1),
        lambda x: sum([tf.nn.l2_loss(x), tf.reduce_sum(x) / 32]),
        lambda x: keras.regularizers.L1L2(0.1, 0.1)(x),
        lambda x: ops.mean(ops.sum(x, axis=0)),
        lambda x: ops.mean(ops.sum(x, axis=1)),
        lambda x: ops.sum(ops.square(ops.mean(x, axis=0))),
        lambda x: ops.sum(x / ops.cast(ops.shape(x)[0], "float32")),
        lambda x: ops.sum(x) / ops.cast(ops.size(x), "float32"),
        lambda x: ops.sum(ops.relu(x)) / ops.maximum(ops.sum(ops.cast(x > 0, "float32")), 1.0),
        lambda x: keras.losses.MeanSquaredError()(x, 2 * x),
    ]
    model, x = keras.Sequential([keras.Input([toy.FEATURES]), *map(toy.Adds, terms)]), batches(1)[0][0]

    def added(x):
        model(x)
        return np.array([np.sum(term) for term in model.losses])

    doubles = np.isclose(added(np.concatenate([x, x])), 2 * added(x), rtol=1e-4).tolist()
    assert find_sums(Network(model), tf.constant(x), True, len(terms)) == doubles == [True] * 5 + [False] * 6
