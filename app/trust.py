"""A config can come from anyone, so the code that it names runs only on the user's word."""

from collections.abc import Mapping
from typing import Any

from .data.formats.loader import is_loader
from .errors import UsageError
from .models.catalog import is_user_code


def require_trust(settings: Mapping[str, Any], given: Mapping[str, Any], origin: object) -> None:
    """`given` is what the user typed in this invocation."""
    if given.get("trust_code"):
        return
    for name in ("model", "task", "train_data", "val_data"):
        value = settings.get(name) or ""
        if name.endswith("_data"):
            is_code = is_loader(value) or (value and settings.get("data_format") == "loader")
        else:
            is_code = is_user_code(value)
        if is_code and given.get(name) != value:
            raise UsageError(f"{origin} names Python code to run ({name}: {value}). If you trust it, add --trust_code.")
