"""The parser of `bench --vary`, whose values are those of other flags."""

import re
from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from . import parsers
from .fields import did_you_mean
from .train import Config

FORM = "write NAME=A,B,C, or 'NAME=A;B;C' if the values hold commas"


def variations(value: Any) -> dict[str, list[Any]]:
    """For each of `train`'s settings, its values to compare, parsed. A name that is given again gains values.

    It takes `NAME=A,B,C`, a list of those, or a mapping from names to lists of values.
    """
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [_split(parsers.text(text)) for text in (value if isinstance(value, list | tuple) else [value]) if text]
    varied: dict[str, list[Any]] = {}
    for name, values in pairs:
        if name not in Config.declared():
            raise ValueError(
                f"train has no flag --{name}.{did_you_mean(name, list(Config.declared()))} To vary one, {FORM}"
            )
        if not (isinstance(values, list | tuple) and values):
            raise ValueError(f"give a list of values for {name}")
        for raw in values:
            try:
                parsed = Config.parse({name: raw})[name]
            except UsageError as error:
                raise ValueError(f"{error} For --vary, {FORM}") from None
            if parsed not in varied.setdefault(name, []):
                varied[name].append(parsed)
    return varied


def _split(text: str) -> tuple[str, list[str]]:
    name, _, values = text.removeprefix("--").partition("=")
    if not values:
        raise ValueError(FORM)
    if ";" in values:
        return name, values.removesuffix(";").split(";")
    # No choice of devices begins with a digit, so gpu:0,gpu:0,1 needs no semicolon.
    return name, re.split(r",(?!\d)" if name == "devices" else ",", values)
