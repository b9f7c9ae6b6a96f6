"""Keras optimizer objects, several optimizers on one model, and Muon."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from keras import layers, optimizers
from toy import batches, distance, make_replicas, values

from tapewright import Config
from tapewright.assembly.network.model import update_rule
from tapewright.engine import Keeper, SetupError, Split, TrainStep, UpdateRule
from tapewright.engine.optimizers.muon import hidden_kernels
from tapewright.engine.optimizers.schedules import as_rate

STEPS = 4


class Warmup(optimizers.schedules.LearningRateSchedule):
    """As users write them: with a conditional, and no `get_config`."""

    def __call__(self, step):
        step = tf.cast(step, tf.float32)
        return tf.cond(step < 2, lambda: 0.01 * (step + 1), lambda: 0.04 * tf.math.rsqrt(step))


def gradients_of(model, x, y):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(toy.CrossEntropy().score(model(x, training=True), y).loss) + sum(model.losses)
    return tape.gradient(loss, model.trainable_variables)


def trained_and_resumed(model, optimizer, folder, devices=1, accum=1):
    """The weights after STEPS, with flat buffers as on a GPU. A resume from half way must end at the same bits."""

    def open_run():
        replicas = make_replicas(model, devices, optimizer, flat=True)
        keeper = Keeper(folder, replicas)
        keeper.resume()
        feed, split = toy.feed_of(*batches(STEPS)), Split(toy.BATCH, devices, accum)
        return replicas, keeper, TrainStep(replicas, toy.CrossEntropy(), feed, split)

    unbroken, keeper, step = open_run()
    step.run(STEPS // 2)
    keeper.save_latest({})
    step.run(STEPS // 2)
    resumed, _, step = open_run()
    assert resumed.step == STEPS // 2
    step.run(STEPS // 2)
    assert distance(*(values(tf.nest.flatten(run.first.groups())) for run in (unbroken, resumed))) == 0
    return values(unbroken.first.model)


def test_add_loss_under_a_keras_optimizer_matches_an_eager_loop(tmp_path):
    model, optimizer = toy.network_with_added_losses(), optimizers.AdamW(Warmup(), 0.5, global_clipnorm=0.3)
    optimizer.exclude_from_weight_decay([model.layers[0].bias])
    ours = trained_and_resumed(model, optimizer, tmp_path, devices=2, accum=2)
    assert not optimizer.built
    for x, y in zip(*batches(STEPS), strict=True):
        optimizer.apply(gradients_of(model, x, y), model.trainable_variables)
    assert distance(ours, model.get_weights()) < 1e-5


def test_three_optimizers_on_one_model_match_an_eager_loop(tmp_path):
    model = toy.network_with_added_losses()
    cosine = optimizers.schedules.CosineDecay(0.01, 5, warmup_target=0.1, warmup_steps=2)
    head, kernel = optimizers.SGD(cosine, 0.9, clipnorm=0.1), optimizers.RMSprop(0.01, clipvalue=0.02)
    rest = UpdateRule("momentum", learning_rate=0.3, clip_norm=0.01)
    ours = trained_and_resumed(model, {"head/": head, "kernel$": kernel, ".*": rest}, tmp_path, devices=2, accum=2)
    eager = [(kernel, slice(0, 1)), (optimizers.SGD(0.3, 0.9, global_clipnorm=0.01), slice(1, 2)), (head, slice(2, 4))]
    for x, y in zip(*batches(STEPS), strict=True):
        gradients = gradients_of(model, x, y)
        for optimizer, own in eager:
            optimizer.apply(gradients[own], model.trainable_variables[own])
    assert distance(ours, model.get_weights()) < 1e-5


def test_muon_matches_numpy(tmp_path):
    keras.utils.set_random_seed(0)
    body = [layers.Dense(12, "tanh"), layers.Reshape((2, 2, 3)), layers.Conv2D(4, 2, padding="same"), layers.Flatten()]
    model = keras.Sequential([keras.Input([toy.FEATURES]), *body, layers.Dense(20, "tanh"), layers.Dense(toy.CLASSES)])
    rule = UpdateRule("muon", 0.95, {"beta_2": 0.99}, weight_decay=0.1, learning_rate=0.01)
    ours = trained_and_resumed(model, rule, tmp_path)

    weights = [w.astype("float64") for w in model.get_weights()]
    first, second = ([np.zeros_like(w) for w in weights] for _ in range(2))
    for t, (x, y) in enumerate(zip(*batches(STEPS), strict=True), 1):
        model.set_weights(weights)
        for i, g in enumerate(values(gradients_of(model, x, y))):
            if i in (2, 4):  # The iteration is a polynomial in the singular values.
                first[i] = 0.95 * first[i] + g
                u, s, v = np.linalg.svd((g + 0.95 * first[i]).reshape(-1, g.shape[-1]), full_matrices=False)
                s /= np.linalg.norm(s) + 1e-7
                for _ in range(5):
                    s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
                change = 0.2 * np.sqrt(max(len(u), v.shape[1])) * (u * s @ v).reshape(g.shape)
            else:
                first[i], second[i] = 0.9 * first[i] + 0.1 * g, 0.99 * second[i] + 0.01 * g**2
                change = np.sqrt(1 - 0.99**t) / (1 - 0.9**t) * first[i] / (np.sqrt(second[i]) + 1e-7)
            weights[i] = weights[i] * (1 - 0.01 * 0.1 * (g.ndim > 1)) - 0.01 * change
    assert distance(ours, weights) < 1e-5


def test_muon_with_normalised_weights_and_a_factor_on_its_rate_matches_numpy(tmp_path):
    keras.utils.set_random_seed(0)
    dense = [layers.Dense(12, "tanh"), layers.Dense(5, "tanh", name="hidden"), layers.Dense(toy.CLASSES)]
    model = keras.Sequential([keras.Input([toy.FEATURES]), *dense])
    muon = UpdateRule("muon", 0.0, {"normalize": True, "ns_steps": 1}, weight_decay=0, rate_factor=24)
    rule = UpdateRule({"hidden/kernel": muon, ".*": UpdateRule("sgd", rate_factor=0)}, learning_rate=0.01)
    ours = trained_and_resumed(model, rule, tmp_path)
    kernel = dense[1].kernel
    for x, y in zip(*batches(STEPS), strict=True):
        u, s, v = np.linalg.svd(gradients_of(model, x, y)[2], full_matrices=False)
        s /= np.linalg.norm(s)
        change = u * (3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5) @ v
        kernel.assign(kernel.numpy() * np.sqrt(5) / np.linalg.norm(kernel.numpy()) - 0.24 * change)
    assert distance(ours, model.get_weights()) < 1e-5


def test_muon_leaves_out_embeddings_depthwise_kernels_and_every_head():
    tokens = keras.Input([5], dtype="int32")
    x = layers.DepthwiseConv1D(3, depth_multiplier=2)(layers.Embedding(9, 3)(tokens))
    x = layers.MultiHeadAttention(2, 4, name="attention")(x, x)
    heads = [layers.Softmax()(layers.Dense(3)(x)), layers.Dense(2)(layers.Dense(7, name="hidden")(x))]
    model = keras.Model(tokens, heads)
    rows = hidden_kernels(model)
    found = {weight.path.split("/")[-2]: rows[id(weight)] for weight in model.weights if id(weight) in rows}
    assert found == {"query": 6, "key": 6, "value": 6, "attention_output": 8, "hidden": 6}


def python_if(step):
    if step < 3:
        return 0.1
    return 1 / tf.cast(step, tf.float32)


@tf.function(autograph=False)
def nested(step):
    early = tf.cond(step < 2, lambda: 0.5, lambda: tf.cond(step < 4, lambda: 0.25, lambda: 0.125))
    return tf.case([(step < 6, lambda: early)], default=lambda: early / tf.cast(step, tf.float32))


def in_a_loop(step):
    halved = tf.while_loop(lambda n, _: n < step, lambda n, rate: (n + 1, rate / 2), [tf.constant(0, tf.int64), 1.0])[1]
    return tf.cond(halved > 0.1, lambda: halved, lambda: 0.1)


@pytest.mark.parametrize(
    "schedule",
    [
        Warmup(),
        python_if,
        nested,
        in_a_loop,
        lambda step: tf.cond(step < 3, lambda: 0.1, lambda: 0),
        lambda step: keras.ops.cond(step < 3, lambda: tf.cast(step, tf.float64) / 9, lambda: 0.5),
        lambda step: tf.case([(step < 2, lambda: 0.1), (step >= 2, lambda: 0.2)], exclusive=True),
        optimizers.schedules.CosineDecay(0.0, 5, warmup_target=0.1, warmup_steps=3),
        optimizers.schedules.CosineDecayRestarts(0.1, 2),
        optimizers.schedules.PolynomialDecay(0.1, 3, cycle=True),
    ],
)
def test_a_schedule_keeps_its_values_and_loses_its_conditionals(schedule):
    rate = as_rate(schedule)
    assert [float(rate(n)) for n in range(9)] == pytest.approx(
        [float(schedule(n)) for n in tf.range(9, dtype=tf.int64)], abs=1e-7
    )
    graph = tf.function(rate, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64)).graph.as_graph_def()
    assert not {node.op for function in graph.library.function for node in function.node_def} & {"If", "StatelessIf"}


def test_branches_of_unlike_types_are_allowed_only_in_a_schedule():
    def unlike(step):
        return tf.cond(step < 3, lambda: 0.1, lambda: 0)

    as_rate(unlike)
    with pytest.raises(TypeError, match="same number, type"):
        tf.function(unlike, autograph=False)(tf.constant(1))


def test_a_schedule_reads_its_variable_at_every_step_on_each_device():
    with tf.device("CPU:0"):
        factor = tf.Variable(0.0)
    replicas, split = make_replicas(devices=2, rule="sgd"), Split(toy.BATCH, 2)

    def schedule(step):
        return tf.cond(step < 9, lambda: 0.1 * factor, lambda: 0.0)

    step = TrainStep(replicas, toy.CrossEntropy(), toy.feed_of(*batches(1)), split, schedule, xla=True)
    step.run(1)
    factor.assign(2.0)
    step.run(1)
    assert [float(replica.rates[0]) for replica in replicas.local] == pytest.approx([0.2, 0.2])


class Forgetful(optimizers.SGD):
    def __init__(self, boost=1.0, **options):
        super().__init__(**options)
        self.boost = boost


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optimizers.Adam, "the class Adam, not an object"),
        (lambda: optimizers.Adam(use_ema=True), "`use_ema`.*ema_decay"),
        (lambda: optimizers.Adam(gradient_accumulation_steps=2), "accum_steps"),
        (lambda: optimizers.Adam(loss_scale_factor=8.0), "scales the loss itself"),
        (lambda: optimizers.LossScaleOptimizer(optimizers.Adam()), "Give the optimizer inside"),
        (lambda: optimizers.Adam(lambda: 0.1), "without a step"),
        (lambda: Forgetful(2.0), "would lose `boost=2.0`"),
        (lambda: UpdateRule(optimizers.AdamW(), weight_decay=0.1), "`weight_decay` of its own"),
        (lambda: {"head": "adam"}, r"No optimizer's pattern matches \S*body/kernel, \S*body/bias"),
        (lambda: {"haed": "adam", ".*": "sgd"}, "'haed' matches no trainable weight.*head/kernel"),
        (lambda: {".*": "sgd", "head": "adam"}, "narrower pattern first"),
        (lambda: {"*": "sgd"}, "not a regular expression"),
        (lambda: {".*": UpdateRule(ema_decay=0.9)}, "whole model"),
        (lambda: UpdateRule("muon", options={"beta1": 0.9}), "no option 'beta1'.*ns_steps, normalize, beta_1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(make, message):
    with pytest.raises(SetupError, match=message):
        make_replicas(toy.network_with_added_losses(), rule=make())


def test_muon_takes_its_flags():
    config = Config(optimizer="muon", momentum=0.5, weight_decay=0.1, optimizer_option=["ns_steps=3", "beta_2=0.9"])
    model = keras.Sequential([keras.Input([4]), *(layers.Dense(4) for _ in range(3))])
    replicas = make_replicas(model, rule=update_rule(model, config))
    muon, adam = (optimizer.inner for optimizer in replicas.first.optimizers)
    assert (muon.momentum, muon.ns_steps, adam.beta_2) == (0.5, 3, 0.9)
    assert [(sorted(g.weights), g.rule.decay) for g in replicas.layout.groups] == [([2], 0.1), ([0, 1, 3, 4, 5], 0.1)]
