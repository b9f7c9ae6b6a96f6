"""Flat variables, which a GPU uses, against one variable a weight. Kernels are real only on the CPU, so here."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from toy import batches, distance, make_replicas, make_step, network, slow, values

from tapewright.engine import Evaluator, Keeper, UpdateRule, from_batches
from tapewright.engine.optimizers.optimizers import OPTIMIZERS
from tapewright.engine.step.hlo import dump_stablehlo


def everything(replicas):
    return values([variable for group in replicas.first.groups().values() for variable in group])


def varied_model():
    """With a penalty, a constraint, frozen weights, and statistics of which only some move."""

    class Settled(keras.layers.BatchNormalization):
        def call(self, inputs, training=None):
            return super().call(inputs, training=False)

    keras.utils.set_random_seed(0)
    layers, l2 = keras.layers, keras.regularizers.L2
    return keras.Sequential([
        keras.Input((toy.FEATURES,)),
        layers.Dense(8, trainable=False), Settled(moving_mean_initializer="random_normal"),
        layers.Dense(8, "tanh", kernel_regularizer=l2(0.03)), layers.BatchNormalization(),
        layers.Dense(8, "tanh", kernel_regularizer=l2(0.03)),
        layers.Dense(8, "tanh", kernel_regularizer=keras.regularizers.OrthogonalRegularizer(0.5)),
        layers.Dense(toy.CLASSES, kernel_constraint=keras.constraints.MaxNorm(0.5)),
    ])  # fmt: skip


@pytest.mark.parametrize("xla", [False, slow(True)])
def test_every_kind_of_weight_moves_as_it_does_alone(xla):
    class Penalised(toy.CrossEntropy):
        def penalty(self, weights):
            return 0.1 * tf.reduce_sum(weights[2][0] ** 2)

    rule = UpdateRule("momentum", weight_decay=0.1, clip_norm=0.5, ema_decay=0.7, rate_scales=[0.5] * 4 + [1] * 8)
    apart, flat = (make_replicas(varied_model(), 2, rule, flat) for flat in (False, True))
    start, totals = values(flat.first.model), []
    for replicas in (apart, flat):
        totals.append(make_step(replicas, batches(4), 2, xla, objective=Penalised()).run(4)[0])
    assert len(flat.first.weights) < len(apart.first.weights) / 2 + 1 and len(flat.first.state) == 2
    assert distance(everything(flat), everything(apart)) < 1e-5
    assert totals[1] == pytest.approx(totals[0], rel=1e-5)
    unmoved = [np.array_equal(old, new) for old, new in zip(start, values(flat.first.model), strict=True)]
    assert np.flatnonzero(unmoved).tolist() == [0, 1, 4, 5]


@pytest.mark.parametrize(
    "rule",
    [*map(UpdateRule, OPTIMIZERS), UpdateRule("adam", options={"amsgrad": True, "clipnorm": 0.05})],
    ids=lambda rule: "-".join([rule.optimizer, *rule.options]),
)
def test_each_optimizer_keeps_its_slots_in_the_order_of_the_run_format(rule):
    apart, flat = (make_replicas(rule=rule, flat=flat) for flat in (False, True))
    for x, y in zip(*batches(2), strict=True):
        gradients = [tf.constant(g, tf.float32) for g in toy.gradients(toy.start_weights(), x, y)]
        for replicas in (apart, flat):
            replicas.first.rates[0].assign(0.01)
            pairs = zip(replicas.layout.weights.pack(gradients), replicas.first.weights, strict=True)
            replicas.first.optimizers[0].inner.apply_gradients(list(pairs))
    assert [value.shape for value in everything(flat)] == [value.shape for value in everything(apart)]
    assert (
        distance(everything(flat), everything(apart)) < 1e-5 < distance(values(flat.first.model), toy.start_weights())
    )


@pytest.mark.slow
def test_a_checkpoint_passes_between_the_layouts_and_an_overflow_changes_nothing(tmp_path):
    rule, (x, y) = UpdateRule("adam", ema_decay=0.5), batches(6)
    x[3, 0] = np.nan
    unbroken = make_replicas(network(noisy=True), 1, rule)
    make_step(unbroken, (x, y)).run(6)
    for flat in (False, True, False):
        replicas = make_replicas(network(noisy=True), 2 if flat else 1, rule, flat)  # Flat as on GPUs, with XLA.
        keeper = Keeper(tmp_path, replicas)
        keeper.resume()
        make_step(replicas, (x, y), xla=flat).run(2)
        keeper.save_latest({})
    assert replicas.skips() == (1, 0)
    assert distance(everything(replicas), everything(unbroken)) < 1e-5


def test_flat_variables_are_evaluated_written_to_the_model_and_dumped(tmp_path):
    (x, y), replicas = batches(1), make_replicas(flat=True)
    step = make_step(replicas, (x, y), xla=True)
    step.run(2)
    feed = from_batches(lambda _: tf.data.Dataset.from_tensors((x[0], y[0])).repeat())
    evaluator = Evaluator(replicas.network, replicas.hardware, toy.CrossEntropy(), feed, toy.BATCH, 8)
    logits = evaluator.run(replicas.evaluated_variables()).records["logits"]
    np.testing.assert_allclose(logits, toy.forward(replicas.write_to_model().get_weights(), x[0])[1], atol=1e-5)
    assert distance(replicas.network.model.get_weights(), toy.start_weights()) > 0.01
    assert all(file.stat().st_size for file in dump_stablehlo(step, tmp_path))
