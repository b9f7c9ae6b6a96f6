"""Numbers in annotation files."""

import math
from collections.abc import Iterable

from ..errors import DataError


def as_number(text: object) -> float | None:
    """A finite number, with a decimal point or a decimal comma."""
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        return None
    try:
        # Python alone reads `1_000`, which elsewhere is a name.
        number = float(text.replace(",", ".").replace("_", "?") if isinstance(text, str) else text)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def is_set(flag: object) -> bool:
    return as_number(flag) == 1 or str(flag).strip().lower() == "true"


def is_flag(text: str) -> bool:
    return as_number(text) in (0, 1) or text.lower() in ("true", "false")


def numbers(texts: Iterable[object]) -> list[float]:
    found = []
    for text in texts:
        if (number := as_number(text)) is None:
            raise DataError("a box lacks one of its numbers" if text in (None, "") else f"{text!r} is not a number")
        found.append(number)
    return found


def number_cells(line: str) -> list[str]:
    """Cuts a line of numbers. A comma separates them only where nothing else does."""
    cells = [cell.strip(",") for cell in line.replace(";", " ").split()]
    return cells if len(cells) > 1 else line.split(",")
