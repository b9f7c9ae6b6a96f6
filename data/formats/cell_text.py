"""Reads one cell as people and their tools write it: a number, yes or no, a missing value or a list."""

import math
import re
from collections.abc import Iterable

from ..errors import DataError

# A spreadsheet saves TRUE and FALSE in its own language, and PostgreSQL as t and f.
_ANSWERS = dict.fromkeys(("true", "yes", "y", "x", "t", "wahr", "vrai", "verdadero"), 1)
_ANSWERS |= dict.fromkeys(("false", "no", "n", "", "f", "falsch", "faux", "falso"), 0)
_EXCEL_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"}
# How pandas, R, Excel and databases write a missing value. "None" and "none" are common class names.
NO_LABEL = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", "\\N"}) | _EXCEL_ERRORS
# Between the tags of a cell. Earlier ones win a tie, since a name holds a comma more often than a bar.
SEPARATORS = ("|", ";", "\N{FULLWIDTH SEMICOLON}", ",", "\N{FULLWIDTH COMMA}", "\N{IDEOGRAPHIC COMMA}")
JSON_OBJECT = re.compile(r"""^\[?\s*{\s*["'][^"']+["']\s*:""")  # The start of a cell that holds one.
# `(1,234.50)` is an accountant's negative number, and no tuple.
_BRACKETS = re.compile(r"""\[(.*)\]|{(.*)}|\((['"].*|.*, .*|.*,)\)|c\((.*)\)|(?:set)?\(()\)""", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(('[^']*'|[^()]*)\)")


def as_number(text: object) -> float | None:
    """Returns the finite number that is written with a decimal point or a decimal comma, or None."""
    if isinstance(text, bool) or not isinstance(text, str | int | float):
        return None
    try:
        # Python alone reads `1_000`, which elsewhere is a name.
        number = float(text.replace(",", ".").replace("_", "?") if isinstance(text, str) else text)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def is_number(text: object) -> bool:
    return as_number(text) is not None


def is_set(flag: object) -> bool:
    return as_number(flag) == 1 or str(flag).strip().lower() == "true"


def is_flag(text: str) -> bool:
    return as_number(text) in (0, 1) or text.lower() in ("true", "false")


def answer_in(cell: str | tuple[str, ...]) -> int | None:
    """Returns 1 for yes, 0 for no, -1 for -1, and None for anything else."""
    text = cell if isinstance(cell, str) else "|".join(cell)
    number = as_number(text)
    return int(number) if number is not None and number in (-1, 0, 1) else _ANSWERS.get(text.lower())


def numbers(texts: Iterable[object]) -> list[float]:
    """Returns the numbers of a box, or raises `DataError` for the first text that is none."""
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


def inside_brackets(text: str) -> str | None:
    """Returns the content of a list, a set or a tuple, as pandas, R and databases write one in a cell, or None."""
    match = _BRACKETS.fullmatch(text)
    return _NUMPY_SCALAR.sub(r"\1", "".join(match.groups(""))) if match else None
