"""Flags of data that are given twice. The later one would win, and the earlier one's data would be lost."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from ..errors import UsageError

_ONE_PLACE = "Give one glob, folder or list that has both"
_ONE_LIST = "Give it once, with commas between the values"
_REMEDIES = dict.fromkeys(("train_data", "val_data", "input"), _ONE_PLACE)
_REMEDIES |= dict.fromkeys(("label_column", "classes"), _ONE_LIST)
_OF_ONE_DATA_SET = {*_REMEDIES, "data_root", "val_root", "data_format", "image_column", "box_format", "encoding"}

Flag = tuple[str, str]  # A name and a value.


def refuse_repeats(words: Sequence[str]) -> None:
    """Refuses a second data set beside the first. One after other flags overrides it, as a wrapper's "$@" must."""
    for _, neighbours in groupby(_flags(words), key=lambda flag: flag[0] in _OF_ONE_DATA_SET):
        for name, first, second in _repeats(list(neighbours)):
            raise UsageError(f"--{name} is given twice, as {first} and {second}, but takes one. {_REMEDIES[name]}.")


def overrides(words: Sequence[str]) -> list[str]:
    """Returns a sentence for each flag of data that a later one replaces."""
    return [
        f"--{name}={second} replaces --{name}={first}, which is not used."
        for name, first, second in _repeats(_flags(words))
    ]


def _flags(words: Sequence[str]) -> list[Flag]:
    parted = ((word.lstrip("-").partition("="), after) for word, after in pairwise([*words, ""]) if word[:1] == "-")
    return [(name, value if equals else after) for (name, equals, value), after in parted]


def _repeats(flags: Sequence[Flag]) -> Iterator[tuple[str, str, str]]:
    latest: dict[str, str] = {}
    for name, value in flags:
        if name in _REMEDIES and latest.get(name, value) != value:
            yield name, latest[name], value
        latest[name] = value
