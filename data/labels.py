"""Labels as text: how they are spelled, ordered and named."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from .errors import DataError
from .io.text import content_lines, place, unquote

_WHOLE = re.compile(r"([+-]?[0-9\uff10-\uff19]{1,30})(?:[.,]0{1,2}|\.0*)?")
_SCIENTIFIC = re.compile(r"[+-]?[0-9](?:[.,][0-9]+)?[eE][+-][0-9]{2}")
_ID_AND_NAME = re.compile(r"""["']?([^\s:,;="']+)["']?(?:\s*[:,;=]\s*|\s+)(.+)""")


def whole_number(label: str) -> int | None:
    """The integer in `7`, `007`, pandas's `7.0` or NumPy's `7.000e+00`."""
    if match := _WHOLE.fullmatch(label):
        return int(match[1])
    if _SCIENTIFIC.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return int(number)
    return None


def tidy_label(label: str) -> str:
    """One spelling for text that looks the same; macOS stores accents apart from their letters."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def sort_labels(labels: Iterable[str]) -> list[str]:
    ordered = sorted(labels)
    try:
        numbers = {label: float(label) for label in ordered}
    except ValueError:
        return ordered
    return sorted(ordered, key=numbers.__getitem__) if all(map(math.isfinite, numbers.values())) else ordered


def some(names: Sequence[str], shown: int = 8) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + more


def told_apart(labels: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """A name that several labels share gets each one's label: ImageNet has two classes named "crane"."""
    repeats = Counter(names)
    return tuple(name if repeats[name] == 1 else f"{name} ({label})" for name, label in zip(names, labels, strict=True))


def read_class_names(path: str | Path, classes: Sequence[str]) -> tuple[str, ...]:
    """As the first release read any file of names, line by line, for its runs. New ones use `class_names.py`."""
    path = Path(path)
    numbered_lines = list(content_lines(path))
    lines = [tidy_label(line) for _, line in numbered_lines]
    if set(classes) <= set(lines) and not all(whole_number(label) is not None for label in classes):
        return tuple(classes)
    names = _by_id(path, numbered_lines, classes) or names_by_position(
        path, [_unquote(line) for line in lines], classes
    )
    return told_apart(classes, names)


def _unquote(name: str) -> str:
    return unquote(name.strip().rstrip(",;"))


def label_key(label: str) -> str:
    number = whole_number(label)
    return label if number is None else str(number)


def _by_id(path: Path, lines: list[tuple[int, str]], classes: Sequence[str]) -> list[str] | None:
    wanted = [label_key(label) for label in classes]
    pairs = [(number, _ID_AND_NAME.fullmatch(line.strip("{}"))) for number, line in lines if line.strip("{},;")]
    entries = [(number, label_key(match[1]), _unquote(match[2])) for number, match in pairs if match]
    numbered = sum(whole_number(key) is not None for _, key, _ in entries)
    keyed = {key for _, key, _ in entries} & set(wanted)
    if not (numbered > len(pairs) / 2 or (keyed and len(entries) > len(pairs) / 2)):
        return None
    names: dict[str, str] = {}
    for number, key, name in entries:
        if names.setdefault(key, tidy_label(name)) != tidy_label(name):
            raise DataError(f"{place(path, number)}: the label {key} is named twice")
    if not keyed and set(classes) <= set(names.values()):
        return list(classes)
    if missing := [label for label, key in zip(classes, wanted, strict=True) if key not in names]:
        raise DataError(f"{path}: no name for the labels {some(missing)}")
    return [names[key] for key in wanted]


def names_by_position(path: Path, names: list[str], classes: Sequence[str]) -> list[str]:
    numbers = [number for label in classes if (number := whole_number(label)) is not None]
    if numbers and len(numbers) == len(classes):
        firsts = [first for first in (0, 1) if first <= min(numbers) and max(numbers) < first + len(names)]
        if len(firsts) == 2:
            raise DataError(
                f"{path}: the labels {min(numbers)} to {max(numbers)} could count its {len(names)} names from 0 or "
                "from 1; write each line as `label name`"
            )
        if firsts:
            return [names[number - firsts[0]] for number in numbers]
    if len(names) != len(classes):
        raise DataError(
            f"{path}: {len(names)} names do not fit {len(classes)} classes; write each line as `label name`"
        )
    return names
