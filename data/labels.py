"""Labels as text: how they are spelled, ordered and named."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

_WHOLE = re.compile(r"([+-]?[0-9\uff10-\uff19]{1,30})(?:[.,]0{1,2}|\.0*)?")
_SCIENTIFIC = re.compile(r"[+-]?[0-9](?:[.,][0-9]+)?[eE][+-][0-9]{2}")


def whole_number(label: str) -> int | None:
    """Returns the integer in `7`, `007`, pandas's `7.0` or NumPy's `7.000e+00`."""
    if match := _WHOLE.fullmatch(label):
        return int(match[1])
    if _SCIENTIFIC.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return int(number)
    return None


def tidy_label(label: str) -> str:
    """Returns one spelling for text that looks the same; macOS stores accents apart from their letters."""
    return " ".join(unicodedata.normalize("NFC", label).split())


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Sorts by value if all labels are numbers, and else as text."""
    ordered = sorted(labels)
    try:
        numbers = {label: float(label) for label in ordered}
    except ValueError:
        return ordered
    return sorted(ordered, key=numbers.__getitem__) if all(map(math.isfinite, numbers.values())) else ordered


def some(names: Sequence[str], shown: int = 8) -> str:
    """Quotes the first few names for a message, and counts the rest."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + more


def told_apart(labels: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """Adds its label to each name that several labels share: ImageNet has two classes named "crane"."""
    repeats = Counter(names)
    return tuple(name if repeats[name] == 1 else f"{name} ({label})" for name, label in zip(names, labels, strict=True))


def label_key(label: str) -> str:
    """Returns what all spellings of a numeric label share."""
    number = whole_number(label)
    return label if number is None else str(number)


def label_matcher(names: Sequence[str]) -> Callable[[str], int]:
    """Returns a function from a label to its position among the names, or -1. `007` matches `7`."""
    by_text = {name: position for position, name in enumerate(names)}
    by_number = {number: at for at, name in enumerate(names) if (number := whole_number(name)) is not None}

    def position_of(label: str) -> int:
        label = label if label in by_text else tidy_label(label)
        number = whole_number(label)
        return by_text.get(label, -1 if number is None else by_number.get(number, -1))

    return position_of
