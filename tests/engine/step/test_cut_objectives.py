"""Objectives and models that could follow the cut: each equals plain Keras on the whole batch, or is refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from toy import distance, slow

from tapewright.engine import Objective, SetupError, Terms, Trainer, normal_by_example

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(32, 6)).astype("f"), RNG.integers(0, 4, 32).astype("int32")
cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits


def data(x=X, **options):
    return tf.data.Dataset.from_tensor_slices((x, Y)).batch(32, **{"drop_remainder": True} | options)


def mlp(*middle, width=4):
    return keras.Sequential([keras.Input([6]), layers.Dense(6, "tanh"), *middle, layers.Dense(width)])


def objective(loss, prepare=lambda x, y: (x, y), weight=lambda y: None):
    class Own(Objective):
        def prepare(self, batch, seed, training):
            return prepare(*batch)

        def score(self, outputs, targets):
            return Terms(loss(outputs, targets), weight(targets))

    return Own()


def made(make):
    keras.utils.set_random_seed(0)
    return make()


def stepped(make, accum, dataset=None, **options):
    model, own = made(make)
    trainer = Trainer(model, own, "sgd", accum, devices="cpu", learning_rate=0.1, **options)
    next(trainer.steps(dataset or data(), 1))
    return trainer


def weights(trainer):
    return trainer.write_to_model().get_weights()


def by_keras(make):
    """The weights after one eager step on the whole batch."""
    model, own = made(make)
    with tf.GradientTape() as tape:
        inputs, targets = own.prepare((tf.constant(X), tf.constant(Y)), None, True)
        terms = own.score(model(inputs, training=True), targets).complete()
        loss = tf.reduce_sum(terms["loss"]) / tf.reduce_sum(terms["weight"]) + sum(model.losses)
    for weight, slope in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights), strict=True):
        weight.assign_sub(0.1 * slope)
    return model.get_weights()


def plain(z, y):
    return cross_entropy(y, z)


def contrast(z, y):
    same = tf.cast(y[:, None] == y, tf.float32)
    return -tf.reduce_sum(tf.nn.log_softmax(z @ tf.transpose(z)) * same, 1) / tf.reduce_sum(same, 1)


def hardest(z, y):
    each = plain(z, y)
    return each * tf.cast(each >= tf.math.top_k(each, tf.minimum(16, tf.shape(each)[0])).values[-1], tf.float32)


def over_valid(z, y):
    valid = tf.cast(y < 3, tf.float32)
    return plain(z, y) * valid / tf.reduce_mean(valid)


@pytest.mark.parametrize("loss", [hardest, slow(over_valid)])
def test_a_comparison_that_made_up_examples_would_not_show_is_found(loss):
    def make():
        return mlp(), objective(loss)

    assert distance(weights(stepped(make, 4)), by_keras(make)) < 1e-5


@pytest.mark.parametrize(
    "term",
    [slow(contrast), tf.function(contrast, autograph=False), lambda z, y: tf.reduce_sum(z * tf.roll(z, 1, 0), 1)],
)
def test_a_comparison_whose_weight_starts_at_zero_is_found(term):
    factor = tf.Variable(0.0)
    model, own = mlp(), objective(lambda z, y: factor * term(z, y))
    steps = Trainer(model, own, accum_steps=4).steps(data(), 1)
    factor.assign(1.0)
    assert next(steps)[1]["loss"] == pytest.approx(np.mean(term(model(X), tf.constant(Y))), abs=1e-5)


def test_inputs_of_open_length_do_not_hide_a_comparison():
    def nearest(z, y):
        return tf.reduce_mean(tf.math.top_k(z @ tf.transpose(z), 10).values, 1)

    model = keras.Sequential([keras.Input([None, 1]), layers.Dense(4), layers.GlobalAveragePooling1D()])
    dataset = data(X[..., None]).map(lambda x, y: (x[:, : tf.maximum(6, y[0])], y))
    assert dataset.element_spec[0].shape[1] is None
    _, metrics = next(Trainer(model, objective(nearest), accum_steps=2).steps(dataset, 1))
    assert metrics["loss"] == pytest.approx(np.mean(nearest(model(X[..., None]), Y)), abs=1e-5)


@pytest.mark.parametrize("width", [slow(131), 384])
def test_no_width_of_output_is_taken_for_the_examples(width):
    trainer = stepped(lambda: (mlp(width=width), objective(plain)), 2)
    assert trainer._training[1].whole_batch is None
    assert trainer.evaluate(data())["loss"] == pytest.approx(np.mean(plain(trainer.write_to_model()(X), Y)))


def two_views(x, y):
    return tf.concat([x, -x], 0), tf.tile(y, [2])


def simclr(z, y):
    first, second = tf.split(z, 2)
    return tf.add(*tf.split(contrast(z, y), 2)) + tf.reduce_sum(first * second, 1)


@pytest.mark.parametrize(
    "prepare", [two_views, lambda x, y: (tf.reshape(tf.stack([x, -x], 1), [-1, 6]), tf.repeat(y, 2))]
)
def test_views_on_the_first_axis_are_gathered_in_their_order(prepare):
    def make():
        return mlp(), objective(simclr, prepare)

    trainer = stepped(make, 4)
    assert distance(weights(trainer), by_keras(make)) < 1e-5
    inputs, targets = prepare(X, Y)
    assert trainer.evaluate(data())["loss"] == pytest.approx(np.mean(simclr(trainer.write_to_model()(inputs), targets)))


def test_joined_views_pass_batch_norm_a_group_at_a_time():
    def make():
        return mlp(layers.BatchNormalization()), objective(simclr, two_views)

    model, own = made(make)
    groups = [tf.split(model(tf.concat([x, -x], 0), training=True), 2) for x in tf.split(X, 2)]
    outputs = tf.concat([view for views in zip(*groups, strict=True) for view in views], 0)
    _, metrics = next(Trainer(model, own, norm_size=16).steps(data(), 1))
    assert metrics["loss"] == pytest.approx(np.mean(simclr(outputs, tf.tile(Y, [2]))))


class Headed(keras.Model):
    """Only `score` calls the head. Both hold the `shared` layers."""

    def __init__(self, own, shared=()):
        super().__init__()
        self.body, self.head = mlp(*shared, width=6), mlp(*own, *shared)
        self.built = True

    def call(self, x, training=False):
        return self.body(x, training=training)


def headed(loss, own=list, shared=list, **options):
    def make():
        model = Headed(own(), shared())
        return model, objective(lambda z, y: loss(model.head(z, training=True), y), **options)

    return make


def test_batch_norm_in_score_moves_its_statistics():
    make = headed(contrast, lambda: [layers.BatchNormalization(momentum=0.5)], lambda: [layers.BatchNormalization()])
    model, _ = made(make)
    model.head(tf.concat([model(half, training=True) for half in tf.split(X, 2)], 0), training=True)
    one, two = (stepped(make, accum, norm_size=16).write_to_model() for accum in (1, 2))
    assert distance(one.get_weights(), two.get_weights()) < 1e-5
    np.testing.assert_allclose(two.head.layers[1].moving_mean, model.head.layers[1].moving_mean, atol=2e-3)


@pytest.mark.parametrize(("accum", "weight"), [slow(1, None), slow(4, None), (4, lambda y: tf.cast(y, tf.float32))])
def test_what_a_layer_in_score_adds_is_applied(accum, weight):
    make = headed(plain, lambda: [layers.Dense(6, activity_regularizer="l2")], weight=weight or (lambda y: None))
    trainer = stepped(make, accum)
    assert distance(weights(trainer), by_keras(make)) < 1e-5
    model, found = trainer.write_to_model(), trainer.evaluate(data())
    model.head(model(X))
    assert found["added_loss"] == pytest.approx(float(sum(model.losses)))


@pytest.mark.parametrize(
    "make",
    [
        slow(headed(contrast, shared=lambda: [layers.Dropout(0.5)])),
        headed(simclr, shared=lambda: [layers.Dropout(0.5)], prepare=two_views),
    ],
)
def test_dropout_in_score_and_on_joined_views_ignores_the_cut(make):
    assert distance(weights(stepped(make, 1)), weights(stepped(make, 4))) < 1e-5


def test_dropout_in_a_recurrent_cell_has_a_mask_for_each_turn():
    class Cell(layers.Layer):
        state_size = 6

        def __init__(self):
            super().__init__()
            self.dropout = layers.Dropout(0.5)

        def call(self, x, states, training=False):
            return self.dropout(x, training=training), states

    def alike(z, y):
        return tf.reduce_mean(tf.cast((z[:, 0] == 0) == (z[:, 1] == 0), tf.float32), 1)

    model = mlp(layers.RepeatVector(2), layers.Dense(6), layers.RNN(Cell(), return_sequences=True))
    model.pop()
    assert next(Trainer(model, objective(alike)).steps(data(), 1))[1]["loss"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("accum", [1, slow(4)])
def test_a_teachers_batch_norm_takes_the_groups(accum):
    teacher, student = mlp(layers.BatchNormalization()), mlp()
    own = objective(lambda z, t: tf.reduce_sum((z - t) ** 2, 1), lambda x, y: (x, teacher(x, training=True)))
    _, metrics = next(Trainer(student, own, accum_steps=accum, norm_size=16).steps(data(), 1))
    targets = tf.concat([teacher(half, training=True) for half in tf.split(X, 2)], 0)
    assert metrics["loss"] == pytest.approx(np.mean(own.score(student(X), targets).loss))


def test_noise_in_validation_follows_the_place_in_the_batch():
    class Denoise(Objective):
        def prepare(self, batch, seed, training):
            return batch[0], normal_by_example(seed, [batch[0].shape[0], 4])

        def score(self, outputs, noise):
            return Terms(tf.reduce_sum((outputs - noise) ** 2, 1))

    model, noise = mlp(), np.tile(normal_by_example(tf.zeros([2], tf.int64), [11, 4]), (3, 1))[:32]
    found = Trainer(model, Denoise(), accum_steps=2, devices="cpu:2").evaluate(data().rebatch(11))
    assert found["loss"] == pytest.approx(np.mean(Denoise().score(model(X), noise).loss))


class Balanced(keras.Model):
    def __init__(self):
        super().__init__()
        self.body, self.built = mlp(layers.BatchNormalization()), True

    def call(self, x):
        z = self.body(x)
        return z, tf.reduce_sum(tf.reduce_mean(tf.nn.softmax(z), 0) ** 2)


def squared(z, targets):
    return tf.reduce_sum((z - targets) ** 2, 1)


def by_place(z, places):
    return plain(z @ tf.transpose(z), tf.cast(places, tf.int32))


OF_ONE_PART = [
    (lambda: (Balanced(), objective(lambda z, y: plain(z[0], y) + z[1])), "sums up the examples"),
    (lambda: (mlp(width=6), objective(squared, lambda x, y: (x, x - tf.reduce_mean(x, 0)))), "from all the examples"),
    (lambda: (mlp(), objective(by_place, lambda x, y: (x, tf.range(float(x.shape[0]))))), "numbers the examples"),
]


@pytest.mark.parametrize(("make", "cause"), OF_ONE_PART)
def test_what_belongs_to_one_part_is_refused_if_the_batch_is_cut(make, cause):
    with pytest.raises(SetupError, match=cause):
        stepped(make, 2, norm_size=16)


@pytest.mark.parametrize("make", [slow(OF_ONE_PART[0][0]), slow(OF_ONE_PART[1][0]), OF_ONE_PART[2][0]])
def test_what_belongs_to_one_part_trains_on_an_uncut_batch(make):
    trainer = stepped(make, 1, data(drop_remainder=False))
    assert distance(weights(trainer), by_keras(make)) < 1e-5
    model, own = trainer.write_to_model(), make()[1]
    inputs, targets = own.prepare((X, Y), None, False)
    assert trainer.evaluate(data())["loss"] == pytest.approx(np.mean(own.score(model(inputs), targets).loss))


def test_a_sum_over_the_part_that_the_loss_ignores_is_no_obstacle():
    assert stepped(lambda: (Balanced(), objective(lambda z, y: plain(z[0], y))), 2, norm_size=16).step == 1


class Usage(layers.Layer):
    def build(self, shape):
        self.usage = self.add_weight(shape[1:], "zeros", trainable=False)

    def call(self, x):
        self.usage.assign(0.9 * self.usage + 0.1 * tf.reduce_sum(x, 0))
        return x


def attending():
    x = keras.Input([6])
    z = layers.Dense(4)(x)
    return keras.Model(x, keras.ops.matmul(keras.ops.matmul(z, keras.ops.transpose(z)), z))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (attending, "depend on the others"),
        (lambda: mlp(layers.Lambda(lambda x: x + 0.02 * tf.roll(x, 1, 0), dtype="mixed_bfloat16")), "on the others"),
        (lambda: mlp(Usage()), "writes to a weight"),
    ],
)
def test_mixing_by_a_product_in_16_bits_or_in_the_state_is_refused(build, cause):
    with pytest.raises(SetupError, match=cause):
        stepped(lambda: (build(), objective(plain)), 2)


def test_a_weight_under_remat_is_refused():
    class Saving(layers.Wrapper):
        def call(self, x):
            return keras.remat(self.layer)(x)

        def compute_output_shape(self, shape):
            return shape

    with pytest.raises(SetupError, match=r"inner/kernel is used under `keras\.remat`"):
        stepped(lambda: (mlp(Saving(layers.Dense(6, name="inner"))), objective(plain)), 1)


def normalised():
    return [layers.SpectralNormalization(layers.Dense(6))]


@pytest.mark.parametrize("make", [lambda: (mlp(*normalised()), objective(plain)), headed(contrast, normalised)])
def test_spectral_normalisation_rewrites_its_kernel_as_in_keras(make):
    assert distance(weights(stepped(make, 2)), by_keras(make)) < 1e-5


def test_bytes_may_enter_batch_norm():
    class Raw(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm = layers.BatchNormalization(momentum=0)

        def call(self, images, training=False):
            return self.norm(images, training=training)[:, 0, 0]

    images = RNG.integers(0, 255, (32, 2, 2, 4)).astype("uint8")
    model = stepped(lambda: (Raw(), objective(plain)), 1, data(images)).write_to_model()
    np.testing.assert_allclose(model.norm.moving_mean, images.mean((0, 1, 2)), rtol=1e-5)


def test_the_log_says_if_a_group_keeps_the_batch_from_being_cut(caplog):
    stepped(lambda: (mlp(layers.BatchNormalization()), objective(plain)), 2)
    assert "accum_steps=2 has become 1: no cut splits a group of 32" in caplog.text
