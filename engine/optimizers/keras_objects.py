"""A user's Keras optimizer as a template: it is never stepped itself, and each device gets a copy."""

import logging
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from ..errors import SetupError

log = logging.getLogger(__name__)

# By exact class: a subclass may take a norm of each weight.
ELEMENTWISE = ("SGD", "Adam", "AdamW", "Adamax", "Nadam", "RMSprop", "Adagrad", "Adadelta", "Ftrl", "Lion")
SCALES_ITSELF = "The engine scales the loss itself if the model computes in float16."
REFUSED_OPTIONS = {
    "gradient_accumulation_steps": "Give `accum_steps` instead, with batches that many times as large.",
    "loss_scale_factor": f"Leave it out. {SCALES_ITSELF}",
    "use_ema": "Give UpdateRule(optimizer, ema_decay=0.99) instead; that average is evaluated and saved.",
}


def check_template(template: keras.optimizers.Optimizer) -> None:
    """Refuses what a copy would not do exactly as the template does."""
    name = type(template).__name__
    if isinstance(template, keras.optimizers.LossScaleOptimizer):
        raise SetupError(f"A {name} is not needed.", f"Give the optimizer inside it. {SCALES_ITSELF}")
    if isinstance(template, keras.optimizers.MultiOptimizer):
        raise SetupError(f"A {name} is not supported.", "Give a dict, {regular expression: optimizer}.")
    for option, remedy in REFUSED_OPTIONS.items():
        if getattr(template, option):
            raise SetupError(f"The option `{option}` of {name} is not supported.", remedy)
    rate = template._learning_rate
    if callable(rate) and not isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        raise SetupError(
            f"The learning rate of {name} is a function, which Keras calls without a step.",
            "Give it a number or a keras.optimizers.schedules.LearningRateSchedule.",
        )


def rate_of(template: keras.optimizers.Optimizer) -> Any:
    """A number or a schedule."""
    rate = template._learning_rate
    return rate if callable(rate) else float(rate.numpy())


def warn_if_used(template: keras.optimizers.Optimizer) -> None:
    if steps := int(template.iterations):
        log.warning("This %s has taken %d steps, but its state is not carried over.", type(template).__name__, steps)


def is_elementwise(template: keras.optimizers.Optimizer) -> bool:
    return type(template) in [getattr(keras.optimizers, name) for name in ELEMENTWISE] and not template.clipnorm


def is_exempt(template: keras.optimizers.Optimizer, weight: keras.Variable) -> bool:
    """Whether `exclude_from_weight_decay` named the weight."""
    return bool(template._is_excluded_from_weight_decay(weight))


class CopiedOptimizer:
    """Keras applies the template's own clipping and decay. `originals` are the model's names for `weights`."""

    def __init__(
        self,
        template: keras.optimizers.Optimizer,
        weights: list[tf.Variable],
        rate: tf.Variable,
        originals: Sequence[keras.Variable] = (),
    ) -> None:
        self._optimizer, self._weights = _copy(template, rate), weights
        pairs = list(zip(weights, originals, strict=False))
        for weight, original in pairs:
            weight.path = original.path  # Some optimizers, such as Keras's Muon, choose by it.
        self._optimizer.exclude_from_weight_decay([weight for weight, own in pairs if is_exempt(template, own)])
        self._optimizer.build(weights)
        self.variables = [variable.value for variable in self._optimizer.variables]

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        self._optimizer.apply_gradients(list(zip(gradients, self._weights, strict=True)))  # What `fit` calls.


def _copy(template: keras.optimizers.Optimizer, rate: tf.Variable) -> keras.optimizers.Optimizer:
    kind, remedy = type(template), "Make its `get_config` return every argument of its constructor."
    rateless = object.__new__(kind)  # A schedule without a `get_config` of its own would fail the optimizer's.
    vars(rateless).update(vars(template), _learning_rate=None)
    try:
        copy = kind.from_config(rateless.get_config() | {"learning_rate": rate.read_value})
    except (TypeError, ValueError, NotImplementedError) as error:
        raise SetupError(f"{kind.__name__} cannot be copied to the devices ({error}).", remedy) from None
    for option, value in vars(template).items():
        is_setting = isinstance(value, int | float) and option != "built" and not option.startswith("_")
        if is_setting and getattr(copy, option, value) != value:
            raise SetupError(f"A copy of this {kind.__name__} would lose `{option}={value}`.", remedy)
    return copy
