"""Flags of data that are given twice. The later one would win, and the earlier one's data would be lost."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise

from ..errors import UsageError
from .data_parts import PER_PART

_ONE_PLACE = "Give one glob, folder or list that has both"
_ONE_LIST = "Give it once, with commas between the values"
_FOR_ALL = "It holds for every --train_data, so `pack` the data that needs another, and give that pack"
_REMEDIES = dict.fromkeys(("val_data", "input"), _ONE_PLACE) | dict.fromkeys(("label_column", "classes"), _ONE_LIST)
_OF_JOINED_DATA = dict.fromkeys(("data_format", "image_column", "label_column", "box_format", "encoding"), _FOR_ALL)
_OF_ONE_DATA_SET = {*_REMEDIES, *_OF_JOINED_DATA, *PER_PART, "val_root"}

Flag = tuple[str, str]  # A name and a value.


def refuse_repeats(words: Sequence[str]) -> None:
    """Refuses a second value beside the first. One after other flags overrides it, as a wrapper's "$@" must."""
    for _, group in groupby(_flags(words), key=lambda flag: flag[0] in _OF_ONE_DATA_SET):
        neighbours = list(group)
        remedies = _remedies(neighbours)
        for name, first, second in _repeats(neighbours, remedies):
            raise UsageError(f"--{name} is given twice, as {first} and {second}, but takes one. {remedies[name]}.")


def overrides(words: Sequence[str]) -> list[str]:
    """Returns a sentence for each flag of data that a later one replaces."""
    flags = _flags(words)
    return [
        f"--{name}={second} replaces --{name}={first}, which is not used."
        for name, first, second in _repeats(flags, _remedies(flags))
    ]


def _flags(words: Sequence[str]) -> list[Flag]:
    parted = ((word.lstrip("-").partition("="), after) for word, after in pairwise([*words, ""]) if word[:1] == "-")
    return [(name, value if equals else after) for (name, equals, value), after in parted]


def _remedies(flags: Sequence[Flag]) -> dict[str, str]:
    """Returns what to do in place of repeating a flag, for each that takes one value beside these."""
    last_data = [value for name, value in flags if name == "train_data"][-2:]
    return _REMEDIES | (_OF_JOINED_DATA if len(last_data) == 2 and all(last_data) else {})


def _repeats(flags: Sequence[Flag], remedies: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    latest: dict[str, str] = {}
    for name, value in flags:
        if name in remedies and latest.get(name, value) != value:
            yield name, latest[name], value
        latest[name] = value
