"""Refuses a model with code or settings that only Keras's `fit` would run, since the engine would pass over them."""

from collections.abc import Mapping
from typing import Any

import keras

from ..errors import SetupError
from ..keras_private import has_loss_weights

AN_OBJECTIVE = (
    "Write it as an engine.Objective, whose `score(outputs, targets)` returns Terms(loss, metrics=...), or "
    'Terms({"generator": ..., "critic": ...}) for losses that each move their own weights.'
)
HOOKS = {
    **dict.fromkeys(("train_step", "test_step", "compute_loss", "compute_metrics"), AN_OBJECTIVE),
    **dict.fromkeys(("make_train_function", "make_test_function"), AN_OBJECTIVE),
    "__call__": "Move that code to `call`.",
}


def refuse_hooks(model: keras.Model, hooks: Mapping[str, str] = HOOKS) -> None:
    """Raises if the model overrides one of `hooks`, which gives each a remedy. As in `fit`, inner models may."""
    kind = type(model)
    own = [name for name in hooks if name in vars(model) or getattr(kind, name) is not getattr(keras.Model, name)]
    if own:
        names = " and ".join(f"`{name}`" for name in own)
        raise SetupError(
            f"The model, a {kind.__name__}, has its own {names}, which the engine would never call.",
            f"{' '.join(dict.fromkeys(hooks[name] for name in own))} Then remove the method{'s' if own[1:] else ''}.",
        )
    for weight in model.trainable_variables:
        if weight.overwrite_with_gradient:
            raise SetupError(
                f"The weight {weight.path} has `overwrite_with_gradient`, as in float8 training, which is unsupported.",
                "Use a mixed_bfloat16 or mixed_float16 policy, or assign to a non-trainable weight in `call`.",
            )


def refuse_compiled(model: keras.Model, loss: Any) -> None:
    """Raises if `compile` was given a loss or weights that the `loss` argument does not replace."""
    if loss is None and getattr(model, "loss", None):
        cause = "The loss is None, and the one given to `compile` is not used."
        raise SetupError(cause, "Give it as `loss`, or set `model.loss = None`.")
    is_one_function = callable(loss) and not isinstance(loss, keras.losses.Loss)  # It may weight the outputs itself.
    if has_loss_weights(model) and not is_one_function:
        raise SetupError(
            "The `loss_weights` given to `compile` are not used.",
            "Give one function (targets, outputs) that weights the losses, or compile again without them.",
        )
