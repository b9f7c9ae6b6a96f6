"""Gives each label its own name from a file of class names, or refuses the file."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError, Problem, doubt
from ...labels import label_key, some, told_apart, whole_number
from .column_words import word
from .names_files import REMEDY, is_heading, read_names

_TITLE_LINES = 4
_HEADER_OR_CLASS = ("name", "class", "label", "category", "species", "breed", "type", "object", "labels", "categories")


def read_class_names(
    path: str | Path,
    classes: Sequence[str],
    *,
    labels: Sequence[str] = (),
    partial: bool = False,
    doubts: list[Problem] | None = None,
) -> tuple[str, ...]:
    """Returns a display name for each class, and adds any doubt about them to `doubts`.

    `labels` are all those of the data, if `classes` is a choice among them. `partial` says that there may be more in
    other files, so their number is no guide to whether the first line is a header.
    """
    path = Path(path)
    names = read_names(path, classes)
    if isinstance(names, list):
        if set(classes) <= set(names) and None in map(whole_number, classes):
            return tuple(classes)
        names = _without_header(path, names, labels if set(classes) <= set(labels) else classes, partial, doubts)
        return told_apart(classes, _by_position(path, names, classes))
    if missing := [label for label in classes if label_key(label) not in names]:
        raise DataError(f"{path}: no name for the labels {some(missing)}; {REMEDY}")
    return told_apart(classes, [names[label_key(label)] for label in classes])


def may_be_header(names: Sequence[str]) -> bool:
    """Whether the first name is a word that heads columns. Pandas heads a column without a name with `0`."""
    unnamed = len(names) > 1 and names[0] == "0" and all(whole_number(name) is None for name in names[1:])
    return unnamed or (len(names) > 1 and (word(names[0]) in _HEADER_OR_CLASS or is_heading(names[0])))


def header_doubt(path: Path, names: Sequence[str]) -> DataError:
    return DataError(
        f"{path}: it has more lines than the data has classes, and {names[0]!r} could be a header or the first class. "
        f"Remove a header, or {REMEDY}"
    )


def _without_header(
    path: Path, names: list[str], labels: Sequence[str], partial: bool, doubts: list[Problem] | None
) -> list[str]:
    numbers = [number for label in labels if (number := whole_number(label)) is not None]
    last = max(numbers, default=0) if len(numbers) == len(labels) else len(labels) - 1
    from_zero = len(numbers) < len(labels) or 0 in numbers
    spare = len(names) - last - from_zero
    if 0 < spare <= _TITLE_LINES and may_be_header(names[spare - 1 :]) and not partial:
        return names[spare:]
    if (may_be_header(names) and spare > 0) or (spare == 1 and 0 in numbers and not partial):
        raise header_doubt(path, names)
    if spare > 0 and 0 in numbers and not partial and doubts is not None:
        what = f"it has {spare} names more than the labels need, and label 0 would be {names[0]!r}. If not, {REMEDY}"
        doubts.append(doubt("incomplete", str(path), what))
    return names


def _by_position(path: Path, names: list[str], classes: Sequence[str]) -> list[str]:
    numbers = [number for label in classes if (number := whole_number(label)) is not None]
    if numbers and len(numbers) == len(classes):
        firsts = [first for first in (0, 1) if first <= min(numbers) and max(numbers) < first + len(names)]
        if len(firsts) == 2:
            raise DataError(
                f"{path}: the labels {min(numbers)} to {max(numbers)} could count its {len(names)} names from 0 or "
                f"from 1; {REMEDY}"
            )
        if firsts:
            return [names[number - firsts[0]] for number in numbers]
    if len(names) != len(classes):
        raise DataError(f"{path}: {len(names)} names do not fit {len(classes)} classes; {REMEDY}")
    return names
