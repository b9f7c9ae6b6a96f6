"""A Wasserstein GAN with a gradient penalty, on a cloud of points. Stop it and run it again, and it continues.

python examples/gan.py CHECKPOINT_FOLDER [DEVICES]
"""

import sys

import keras
import numpy as np
import tensorflow as tf

from tapewright import engine


class GAN(keras.Model):
    """Holds all that learns."""

    def __init__(self) -> None:
        super().__init__()
        dense = keras.layers.Dense
        self.generator = keras.Sequential([keras.Input([4]), dense(32, "relu"), dense(2)], name="generator")
        self.critic = keras.Sequential([keras.Input([2]), dense(32, "tanh"), dense(1)], name="critic")

    def call(self, noise: tf.Tensor) -> tf.Tensor:
        return self.generator(noise)


class Wasserstein(engine.Objective):
    def __init__(self, gan: GAN) -> None:
        self.critic = gan.critic  # Within a step, the model's own layers compute with the current weights.

    def prepare(self, batch: tf.Tensor, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, tuple]:
        rows = batch.shape[0]
        return engine.normal_by_example(seed, [rows, 4]), (batch, engine.uniform_by_example(seed, [rows, 1], draw=1))

    def score(self, fake: tf.Tensor, targets: tuple) -> engine.Terms:
        real, share = targets
        between = real + share * (fake - real)
        with tf.GradientTape() as tape:
            tape.watch(between)
            judged = self.critic(between)
        penalty = (tf.norm(tape.gradient(judged, between), axis=1) - 1) ** 2
        of_fake, of_real = self.critic(fake)[:, 0], self.critic(real)[:, 0]
        return engine.Terms({"generator": -of_fake, "critic": of_fake - of_real + 0.1 * penalty})


points = np.random.default_rng(0).normal((3, -2), 0.5, (1024, 2)).astype("float32")
data = tf.data.Dataset.from_tensor_slices(points).batch(64, drop_remainder=True)

keras.utils.set_random_seed(0)
gan, options = GAN(), {"beta_1": 0.5}
optimizer = {
    "generator": engine.UpdateRule("adam", options=options, every=5),
    "critic": engine.UpdateRule("adam", options=options),
}
rate = engine.Schedule("cosine", 0.01, decay_for=1500)
trainer = engine.Trainer(
    gan, Wasserstein(gan), optimizer, 2, devices=(*sys.argv, "auto")[2], model_dir=sys.argv[1], learning_rate=rate
)
trainer.train(data, steps=1500, save_every=250)
drawn = trainer.write_to_model()(keras.random.normal((1000, 4), seed=0))
print("The generated points lie around", *np.mean(drawn, 0))
