"""`UpdateRule`: which optimizer to use, and the clipping, decay and averaging around it."""

import functools
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from ..errors import SetupError, described
from ..keras_private import rate_of
from .adam import Adam
from .addons import ADDONS_PREFIX, build_addons
from .keras_optimizers import Optimizer, built, check_template, construct, copy_template, is_elementwise
from .muon import ADAM_OPTIONS, MUON, OWN_OPTIONS

OPTIMIZERS: dict[str, Callable[..., keras.optimizers.Optimizer]] = {
    "sgd": keras.optimizers.SGD,
    "momentum": keras.optimizers.SGD,
    "nesterov": functools.partial(keras.optimizers.SGD, nesterov=True),
    "adam": Adam,
    "adamw": Adam,  # The update applies decoupled decay itself, the same for every optimizer.
    "adamax": keras.optimizers.Adamax,
    "nadam": keras.optimizers.Nadam,
    "rmsprop": keras.optimizers.RMSprop,
    "adagrad": keras.optimizers.Adagrad,
    "adadelta": keras.optimizers.Adadelta,
    "adafactor": keras.optimizers.Adafactor,
    "ftrl": keras.optimizers.Ftrl,
    "lion": keras.optimizers.Lion,
}
LAMB = "lamb"
NAMES = (*OPTIMIZERS, LAMB, MUON)
NEED_WHOLE_WEIGHTS = ("adafactor",)  # It takes factors of each weight.
ADAMW_WEIGHT_DECAY = 0.004  # Keras's default.


