"""The devices and the accumulation do not change the model."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toy
from hypothesis import given
from hypothesis import strategies as st
from keras import layers
from toy import distance, slow

from tapewright.engine import Objective, SetupError, Split, Terms, Trainer, normal_by_example, uniform_by_example
from tapewright.engine.step.groups import auto_norm_size, cut, idle_under

X = np.random.default_rng(0).normal(size=(128, 4, 3)).astype("f")
Y = X[:, 0, :1] * X[:, 1, :1]


def data(size=128, rows=128, **options):
    return tf.data.Dataset.from_tensor_slices((X[:rows], Y[:rows])).batch(size, **options)


class Machine:
    def __init__(self, replicas, workers=1):
        self.replicas, self.workers = replicas, workers


class Block(keras.Model):
    def __init__(self):
        super().__init__()
        self.inner = keras.Sequential([layers.Dense(5), layers.BatchNormalization(), layers.SpatialDropout1D(0.2)])
        self.attention, self.drop_path = layers.MultiHeadAttention(1, 3, dropout=0.2), layers.Dropout(0.3, (None, 1, 1))
        self.shared, self.head = layers.Dropout(0.2, (1, 4, 5)), layers.Dense(1)

    def call(self, x):
        x = self.inner(x)
        return self.head(tf.reduce_mean(self.shared(x + self.drop_path(self.attention(x, x))), 1))


def sequence(*body):
    return lambda: keras.Sequential(
        [keras.Input((4, 3)), *(make() for make in body), layers.Flatten(), layers.Dense(1)]
    )


def trained(build, devices=1, accum=1, dataset=None, loss="mse", **options):
    keras.utils.set_random_seed(0)
    trainer = Trainer(build(), loss, "sgd", accum, devices=f"cpu:{devices}", learning_rate=0.05, **options)
    dataset = data(drop_remainder=True) if dataset is None else dataset
    losses = [metrics["loss"] for _, metrics in trainer.steps(dataset, 3)]
    return [*trainer.write_to_model().get_weights(), np.array(losses)], trainer._training[1].split, trainer


@pytest.fixture(scope="module")
def whole():
    return trained(Block)[0]


@pytest.mark.parametrize(
    ("devices", "accum", "xla"), [slow(1, 1, True), slow(1, 4, False), (2, 2, True), slow(4, 1, False)]
)
def test_a_nested_subclass_with_batch_norm_and_every_dropout_trains_alike(whole, devices, accum, xla):
    weights, split, _ = trained(Block, devices, accum, xla=xla)
    assert split == Split(128, devices, accum)
    assert distance(weights, whole) < 2e-5


def test_the_norm_size_and_the_seed_do_change_it(whole):
    assert distance(trained(Block, norm_size=8)[0], whole) > 1e-3 < distance(trained(Block, seed=1)[0], whole)


@pytest.mark.idle_devices
def test_idle_devices_are_named_and_catch_up_for_evaluation_and_for_a_larger_batch(caplog):
    build, small = sequence(lambda: layers.Dense(3), layers.BatchNormalization), data(64, drop_remainder=True)
    (_, _, one), (_, split, four) = (trained(build, devices, dataset=small) for devices in (1, 4))
    assert split == Split(64, 2, 1)
    assert "2 of 4 devices are idle" in caplog.text and "A batch of 128 would use them all" in caplog.text
    assert four.evaluate(data()) == pytest.approx(one.evaluate(data()), abs=1e-5)
    for trainer in (one, four):
        list(trainer.steps(small, 4)), list(trainer.steps(data(drop_remainder=True), 6))
    assert max(distance(toy.values(r.model), toy.values(one.replicas.first.model)) for r in four.replicas.local) < 1e-5


def test_a_short_batch_is_normalised_by_its_own_examples_on_any_cut():
    build = sequence(lambda: layers.BatchNormalization(momentum=0), lambda: toy.Adds(lambda x: tf.reduce_mean(x**3)))
    short = data(16, rows=41)
    (one, *_), (four, split, _) = (trained(build, *cut, short, norm_size=4) for cut in ((1, 1), (2, 2)))
    assert split == Split(16, 2, 2) and distance(one, four) < 1e-5
    groups = [X[32:36], X[36:40], X[40:41]]
    np.testing.assert_allclose(four[2], X[32:41].mean((0, 1)), atol=1e-5)
    np.testing.assert_allclose(four[3], sum(len(group) * group.var((0, 1)) for group in groups) / 9, atol=1e-5)


class TwoViews(keras.Model):
    def __init__(self):
        super().__init__()
        self.body = keras.Sequential([layers.Dense(2), layers.BatchNormalization(), layers.Dropout(0.2)])

    def call(self, x):
        first, second = tf.split(self.body(tf.concat([x[:, 0], x[:, 1]], 0)), 2)
        return tf.reduce_sum(first * second, 1, keepdims=True)


def test_views_that_pass_one_batch_norm_end_to_end_train_alike():
    (one, split, _), (two, *_) = trained(TwoViews), trained(TwoViews, 2)
    assert split == Split(128, 1, 4) and distance(one, two) < 1e-5


def centred():
    return layers.Lambda(lambda x: x - tf.reduce_mean(x, 0))


def through_ops():
    x = keras.Input((4, 3))
    return keras.Model(x, layers.Dense(1)(layers.Flatten()(x - keras.ops.mean(x, axis=0))))


def adds(term):
    return lambda: toy.Adds(term)


def noise():
    return layers.GaussianNoise(1.0)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (sequence(centred), "outputs for one example depend on the others"),
        (sequence(noise, centred), "outputs for one example depend on the others"),
        (through_ops, "outputs for one example depend on the others"),
        (sequence(adds(lambda x: tf.reduce_sum(tf.math.reduce_variance(x, 0)))), "neither a mean nor a sum"),
        slow(sequence(adds(lambda x: tf.reduce_mean(x**2) + tf.reduce_sum(x**2))), "neither a mean nor a sum"),
        (
            sequence(
                noise, lambda: layers.Dense(2, kernel_initializer="zeros"), adds(lambda x: tf.reduce_mean(x) ** 2)
            ),
            "neither a mean",
        ),
    ],
)
def test_a_model_that_mixes_examples_by_itself_is_not_cut(build, cause):
    with pytest.raises(SetupError, match=f"{cause}.*2 parts.*`norm_size`"):
        trained(build, accum=2)


def test_with_a_norm_size_such_a_model_sees_that_many_on_any_cut():
    (one, split, _), (two, *_) = (trained(sequence(centred), devices, norm_size=32) for devices in (1, 2))
    assert split == Split(128, 1, 4) and distance(one, two) < 1e-5 < distance(one, trained(sequence(centred))[0])


def test_the_noise_of_a_variational_model_is_not_taken_for_mixing():
    assert trained(sequence(noise, adds(lambda x: tf.reduce_mean(x**2))), accum=2)[1] == Split(128, 1, 2)


def test_keras_noise_in_an_objective_changes_with_the_step_and_layers_with_one_seed_stay_alike():
    image, mask = layers.GaussianNoise(1.0, seed=3), layers.GaussianNoise(1.0, seed=3)

    class Noisy(Objective):
        def prepare(self, batch, seed, training):
            zeros = tf.zeros_like(batch[1][:, 0])
            drawn = {"image": image(zeros, training=True), "mask": mask(zeros, training=True)}
            return batch[0], drawn | {"unseeded": keras.random.normal(zeros.shape)}

        def score(self, outputs, targets):
            return Terms(outputs[:, 0], metrics=targets)

    first, second = (metrics for _, metrics in Trainer(sequence()(), Noisy()).steps(data(drop_remainder=True), 2))
    assert first["image"] == first["mask"] != second["mask"] and first["unseeded"] != second["unseeded"]


def test_numbers_by_example_ignore_the_cut_and_xla_and_have_the_right_distribution():
    def draw(first, rows, xla=False, draw=0, key=7):
        function = tf.function(lambda seed: uniform_by_example(seed, [rows, 3, 5], draw), jit_compile=xla)
        return function(tf.constant([key, first], tf.int64)).numpy()

    whole = draw(0, 8)
    assert np.array_equal(whole, np.concatenate([draw(0, 3, xla=True), draw(3, 5)]))
    assert len(np.unique([whole, draw(0, 8, draw=1), draw(0, 8, key=8)])) == 3 * whole.size
    normal = normal_by_example(tf.constant([1, 0], tf.int64), [100, 1000]).numpy()
    assert (normal.mean(), normal.var(), (normal**4).mean()) == pytest.approx((0, 1, 3), abs=0.06)


def test_dropout_drops_its_rate_and_keeps_the_mean():
    class Share(Objective):
        def score(self, outputs, targets):
            return Terms(
                0 * outputs[:, 0],
                metrics={
                    "dropped": tf.reduce_mean(tf.cast(outputs == 0, "float32"), 1),
                    "mean": tf.reduce_mean(outputs, 1),
                },
            )

    ones = layers.Dense(400, kernel_initializer="zeros", bias_initializer="ones")
    model = keras.Sequential([keras.Input((4, 3)), layers.Flatten(), ones, layers.Dropout(0.25)])
    _, metrics = next(Trainer(model, Share()).steps(data(drop_remainder=True), 1))
    assert (metrics["dropped"], metrics["mean"]) == pytest.approx((0.25, 1), abs=0.01)


@pytest.mark.parametrize(("batch", "size"), [(8, 8), (32, 32), (48, 24), (50, 25), (67, 67), (120, 30), (384, 32)])
def test_auto_is_the_divisor_nearest_to_32(batch, size):
    assert auto_norm_size(batch) == size


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 8), st.integers(0, 400))
def test_a_cut_holds_whole_groups_on_as_many_devices_as_can_share_them(groups, group, devices, largest):
    split = cut(groups * group, Machine(devices), largest, group)
    assert split.part_size % group == 0 and split.part_size <= max(largest, group)
    assert split.replicas <= devices and all(groups % more for more in range(split.replicas + 1, devices + 1))
    larger = range(split.part_size + group, largest + 1, group)
    assert not any(groups * group // split.replicas % size == 0 for size in larger)


@given(st.integers(1, 600), st.integers(2, 8))
def test_the_batch_that_is_advised_uses_every_device(batch, devices):
    machine, group = Machine(devices), auto_norm_size(batch)
    idle = idle_under(cut(batch, machine, batch, group), machine, group)
    assert bool(idle and idle.sizes) == bool(batch // group % devices)
    assert all(
        cut(size, machine, size, auto_norm_size(size)).replicas == devices for size in (idle.sizes if idle else ())
    )


def test_a_cluster_with_more_replicas_than_groups_and_a_norm_size_that_does_not_divide_are_refused():
    with pytest.raises(SetupError, match=r"2 group\(s\) of 32.*4 replicas.*batch of 128.*`norm_size`"):
        cut(64, Machine(4, workers=2), 16, 32)
    with pytest.raises(SetupError, match=r"groups of 24\. Use a `norm_size` of 16 or 32"):
        trained(Block, norm_size=24)
