"""Training data in several parts: the settings that are given once for each part, and how they pair up."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import UsageError
from . import parsers

PER_PART = ("train_data", "data_root", "masks")


class Several(tuple[str, ...]):
    """The values of a setting that was given more than once."""

    def __str__(self) -> str:
        return " + ".join(self)


class DataPart(NamedTuple):
    """One data set: its path, glob or loader, what its paths are relative to, and where its masks are."""

    spec: str
    root: str | None
    masks: str | None


def each_of(value: Any) -> tuple[Any, ...]:
    """Returns the values of a setting that may have several, or the one value."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def data_sets(value: Any) -> str | Several | None:
    """Parses --train_data. An empty one discards those before it, so that a script's default can be replaced."""
    if not each_of(value):
        raise ValueError("the list is empty")
    specs: list[str] = []
    for spec in map(parsers.path_or("synthetic"), each_of(value)):
        specs = [*specs, spec] if spec else []
    if "synthetic" in specs and len(set(specs)) > 1:
        raise ValueError("generated data cannot be joined with other data; give an empty one between them to drop it")
    return "synthetic" if "synthetic" in specs else _one_or_several(specs)


def folders(value: Any) -> str | Several | None:
    """Parses a folder for all parts, or one for each. An empty one leaves its part's to be found."""
    return _one_or_several([(folder is not None and parsers.path(folder)) or "" for folder in each_of(value)])


def _one_or_several(values: list[str]) -> str | Several | None:
    return Several(values) if len(values) > 1 else next(filter(None, values), None)


def data_parts(settings: Mapping[str, Any], name: str = "train_data") -> list[DataPart]:
    """Returns the data sets that the setting of this name holds, each with its root and its masks."""
    specs = each_of(settings.get(name))
    if name != "train_data" and len(specs) == 1:  # Only the training data has several, also when it is scored.
        # Other data shares the training data's root, unless each part has its own.
        roots = {part.root for part in data_parts(settings)}
        root = (name == "val_data" and settings.get("val_root")) or (roots.pop() if len(roots) == 1 else None)
        return [DataPart(spec, root, settings.get("val_masks") if name == "val_data" else None) for spec in specs]
    return list(map(DataPart, specs, *(_for_each(settings, other, len(specs)) for other in PER_PART[1:])))


def _for_each(settings: Mapping[str, Any], name: str, count: int) -> list[str | None]:
    values = [value or None for value in each_of(settings.get(name))]
    if 1 in (count, len(values)):
        return values[-1:] * count
    if len(values) != count:
        raise UsageError(
            f"--{name} is given {len(values)} times, and --train_data {count} times. Give it once for all, or once for "
            f"each in the same order, with an empty --{name}= for data that needs none."
        )
    return values
