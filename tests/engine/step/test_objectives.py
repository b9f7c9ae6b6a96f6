"""Losses that compare examples, teachers, and several losses, against plain eager loops."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from toy import distance, slow

from tapewright.engine import Objective, SetupError, Split, Terms, Trainer, UpdateRule

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 2, 4)).astype("f")
LABELS = RNG.integers(0, 3, 48).astype("int32")
slices = tf.data.Dataset.from_tensor_slices
cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits


class Encoder(keras.Model):
    def __init__(self, norm=False):
        super().__init__()
        keras.utils.set_random_seed(0)
        self.body = keras.Sequential([layers.Dense(6, "tanh"), *[layers.BatchNormalization()] * norm, layers.Dense(3)])
        self.sharpness = self.add_weight((), "ones", name="sharpness")
        self(X)

    def call(self, x):
        return self.body(x)


class InfoNCE(Objective):
    def __init__(self, model):
        self.model = model

    def score(self, outputs, targets):
        z = tf.math.l2_normalize(outputs, -1)
        logits = self.model.sharpness * z[:, 0] @ tf.transpose(z[:, 1])
        places = tf.range(tf.shape(logits)[0])
        return Terms(cross_entropy(places, logits), metrics={"found": tf.argmax(logits, 1, tf.int32) == places})


def eager_loop(model, objective, dataset, steps, norm_size=None):
    """Plain SGD. Batch norm is called on each group, and its statistics are left out of the comparison."""
    logged = []
    for x, y in dataset.repeat().take(steps):
        with tf.GradientTape() as tape:
            groups = tf.split(x, len(x) // (norm_size or len(x)))
            terms = objective.score(tf.concat([model(group, training=True) for group in groups], 0), y)
            loss = tf.reduce_mean(terms.loss)
        for weight, slope in zip(model.trainable_weights, tape.gradient(loss, model.trainable_weights), strict=True):
            weight.assign_sub(0.1 * (0 if slope is None else slope))
        logged.append(float(loss))
    return logged


def trained_weights(model):
    return [weight.numpy() for weight in model.trainable_weights]


@pytest.mark.parametrize(("xla", "norm", "rows"), [(False, True, 48), slow(True, True, 48), (True, False, 43)])
def test_infonce_on_2_by_2_parts_equals_an_eager_loop(xla, norm, rows):
    dataset = slices((X[:rows], LABELS[:rows])).batch(16, drop_remainder=rows == 48)
    model, plain = Encoder(norm), Encoder(norm)
    trainer = Trainer(model, InfoNCE(model), "sgd", 2, xla, "cpu:2", learning_rate=0.1, norm_size=4)
    losses = [metrics["loss"] for _, metrics in trainer.steps(dataset, 4)]
    assert trainer._training[1].split == Split(16, 2, 2)
    assert losses == pytest.approx(eager_loop(plain, InfoNCE(plain), dataset, 4, 4 if norm else None), abs=1e-5)
    assert distance(trained_weights(trainer.write_to_model()), trained_weights(plain)) < 1e-5
    assert abs(float(model.sharpness) - 1) > 1e-3

    val = slices((X[:27], LABELS[:27])).batch(10)
    each = [InfoNCE(model).score(model(x), y) for x, y in val]
    expected = {
        "loss": np.concatenate([t.loss for t in each]),
        "found": np.concatenate([t.metrics["found"] for t in each]),
    }
    assert trainer.evaluate(val) == pytest.approx({name: v.mean() for name, v in expected.items()}, abs=1e-5)


def objective_of(loss, prepare=None, **attributes):
    members = {"score": lambda self, outputs, targets: Terms(loss(outputs[:, 0], targets)), **attributes}
    if prepare:
        members["prepare"] = lambda self, batch, seed, training: (batch[0], prepare(batch[1]))
    return type("Own", (Objective,), members)()


def same_label(z, y):
    same = tf.cast(y[:, None] == y, tf.float32) * (1 - tf.eye(tf.shape(y)[0]))
    return tf.reduce_sum(same * tf.reduce_sum((z[:, None] - z) ** 2, -1), 1)


def close_negatives(z, y):
    return tf.reduce_sum(
        tf.nn.relu(0.5 - tf.reduce_sum((z[:, None] - z) ** 2, -1)) * tf.cast(y[:, None] != y, "float32"), 1
    )


def step_of(objective, dataset=None, accum=4):
    trainer = Trainer(Encoder(), objective, "sgd", accum, learning_rate=0.1)
    loss = next(trainer.steps(dataset or slices((X, LABELS)).batch(16, drop_remainder=True), 1))[1]["loss"]
    return loss, trainer._training[1].whole_batch is not None


@pytest.mark.parametrize(
    ("loss", "compares"),
    [
        (lambda z, y: cross_entropy(y, z), False),
        slow(lambda z, y: -tf.math.log(tf.abs(tf.gather(z, y, batch_dims=1))), False),
        (same_label, True),
        slow(lambda z, y: same_label(z, tf.cast(y, tf.float32)), True),
        slow(close_negatives, True),
        slow(lambda z, y: cross_entropy(y, z) + 1e-3 * tf.reduce_sum((z - tf.reduce_mean(z, 0)) ** 2, 1), True),
        (lambda z, y: cross_entropy(y, z) / z.shape[0], True),
        (lambda z, y: cross_entropy(tf.range(16), z @ tf.transpose(z)), True),
    ],
)
def test_the_engine_finds_out_whether_a_loss_compares_examples(loss, compares):
    expected = float(tf.reduce_mean(loss(Encoder()(X[:16])[:, 0], tf.constant(LABELS[:16]))))
    assert step_of(objective_of(loss)) == (pytest.approx(expected, abs=1e-5), compares)


def test_the_objective_may_say_so_itself_and_a_loss_function_is_found_out_too():
    assert step_of(objective_of(lambda z, y: cross_entropy(y, z), whole_batch=True))[1]
    assert not step_of(objective_of(same_label, whole_batch=False))[1]
    short = slices((X[:27], LABELS[:27])).batch(16)
    whole, cut = (step_of(lambda y, z: same_label(z[:, 0], y), short, accum) for accum in (1, 4))
    assert cut == (pytest.approx(whole[0], abs=1e-5), True)


@pytest.mark.parametrize(
    ("prepare", "loss", "remedy"),
    [
        (lambda y: tf.range(y.shape[0]), lambda z, y: cross_entropy(y, z @ tf.transpose(z)), "Number them in `score`"),
        (lambda y: tf.cast(y[:, None] == y, "float32"), lambda z, y: tf.reduce_sum(y @ z, 1), "Compare them in"),
    ],
)
def test_targets_that_belong_to_one_part_are_refused(prepare, loss, remedy):
    with pytest.raises(SetupError, match=remedy):
        step_of(objective_of(loss, prepare))


def test_a_loss_that_needs_its_size_takes_full_batches_and_refuses_a_short_one():
    objective = objective_of(lambda z, y: cross_entropy(tf.range(z.shape[0]), z @ tf.transpose(z)))
    steps = Trainer(Encoder(), objective, accum_steps=2).steps(slices((X[:20], LABELS[:20])).batch(16), 2)
    assert next(steps)[1]["loss"] > 0
    with pytest.raises(SetupError, match="drop_remainder=True"):
        next(steps)[1]["loss"]


class Distil(Objective):
    """With a teacher in `prepare`, a perceptual loss in `score`, and a plain variable."""

    def __init__(self):
        keras.utils.set_random_seed(1)
        self.teacher = keras.Sequential([keras.Input((2, 4)), layers.BatchNormalization(), layers.Dense(3)])
        self.features = keras.Sequential([keras.Input((2, 3)), layers.Dense(5, "tanh")])
        self.factor = tf.Variable(1.0)

    def prepare(self, batch, seed, training):
        return batch[0], self.teacher(batch[0], training=False)

    def score(self, outputs, targets):
        return Terms(self.factor * tf.reduce_sum((self.features(outputs) - self.features(targets)) ** 2, (1, 2)))


@pytest.mark.parametrize("xla", [slow(False), True])
def test_other_models_run_on_each_device_stay_frozen_and_are_in_no_checkpoint(xla, tmp_path):
    objective, plain, dataset = Distil(), Encoder(), slices((X, LABELS)).batch(16, drop_remainder=True)
    before = objective.teacher.get_weights() + objective.features.get_weights()
    trainer = Trainer(Encoder(), objective, "sgd", 2, xla, "cpu:2", tmp_path, learning_rate=0.1)
    trainer.train(dataset, 3)
    eager_loop(plain, objective, dataset.map(lambda x, _: (x, objective.teacher(x))), 3)
    assert distance(trained_weights(trainer.write_to_model()), trained_weights(plain)) < 1e-5
    assert distance(before, objective.teacher.get_weights() + objective.features.get_weights()) == 0
    stored = tf.train.list_variables(str(tmp_path / "latest" / "ckpt-3"))
    assert not {tuple(shape) for _, shape in stored} & {(4, 3), (3, 5)}

    loss = trainer.evaluate(dataset)["loss"]
    assert loss == pytest.approx(np.mean(objective.score(plain(X), objective.teacher(X)).loss), abs=1e-5)
    objective.factor.assign(2.0)
    assert trainer.evaluate(dataset)["loss"] == pytest.approx(2 * loss)
    objective.features.set_weights([0 * weight for weight in objective.features.get_weights()])
    assert trainer.evaluate(dataset)["loss"] == 0


class Pair(keras.Model):
    def __init__(self):
        super().__init__()
        keras.utils.set_random_seed(0)
        noise, sample = keras.Input([4]), keras.Input([4])
        self.generator = keras.Model(noise, layers.Dense(4)(layers.Dense(8, "tanh")(noise)), name="generator")
        self.critic = keras.Model(sample, layers.Dense(1)(layers.Dense(8, "tanh")(sample)), name="critic")
        self.built = True

    def call(self, noise):
        return self.generator(noise)


class Wasserstein(Objective):
    def __init__(self, critic, names=("generator", "critic")):
        self.critic, self.names = critic, names

    def prepare(self, batch, seed, training):
        return batch[:, 0], (batch[:, 1], tf.sigmoid(batch[:, 0, :1]))

    def score(self, fake, targets):
        real, share = targets
        between = real + share * (fake - real)
        with tf.GradientTape() as tape:
            tape.watch(between)
            judged = self.critic(between)
        penalty = (tf.norm(tape.gradient(judged, between), axis=1) - 1) ** 2
        of_fake, of_real = self.critic(fake)[:, 0], self.critic(real)[:, 0]
        return Terms(dict(zip(self.names, (-of_fake, of_fake - of_real + 10 * penalty), strict=False)))


@pytest.mark.parametrize(("xla", "whole_batch"), [slow(False, None), (True, None), (False, True)])
def test_a_gan_with_a_gradient_penalty_equals_an_eager_loop(xla, whole_batch):
    model, plain, dataset = Pair(), Pair(), slices(X).batch(16, drop_remainder=True)
    optimizer = {"generator": UpdateRule("adam", every=2, weight_decay=0.1), "critic": "momentum"}
    objective = Wasserstein(model.critic)
    objective.whole_batch = whole_batch
    trainer = Trainer(model, objective, optimizer, 2, xla, "cpu:2", learning_rate=0.01)
    logged = [dict(metrics) for _, metrics in trainer.steps(dataset, 5)]
    assert (trainer._training[1].whole_batch is not None) == bool(whole_batch)

    adam, sgd = keras.optimizers.AdamW(0.01, weight_decay=0.1), keras.optimizers.SGD(0.01, 0.9)
    adam.exclude_from_weight_decay(var_names=["bias"])
    objective = Wasserstein(plain.critic)
    for step, (batch, row) in enumerate(zip(dataset.repeat(), logged, strict=False), 1):
        noise, targets = objective.prepare(batch, None, True)
        with tf.GradientTape(persistent=True) as tape:
            losses = tf.nest.map_structure(tf.reduce_mean, objective.score(plain(noise), targets).loss)
        assert [row["loss/generator"], row["loss/critic"]] == pytest.approx([*map(float, losses.values())], abs=1e-5)
        slopes = {name: tape.gradient(loss, getattr(plain, name).trainable_weights) for name, loss in losses.items()}
        sgd.apply(slopes["critic"], plain.critic.trainable_weights)
        if step % 2 == 0:
            adam.apply(slopes["generator"], plain.generator.trainable_weights)
    assert distance(trainer.write_to_model().get_weights(), plain.get_weights()) < 1e-5
    assert trainer.evaluate(dataset).keys() == {"loss", "loss/generator", "loss/critic"}


@pytest.mark.parametrize(
    ("names", "message"),
    [(("generator", "judge"), "'judge' finds no trainable weight"), (("generator",), "No loss's pattern finds")],
)
def test_every_loss_needs_weights_and_every_weight_a_loss(names, message):
    model = Pair()
    with pytest.raises(SetupError, match=message):
        Trainer(model, Wasserstein(model.critic, names)).train(slices(X).batch(16), 1)


def test_every_must_be_a_count():
    with pytest.raises(SetupError, match="`every` is 0"):
        UpdateRule("adam", every=0)
