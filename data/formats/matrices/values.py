"""From cells to numbers, as people and spreadsheets write them: `1,5`, `1 234.5`, `$5` or `1.2 kg`."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ..options import ReadOptions
from ..parsed import NO_LABEL
from .parsed import Cell, Column, Matrix, inside_brackets

UNNAMED = "value"
LARGEST = 1e18  # Its square still fits a float32.
_CURRENCY = "[$€£¥]"
_AMOUNT = re.compile(
    rf"(?P<sign>[-+−]?)(?P<currency>{_CURRENCY}?) ?(?P<late_sign>[-−]?)(?P<digits>[\d.,' ]*\d[.,]?)"
    rf"(?P<power>[eE][-+]?\d+)? ?(?P<unit>(?:[^\W\d_]|[%°]|{_CURRENCY})\D{{0,11}})?"
)
_DIGITS = {
    decimal: re.compile(rf"([1-9]\d{{0,2}}([{grouping}' ]\d{{3}})+|\d*)(\{decimal}\d*)?")
    for decimal, grouping in (".,", ",.")
}


class _Amount(NamedTuple):
    readings: dict[str, float]  # By decimal mark, for each that fits.
    unit: str


def read_values(columns: Sequence[Column], where: str, options: ReadOptions, *, commas_likely: bool) -> Matrix:
    """`commas_likely` says that the file is of a kind that often has decimal commas, so `1.234` may be a thousand."""
    found = Matrix((), np.zeros(0))
    scalars = [scalar for column in columns for scalar in _scalar_columns(column, found)]
    amounts = {text: _amount(text) for text in dict.fromkeys(text for _, texts in scalars for text in texts)}
    decimal = options.decimal_mark or _decimal_mark(amounts, where, commas_likely)
    found.names = _names([title for title, _ in scalars])
    found.rows = np.zeros((len(columns[0].cells), len(scalars)), np.float32)
    for position, (name, (_, texts)) in enumerate(zip(found.names, scalars, strict=True)):
        units = Counter(amounts[text].unit for text in texts if amounts[text].readings)
        unit = max(units, key=units.__getitem__, default="")
        found.notes += [f"{name!r} is in {unit}"] * bool(unit)
        for example, text in enumerate(texts):
            readings = amounts[text].readings
            number = readings.get(decimal, None if options.decimal_mark else next(iter(readings.values()), None))
            if text in NO_LABEL:
                found.faults.setdefault(
                    example, f"it has no {name!r}" + f": {text!r} marks a missing value" * bool(text)
                )
            elif number is None or not abs(number) < LARGEST:
                cause = "is not one number" if number is None else f"is over {LARGEST:g}"
                if number is None and readings:
                    cause = "has another decimal mark than --task_option=decimal says"
                found.faults.setdefault(example, f"{text[:60]!r}, under {name!r}, {cause}")
            elif amounts[text].unit != unit:
                others = f"are in {unit}" if unit else "have no unit"
                found.faults.setdefault(example, f"{text!r} is under {name!r}, whose other numbers {others}")
            else:
                found.rows[example, position] = number
    return found


def holds_numbers(cells: Collection[str]) -> bool:
    filled = [cell for cell in cells if cell not in NO_LABEL]
    return sum(all(_amount(piece).readings for piece in _pieces(cell)) for cell in filled) > len(filled) / 2


def names_for(title: str, count: int) -> list[str]:
    """For the numbers of one array or feature."""
    return _names([title] * count)


def _names(titles: Sequence[str]) -> list[str]:
    titles = [title or UNNAMED for title in titles]
    return [
        f"{title}_{titles[:at].count(title)}" if titles.count(title) > 1 else title for at, title in enumerate(titles)
    ]


def _scalar_columns(column: Column, found: Matrix) -> Iterator[tuple[str, list[str]]]:
    """A column of lists stands for a column for each place in them."""
    pieces_of = {cell: _pieces(cell) for cell in set(column.cells)}
    rows = [pieces_of[cell] for cell in column.cells]
    lengths = Counter(map(len, rows))
    width = max(lengths, key=lengths.__getitem__, default=1)
    for example, row in enumerate(rows):
        if len(row) != width:
            found.faults.setdefault(example, f"it has {sum(map(bool, row))} number(s) where most examples have {width}")
    for place in range(width):
        yield column.title, [row[place] if len(row) == width else "" for row in rows]


def _pieces(cell: Cell) -> tuple[str, ...]:
    if isinstance(cell, str):
        inside = inside_brackets(cell)
        cell = tuple(map(str.strip, cell.split("|")) if inside is None else re.findall(r"[^\s,;]+", inside))
    return cell or ("",)


def _amount(text: str) -> _Amount:
    if not (match := _AMOUNT.fullmatch(" ".join(text.replace("\u2019", "'").split()))):
        return _Amount({}, "")
    readings, sign = {}, "-" * (match["sign"] + match["late_sign"] not in ("", "+"))
    for decimal, form in _DIGITS.items():
        if form.fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
            readings[decimal] = float(sign + digits + (match["power"] or ""))
    return _Amount(readings, match["currency"] + (match["unit"] or ""))


def _decimal_mark(amounts: dict[str, _Amount], where: str, commas_likely: bool) -> str:
    """`1,234` is read as the other numbers are written."""
    shown = {mark for amount in amounts.values() if len(amount.readings) == 1 for mark in amount.readings}
    if len(shown) == 1:
        return shown.pop()
    for text, amount in amounts.items():
        if len(set(amount.readings.values())) > 1 and ("," in text or commas_likely or shown):
            raise DataError(
                f"{where}: {text!r} could be {amount.readings['.']:g} or {amount.readings[',']:g}. Pass "
                "--task_option=decimal=point for the first, or --task_option=decimal=comma for the second"
            )
    return "."