@dataclass(frozen=True)
class UpdateRule:
    """How a whole batch's gradient changes the weights: the optimizer, with clipping, decay and averaging.

    `optimizer` is a name, a Keras optimizer, or a dict from regular expressions to any of those or to `UpdateRule`s.
    Each weight then goes to the first pattern that is found in its `path`, and what an entry leaves as None comes from
    this rule. A Keras optimizer is copied to each device, with its own rate, clipping and decay.
    """

    optimizer: Any = "adam"
    momentum: float = 0.9  # For momentum, nesterov, muon and addons.SGDW.
    options: Mapping[str, Any] = field(default_factory=dict)  # For the constructor of an optimizer given by name.
    weight_decay: float | None = None  # Decoupled, times the rate. Default: 0.004 for adamw and muon, else 0.
    decayed: Sequence[bool] | None = None  # By trainable variable. Default: those of rank 2 or more.
    clip_norm: float = 0.0  # The largest norm of the gradient of all this rule's weights; 0 for any.
    ema_decay: float = 0.0  # Above 0, a moving average of the weights is kept, and is what gets evaluated.
    rate_scales: Sequence[float] | None = None  # Factors on the rate, by trainable variable.
    learning_rate: Any = None  # A number or a schedule. Default: that of the `Trainer` or the `TrainStep`.
    every: int = 1  # The weights move at each step that is a multiple of this, by that step's gradient.
    rate_factor: float = 1.0  # Multiplies the rate, so that the entries of a dict can share one schedule.

    def __post_init__(self) -> None:
        if isinstance(self.every, bool) or not isinstance(self.every, numbers.Integral) or self.every < 1:
            raise SetupError(f"`every` is {described(self.every)}.", "Give a whole number of steps, at least 1.")
        for name in ("momentum", "weight_decay", "clip_norm", "ema_decay", "rate_factor"):
            if not isinstance(getattr(self, name) or 0, numbers.Real):
                raise SetupError(f"`{name}` is {getattr(self, name)!r}.", "Give a number.")
        if not isinstance(self.options, Mapping) or (self.options and not isinstance(self.optimizer, str)):
            raise SetupError("`options` must be a dict, and serves only an optimizer that is given by name.")
        if isinstance(self.optimizer, str):
            self._check_name()
        elif isinstance(self.optimizer, Mapping):
            self._check_entries()
        elif self.is_template:
            check_template(self.optimizer)
            if self.learning_rate is not None or (self.weight_decay and self.decays_itself):
                twice = "learning_rate" if self.learning_rate is not None else "weight_decay"
                raise SetupError(f"The Keras optimizer has a `{twice}` of its own.", "Give it only there.")
        else:
            raise SetupError(
                f"The optimizer is {described(self.optimizer)}.",
                "Give a name such as 'adam', an object such as keras.optimizers.Adam(1e-3), an UpdateRule, or a dict "
                "{regular expression: any of those}. Optimizers of Keras 2 or TensorFlow 1 do not work.",
            )

    def _check_name(self) -> None:
        if self.name not in NAMES and not self.optimizer.startswith(ADDONS_PREFIX):
            choices = f"{', '.join(NAMES)} or {ADDONS_PREFIX}NAME"
            raise SetupError(f"Unknown optimizer {self.optimizer!r}. Choose from {choices}.")
        known = (*OWN_OPTIONS, *ADAM_OPTIONS)
        for key in self.options.keys() - known if self.name == MUON else ():
            raise SetupError(f"The optimizer {MUON} has no option {key!r}. It has {', '.join(known)}.")

    def _check_entries(self) -> None:
        if not self.optimizer:
            raise SetupError("The dict of optimizers is empty.", "Give {regular expression: optimizer}.")
        for pattern, entry in self.optimizer.items():
            compiled(pattern)
            if isinstance(as_rule(entry).optimizer, Mapping):
                raise SetupError(f"The optimizer for {pattern!r} is a dict itself.", "List all patterns in one dict.")
            if as_rule(entry).ema_decay:
                raise SetupError(
                    f"The rule for {pattern!r} has an `ema_decay`, but the average is of the whole model.",
                    "Give UpdateRule({...}, ema_decay=...) around the dict.",
                )

    @property
    def name(self) -> str:
        """The name that checkpoints store. A resume keeps the optimizer's state only under the same one."""
        if isinstance(self.optimizer, str):
            return self.optimizer.lower()
        if isinstance(self.optimizer, Mapping):
            return " + ".join(as_rule(entry).name for entry in self.optimizer.values())
        return f"keras.{type(self.optimizer).__name__}"

    @property
    def is_template(self) -> bool:
        """Whether the optimizer is an object of Keras's."""
        return isinstance(self.optimizer, keras.optimizers.Optimizer)

    @property
    def own_rate(self) -> Any:
        """The rule's learning rate or schedule, or None if it leaves that open."""
        return rate_of(self.optimizer) if self.is_template else self.learning_rate

    @property
    def decays_itself(self) -> bool:
        """Whether it is a Keras optimizer with a `weight_decay` of its own."""
        return bool(getattr(self.optimizer, "weight_decay", None))

    @property
    def decay(self) -> float:
        if self.weight_decay is None:
            return ADAMW_WEIGHT_DECAY if self.name in ("adamw", MUON) else 0.0
        return self.weight_decay

    @property
    def is_elementwise(self) -> bool:
        """Whether the optimizer gives the same step on many weights laid end to end as on each alone."""
        if self.is_template:
            return is_elementwise(self.optimizer)
        return self.name in OPTIMIZERS and self.name not in NEED_WHOLE_WEIGHTS and not self.options.get("clipnorm")

    def slot_owners(self, weights: int) -> list[int | None]:
        """Returns the weight, if any, that each variable of an elementwise optimizer of so many belongs to."""
        with tf.device("CPU:0"):  # A slot has its weight's shape, so here its length tells whose it is.
            optimizer = self.build([tf.Variable(tf.zeros(owner + 1)) for owner in range(weights)], tf.Variable(0.0))
        return [slot.shape[0] - 1 if slot.shape.rank else None for slot in optimizer.variables]

    def build(self, weights: list[tf.Variable], rate: tf.Variable, originals: Sequence[Any] = ()) -> Optimizer:
        """Builds a single optimizer. LAMB, Muon and a dict need to know the model, and are left to `Group.build`."""
        if self.is_template:
            return copy_template(self.optimizer, weights, rate, originals)
        if self.optimizer.startswith(ADDONS_PREFIX):
            return build_addons(self.optimizer, self.momentum, self.options, weights, rate)
        given = {"momentum": float(self.momentum)} if self.name in ("momentum", "nesterov") else {}
        made = construct(self.name, OPTIMIZERS[self.name], self.options, learning_rate=rate.read_value, **given)
        return built(made, weights)


def as_rule(optimizer: Any) -> UpdateRule:
    return optimizer if isinstance(optimizer, UpdateRule) else UpdateRule(optimizer)


def compiled(pattern: Any) -> re.Pattern[str]:
    """Compiles a user's regular expression on weight paths."""
    try:
        re.search(pattern, "")  # One of bytes fails only here.
    except (re.error, TypeError) as error:
        raise SetupError(f"{pattern!r} is not a regular expression ({error}).", "'.*' matches all.") from None
    return re.compile(pattern)
