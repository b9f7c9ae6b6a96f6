"""Checks the options that reach an optimizer's constructor, which would otherwise fail only in the first step."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import SetupError

ENGINE_OWNED = ("learning_rate", "gradient_accumulation_steps", "loss_scale_factor", "name", "kwargs")


def construct(name: str, make: Callable[..., Any], options: Mapping[str, Any], **fixed: Any) -> Any:
    """`options` are the user's, and replace what is `fixed`."""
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
