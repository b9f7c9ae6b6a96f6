"""Optimizers by name, each working on one device's plain variables."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import keras
import tensorflow as tf

from .addons import ADDONS_PREFIX, AddonsOptimizer
from .errors import SetupError
from .options import construct

OPTIMIZERS: dict[str, Callable[..., keras.optimizers.Optimizer]] = {
    "sgd": keras.optimizers.SGD,
    "momentum": keras.optimizers.SGD,
    "nesterov": functools.partial(keras.optimizers.SGD, nesterov=True),
    "adam": keras.optimizers.Adam,
    "adamw": keras.optimizers.Adam,  # The update applies decoupled decay itself, the same for every optimizer.
    "adamax": keras.optimizers.Adamax,
    "nadam": keras.optimizers.Nadam,
    "rmsprop": keras.optimizers.RMSprop,
    "adagrad": keras.optimizers.Adagrad,
    "adadelta": keras.optimizers.Adadelta,
    "adafactor": keras.optimizers.Adafactor,
    "ftrl": keras.optimizers.Ftrl,
    "lamb": keras.optimizers.Lamb,
    "lion": keras.optimizers.Lion,
}
NEED_WHOLE_WEIGHTS = ("adafactor", "lamb")  # They take norms or factors of each weight.
ADAMW_WEIGHT_DECAY = 0.004  # Keras's default.


class Optimizer(Protocol):
    variables: list[tf.Variable]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        """Traced: one step on the weights that it was built for."""


@dataclass(frozen=True)
class UpdateRule:
    """How a whole batch's gradient changes the weights: the optimizer, with clipping, decay and averaging."""

    optimizer: str = "adam"
    momentum: float = 0.9
    options: Mapping[str, Any] = field(default_factory=dict)  # For the optimizer's constructor.
    weight_decay: float | None = None  # Decoupled, times the rate.
    decayed: Sequence[bool] | None = None  # By trainable variable. Default: those of rank 2 or more.
    clip_norm: float = 0.0  # The largest norm of the whole gradient; 0 for any.
    ema_decay: float = 0.0  # Above 0, a moving average of the weights is kept, and is what gets evaluated.
    rate_scales: Sequence[float] | None = None  # Factors on the rate, by trainable variable.

    def __post_init__(self) -> None:
        if self.optimizer.lower() not in OPTIMIZERS and not self.optimizer.startswith(ADDONS_PREFIX):
            raise SetupError(
                f"Unknown optimizer {self.optimizer!r}. Choose from {', '.join(OPTIMIZERS)} or {ADDONS_PREFIX}NAME."
            )

    @property
    def decay(self) -> float:
        if self.weight_decay is None:
            return ADAMW_WEIGHT_DECAY if self.optimizer.lower() == "adamw" else 0.0
        return self.weight_decay

    @property
    def is_elementwise(self) -> bool:
        """Whether the optimizer gives the same step on many weights laid end to end as on each alone."""
        name = self.optimizer.lower()
        return name in OPTIMIZERS and name not in NEED_WHOLE_WEIGHTS and not self.options.get("clipnorm")

    def slot_owners(self, weights: int) -> list[int | None]:
        """For each variable of an elementwise optimizer of so many weights: the weight that it belongs to, if any."""
        with tf.device("CPU:0"):  # A slot has its weight's shape, so here its length tells whose it is.
            optimizer = self.build([tf.Variable(tf.zeros(owner + 1)) for owner in range(weights)], tf.Variable(0.0))
        return [slot.shape[0] - 1 if slot.shape.rank else None for slot in optimizer.variables]

    def build(self, weights: list[tf.Variable], rate: tf.Variable) -> Optimizer:
        if self.optimizer.startswith(ADDONS_PREFIX):
            return AddonsOptimizer(self.optimizer, self.momentum, self.options, weights, rate)
        return KerasOptimizer(self.optimizer.lower(), self.momentum, self.options, weights, rate)


class KerasOptimizer:
    """Plain variables, outside any strategy, keep Keras off its distributed path."""

    def __init__(
        self, name: str, momentum: float, options: Mapping[str, Any], weights: list[tf.Variable], rate: tf.Variable
    ) -> None:
        given = {"momentum": float(momentum)} if name in ("momentum", "nesterov") else {}
        self._optimizer = construct(name, OPTIMIZERS[name], options, learning_rate=rate.read_value, **given)
        self._optimizer.build(weights)
        self._weights = weights
        self.variables = [variable.value for variable in self._optimizer.variables]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        self._optimizer.apply(list(gradients), self._weights)
