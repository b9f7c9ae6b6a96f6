"""Builds one device's optimizer on plain variables, which keep Keras off its distributed path.

A user's Keras optimizer is a *template*: it is never stepped itself, and each device gets a copy.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from .. import keras_private
from ..errors import SetupError

# By exact class: a subclass may take a norm of each weight.
ELEMENTWISE = ("SGD", "Adam", "AdamW", "Adamax", "Nadam", "RMSprop", "Adagrad", "Adadelta", "Ftrl", "Lion")
SCALES_ITSELF = "The engine scales the loss itself if the model computes in float16."
REFUSED_OPTIONS = {
    "gradient_accumulation_steps": "Give `accum_steps` instead, with batches that many times as large.",
    "loss_scale_factor": f"Leave it out. {SCALES_ITSELF}",
    "use_ema": "Give UpdateRule(optimizer, ema_decay=0.99) instead; that average is evaluated and saved.",
}
ENGINE_OWNED = ("learning_rate", "gradient_accumulation_steps", "loss_scale_factor", "name", "kwargs")


class Optimizer(NamedTuple):
    """One device's optimizer for one group of weights."""

    inner: Any  # It has Keras's `apply_gradients`.
    variables: list[tf.Variable]  # These are saved in checkpoints.


def built(optimizer: keras.optimizers.Optimizer, weights: list[tf.Variable]) -> Optimizer:
    optimizer.build(weights)
    return Optimizer(optimizer, [variable.value for variable in optimizer.variables])


def construct(name: str, make: Callable[..., Any], options: Mapping[str, Any], **fixed: Any) -> Any:
    """Calls `make` with the user's `options` over the `fixed` ones. A wrong option fails here, not in a step."""
    parameters = inspect.signature(make).parameters
    known = {key: entry.default for key, entry in parameters.items() if key not in ENGINE_OWNED and "ema" not in key}
    for key, value in options.items():
        if key not in known:
            raise SetupError(f"The optimizer {name} has no option {key!r}. It has {', '.join(known)}.")
        takes_a_number = isinstance(known[key], int | float) or (known[key] is None and "exclude" not in key)
        if takes_a_number and isinstance(value, str | list | dict):
            wanted = "true or false" if isinstance(known[key], bool) else "a number, with a point for decimals"
            raise SetupError(f"The option {key} of the optimizer {name} is {value!r}. Give {wanted}.")
    try:
        return make(**{**fixed, **options})
    except (TypeError, ValueError) as error:
        raise SetupError(f"The optimizer {name} refuses its options: {error}") from error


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
    rate = keras_private.rate_of(template)
    if callable(rate) and not isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        raise SetupError(
            f"The learning rate of {name} is a function, which Keras calls without a step.",
            "Give it a number or a keras.optimizers.schedules.LearningRateSchedule.",
        )


def is_elementwise(template: keras.optimizers.Optimizer) -> bool:
    return type(template) in [getattr(keras.optimizers, name) for name in ELEMENTWISE] and not template.clipnorm


def copy_template(
    template: keras.optimizers.Optimizer,
    weights: list[tf.Variable],
    rate: tf.Variable,
    originals: Sequence[keras.Variable],
) -> Optimizer:
    """Returns a copy for one device, with the template's clipping and decay. `originals` are the model's `weights`."""
    kind, remedy = type(template), "Make its `get_config` return every argument of its constructor."
    try:
        copy = kind.from_config(keras_private.config_without_rate(template) | {"learning_rate": rate.read_value})
    except (TypeError, ValueError, NotImplementedError) as error:
        raise SetupError(f"{kind.__name__} cannot be copied to the devices ({error}).", remedy) from None
    for option, value in vars(template).items():
        is_setting = isinstance(value, int | float) and option != "built" and not option.startswith("_")
        if is_setting and getattr(copy, option, value) != value:
            raise SetupError(f"A copy of this {kind.__name__} would lose `{option}={value}`.", remedy)
    pairs = list(zip(weights, originals, strict=False))
    for weight, original in pairs:
        weight.path = original.path  # Some optimizers, such as Keras's Muon, choose by it.
    copy.exclude_from_weight_decay([w for w, own in pairs if keras_private.is_excluded_from_decay(template, own)])
    return built(copy, weights)


class Lamb(keras.optimizers.Lamb):
    """LAMB (You et al. 2020) as its authors' code has it: Adam's step plus the decay, scaled to the weight's norm.

    Only the weights in `decays` are scaled. Keras's own scales biases too, and so holds one that starts at 0 near 0.
    """

    decays: Mapping[int, float]  # By the id of a weight.

    def update_step(self, gradient: tf.Tensor, weight: tf.Variable, rate: tf.Tensor) -> None:
        (mean, square), steps = keras_private.moments_of(self, weight), tf.cast(self.iterations + 1, weight.dtype)
        mean.assign_add((1 - self.beta_1) * (gradient - mean))
        square.assign_add((1 - self.beta_2) * (tf.square(gradient) - square))
        step = mean / (1 - self.beta_1**steps) / (tf.sqrt(square / (1 - self.beta_2**steps)) + self.epsilon)
        if id(weight) in self.decays:
            step += self.decays[id(weight)] * weight
            size, length = tf.norm(weight), tf.norm(step)
            step *= tf.where((size > 0) & (length > 0), size / length, 1.0)
        weight.assign_sub(tf.cast(rate, weight.dtype) * step)
