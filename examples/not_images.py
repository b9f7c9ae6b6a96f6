"""The engine alone, on a model that is not about images. Stop it and run it again, and it continues.

python examples/not_images.py CHECKPOINT_FOLDER
"""

import sys

import keras
import tensorflow as tf

from tapewright import engine


class SquaredError(engine.Objective):
    def score(self, outputs: tf.Tensor, targets: tf.Tensor) -> engine.Terms:
        return engine.Terms(loss=tf.square(outputs[:, 0] - targets))


def batch_at(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x = tf.random.stateless_normal([64, 2], seed=[step, 0])
    return x, x[:, 0] * x[:, 1]


hardware = engine.open_hardware("auto")
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input([2]), keras.layers.Dense(64, "relu"), keras.layers.Dense(1)])
replicas = engine.Replicas(model, hardware, engine.UpdateRule("adam"))
keeper = engine.Keeper(sys.argv[1], replicas)
note = keeper.resume()
feed = engine.from_batches(lambda start: tf.data.Dataset.counter(start).map(batch_at))
split = engine.Split(64, hardware.replicas, accum_steps=2)
step = engine.TrainStep(replicas, SquaredError(), feed, split, engine.Schedule("cosine", 0.02, decay_for=500))
outcome = engine.Loop(step, engine.Plan(train_steps=500), keeper=keeper, note=note).run()
print(outcome.status, float(replicas.write_to_model()(tf.constant([[1.5, -1.0]]))[0, 0]))
