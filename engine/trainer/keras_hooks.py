"""Refuses a model with code or settings that only Keras's `fit` would run, since the engine would pass over them."""

from collections.abc import Mapping
from typing import Any

import keras

from ..errors import SetupError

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
    """`hooks` has a remedy for each method. As in `fit`, those of a model inside this one do not count."""
    kind = type(model)
    own = [name for name in hooks if name in vars(model) or getattr(kind, name) is not getattr(keras.Model, name)]
    if own:
        names = " and ".join(f"`{name}`" for name in own)
        raise SetupError(
            f"The model, a {kind.__name__}, has its own {names}, which the engine would never call.",
            f"{' '.join(dict.fromkeys(hooks[name] for name in own))} Then remove the method{'s' * (len(own) > 1)}.",
        )
    for weight in model.trainable_variables:
        if weight.overwrite_with_gradient:
            raise SetupError(
                f"The weight {weight.path} has `overwrite_with_gradient`, as in float8 training, which is unsupported.",
                "Use a mixed_bfloat16 or mixed_float16 policy, or assign to a non-trainable weight in `call`.",
            )


def refuse_compiled(model: keras.Model, loss: Any) -> None:
    """For what `compile` was given that the `loss` argument, which is no Objective, does not replace."""
    if loss is None and getattr(model, "loss", None):
        raise SetupError(
            "The loss is None, and the one given to `compile` is not used.",
            "Give it as `loss`, or set `model.loss = None`.",
        )
    has_weights = getattr(getattr(model, "_compile_loss", None), "_user_loss_weights", None) is not None
    is_one_function = callable(loss) and not isinstance(loss, keras.losses.Loss)  # It may weight the outputs itself.
    if has_weights and not is_one_function:
        raise SetupError(
            "The `loss_weights` given to `compile` are not used.",
            "Give one function (targets, outputs) that weights the losses, or compile again without them.",
        )
