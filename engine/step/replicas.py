"""The variables of a run: one full, plain copy on each device, because XLA cannot reach another device's."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..devices.buffers import copy_variables, to_host
from ..devices.hardware import Hardware
from ..errors import SetupError
from ..keras_private import all_layers
from ..network.network import Network
from ..optimizers.optimizers import UpdateRule, as_rule
from .layout import Layout

INITIAL_SCALE = 2.0**15
LEAST_SCALE = 1.0
LARGEST_SCALE = 2.0**24
GROWTH_INTERVAL = 2000


class LossScale:
    """Keeps float16 gradients in range: it halves on an overflow, and doubles after a run of good steps.

    It stays at 1 unless it is `dynamic`.
    """

    def __init__(self, dynamic: bool) -> None:
        self.dynamic = dynamic
        self.scale = tf.Variable(INITIAL_SCALE if dynamic else LEAST_SCALE, trainable=False)
        self.good_steps = _counter()
        self.variables = [self.scale, self.good_steps]

    def at_floor(self) -> tf.Tensor:
        """Returns whether an overflow now is the model's fault and not the scale's."""
        return self.scale <= LEAST_SCALE

    def adjust(self, finite: tf.Tensor) -> None:
        if not self.dynamic:
            return
        good_steps = (self.good_steps + 1) * tf.cast(finite, tf.int64)
        grow = good_steps >= GROWTH_INTERVAL
        factor = tf.where(finite, tf.where(grow, 2.0, 1.0), 0.5)
        self.scale.assign(tf.clip_by_value(self.scale * factor, LEAST_SCALE, LARGEST_SCALE))
        self.good_steps.assign(good_steps * tf.cast(~grow, tf.int64))


class Replica:
    """One device's variables. The step works on `weights`, `state` and `averages`, which are the layout's buffers.

    `model`, `ema` and `slots` show the same values weight by weight.
    """

    def __init__(self, device: str, network: Network, rule: UpdateRule, scale_loss: bool, layout: Layout) -> None:
        self.device, values = device, network.model.get_weights()
        self.is_behind = False  # While the others train without it.
        with tf.device(device):
            self.weights, self.state = layout.variables(values)
            self.averages = layout.variables(values) if rule.ema_decay else None
            self.model = layout.views(self.weights, self.state)  # In the order of `model.weights`.
            self.ema = layout.views(*self.averages) if self.averages else []
            self.rates = [tf.Variable(0.0, trainable=False) for _ in layout.groups]
            self.optimizers = layout.optimizers(self.weights, self.rates)
            self.optimizer_variables = [variable for each in self.optimizers for variable in each.variables]
            self.slots = layout.slot_views(self.optimizers)
            self.loss_scale = LossScale(scale_loss)
            # `stuck` counts the steps skipped in a row that a smaller loss scale cannot help.
            self.step, self.skipped, self.stuck = self.counters = [_counter() for _ in range(3)]

    def variables(self) -> list[tf.Variable]:
        """Returns all of its variables, as the step sees them."""
        buffers = [self.weights, self.state, self.averages or [], self.optimizer_variables]
        return tf.nest.flatten([buffers, self.loss_scale.variables, self.counters])

    def groups(self) -> dict[str, list[tf.Variable]]:
        """Returns all that a checkpoint holds. The names and the order are part of the run format."""
        return {
            "model": self.model,
            "ema": self.ema,
            "optimizer": self.slots,
            "loss_scale": self.loss_scale.variables if self.loss_scale.dynamic else [],
            "counters": self.counters,
        }


class Replicas:
    """All that training changes, copied to each of this process's devices: weights, optimizer state and step count.

    The copies stay identical; one that a step leaves idle catches up when it is next needed. `model` gives the first
    values, and is left as it is until `write_to_model`. `rule` is an `UpdateRule`, or anything that one takes as its
    optimizer. `flat` keeps weights that are updated alike in one variable, which is quicker on GPUs and the default
    there.
    """

    def __init__(self, model: keras.Model, hardware: Hardware, rule: Any, *, flat: bool | None = None) -> None:
        if not model.trainable_variables:
            raise SetupError("The model has nothing to train: all its weights are frozen.")
        self.network = Network(model)
        self.hardware = hardware
        self.rule = rule = as_rule(rule)
        self.layout = Layout(self.network, rule, hardware.on_gpu if flat is None else flat)
        scale_loss = any(layer.compute_dtype == "float16" for layer in all_layers(model))
        self.local = [Replica(device, self.network, rule, scale_loss, self.layout) for device in hardware.devices]
        self.first = self.local[0]

    @property
    def step(self) -> int:
        return int(self.first.step)

    def skips(self) -> tuple[int, int]:
        """Returns the steps skipped in all, and in a row at the lowest loss scale."""
        with tf.device(self.first.device):
            skipped, stuck = tf.stack([self.first.skipped, self.first.stuck]).numpy().tolist()
        return skipped, stuck

    def train_on(self, count: int) -> None:
        """Makes the first `count` devices ready for steps that run only on them."""
        self._catch_up(self.local[:count])
        for replica in self.local[count:]:
            replica.is_behind = True

    def _catch_up(self, replicas: Sequence[Replica]) -> None:
        for replica in (replica for replica in replicas if replica.is_behind):
            for variable, current in zip(replica.variables(), self.first.variables(), strict=True):
                variable.assign(current)
            replica.is_behind = False

    def evaluated_variables(self) -> list[list[tf.Variable]]:
        """Returns for each device the averaged weights if there are any, else the trained ones."""
        self._catch_up(self.local)
        return [replica.ema or replica.model for replica in self.local]

    def copies_of(self, weights: Sequence[np.ndarray]) -> list[list[tf.Variable]]:
        """Returns other `weights` on each device, for an evaluator."""
        copies = []
        for replica in self.local:
            with tf.device(replica.device):
                copies.append(copy_variables(weights))
        return copies

    def all_finite(self) -> bool:
        variables = [v for group in self.first.groups().values() for v in group if v.dtype.is_floating]
        return all(np.isfinite(value).all() for value in to_host(variables))

    def assign(self, group: str, values: Sequence[np.ndarray]) -> None:
        for replica in self.local:
            for variable, value in zip(replica.groups()[group], values, strict=True):
                variable.assign(value)

    def fits(self, group: str, values: Sequence[np.ndarray]) -> bool:
        return [tuple(v.shape) for v in self.first.groups()[group]] == [np.shape(value) for value in values]

    def write_to_model(self) -> keras.Model:
        """Copies the evaluated weights into the Keras model, for use outside the engine."""
        self.network.model.set_weights(to_host(self.first.ema or self.first.model))
        return self.network.model


def _counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)  # TensorFlow would keep int32 on the host.
