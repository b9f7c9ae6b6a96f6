"""The variables of a run: one full, plain copy on each device, because XLA cannot reach another device's."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from .errors import SetupError
from .hardware import Hardware
from .loss_scale import LossScale
from .network import Network
from .optimizers import UpdateRule


def copy_variables(values: Sequence[np.ndarray]) -> list[tf.Variable]:
    return [tf.Variable(value, trainable=False) for value in values]


class Replica:
    """Counters are int64: TensorFlow keeps int32 variables on the host."""

    def __init__(self, device: str, network: Network, rule: UpdateRule, scale_loss: bool) -> None:
        self.device = device
        values = network.model.get_weights()
        with tf.device(device):
            self.model = copy_variables(values)  # In the order of `model.weights`.
            self.ema = copy_variables(values) if rule.ema_decay else []
            self.weights, self.state = network.separate(self.model)
            self.rate = tf.Variable(0.0, trainable=False)
            self.optimizer = rule.build(self.weights, self.rate)
            self.loss_scale = LossScale(scale_loss)
            self.step = tf.Variable(0, dtype=tf.int64, trainable=False)
            self.skipped = tf.Variable(0, dtype=tf.int64, trainable=False)
            # Steps skipped in a row that a smaller loss scale cannot help.
            self.stuck = tf.Variable(0, dtype=tf.int64, trainable=False)

    def groups(self) -> dict[str, list[tf.Variable]]:
        """All that a checkpoint holds. The names and the order are part of the run format."""
        return {
            "model": self.model,
            "ema": self.ema,
            "optimizer": self.optimizer.variables,
            "loss_scale": [self.loss_scale.scale, self.loss_scale.good_steps] if self.loss_scale.dynamic else [],
            "counters": [self.step, self.skipped, self.stuck],
        }


class Replicas:
    """This process's copies, which stay identical. The Keras model gives the first values and is not written."""

    def __init__(self, model: keras.Model, hardware: Hardware, rule: UpdateRule) -> None:
        if not model.trainable_variables:
            raise SetupError("The model has nothing to train: all its weights are frozen.")
        self.network = Network(model)
        self.hardware = hardware
        self.rule = rule
        scale_loss = any(layer.compute_dtype == "float16" for layer in model._flatten_layers())
        self.local = [Replica(device, self.network, rule, scale_loss) for device in hardware.devices]
        self.first = self.local[0]

    @property
    def step(self) -> int:
        return int(self.first.step)

    def evaluated_variables(self) -> list[list[tf.Variable]]:
        """For each device: the averaged weights if there are any, else the trained ones."""
        return [replica.ema or replica.model for replica in self.local]

    def all_finite(self) -> bool:
        variables = [v for group in self.first.groups().values() for v in group if v.dtype.is_floating]
        return all(np.isfinite(variable.numpy()).all() for variable in variables)

    def assign(self, group: str, values: Sequence[np.ndarray]) -> None:
        for replica in self.local:
            for variable, value in zip(replica.groups()[group], values, strict=True):
                variable.assign(value)

    def fits(self, group: str, values: Sequence[np.ndarray]) -> bool:
        return [tuple(v.shape) for v in self.first.groups()[group]] == [np.shape(value) for value in values]

    def write_to_model(self) -> keras.Model:
        """Copies the evaluated weights into the Keras model, for use outside the engine."""
        self.network.model.set_weights([variable.numpy() for variable in self.evaluated_variables()[0]])
        return self.network.model
