"""From cells to numbers, as people and spreadsheets write them: `1,5`, `1 234.5`, `$5` or `1.2 kg`."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import count
from statistics import mode
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ..cell_text import NO_LABEL, inside_brackets
from ..options import ReadOptions
from ..parsed import Cell, Column, Matrix, Refusal

UNNAMED = "value"
LARGEST = 1e18  # Its square still fits a float32.
_FARTHEST_GAP, _LEAST_DIFFERENT = 5, 5
_MARKS = (-1, -9, -99, -999, -9999)  # For a missing value, among numbers that are never negative.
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
    is_grouped: bool = False  # It has a point or a comma between its thousands, for certain.


def read_values(columns: Sequence[Column], where: str, options: ReadOptions, *, commas_likely: bool) -> Matrix:
    """Returns the columns' numbers. `commas_likely` says that the file's `1.234` may well be a thousand."""
    found = Matrix((), np.zeros(0))
    scalars = [scalar for column in columns for scalar in _scalar_columns(column, found)]
    amounts = {text: _amount(text) for text in dict.fromkeys(text for _, texts in scalars for text in texts)}
    of_file = _evidence(amounts[text] for _, texts in scalars for text in texts)
    found.names = column_names([title for title, _ in scalars])
    found.rows = np.zeros((len(columns[0].cells), len(scalars)), np.float32)
    for position, (name, (_, texts)) in enumerate(zip(found.names, scalars, strict=True)):
        if unit := mode([amounts[text].unit for text in texts if amounts[text].readings] or [""]):
            found.notes.append(f"{name!r} is in {unit}")
            found.units[name] = unit
        decimal = options.decimal_mark or _decimal_mark(texts, amounts, of_file, f"{where}, {name!r}", commas_likely)
        for example, text in enumerate(texts):
            readings = amounts[text].readings
            number = readings.get(decimal, None if options.decimal_mark else next(iter(readings.values()), None))
            if text in NO_LABEL:
                cause = f": {text!r} marks a missing value" if text else ""
                found.faults.setdefault(example, f"it has no {name!r}{cause}")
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
    stated = [cell for cell in cells if cell not in NO_LABEL]
    return sum(all(_amount(piece).readings for piece in _pieces(cell)) for cell in stated) > len(stated) / 2


def column_names(titles: Sequence[str]) -> list[str]:
    """Returns a name for each column: its title, numbered if several share it."""
    titles = [title or UNNAMED for title in titles]
    repeats = Counter(titles)
    places: dict[str, Iterator[int]] = defaultdict(count)
    return [f"{title}_{next(places[title])}" if repeats[title] > 1 else title for title in titles]


def _scalar_columns(column: Column, found: Matrix) -> Iterator[tuple[str, list[str]]]:
    """Yields the column's title and cells, once for each place if its cells are lists."""
    pieces_of = {cell: _pieces(cell) for cell in set(column.cells)}
    rows = [pieces_of[cell] for cell in column.cells]
    width = mode(map(len, rows)) if rows else 1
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
    readings, sign = {}, "" if match["sign"] + match["late_sign"] in ("", "+") else "-"
    for decimal, form in _DIGITS.items():
        if form.fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{decimal}]", "", match["digits"]).replace(",", ".")
            readings[decimal] = float(sign + digits + (match["power"] or ""))
    is_grouped = len(readings) == 1 and len(re.findall("[.,]", match["digits"])) > 1
    return _Amount(readings, match["currency"] + (match["unit"] or ""), is_grouped)


def _evidence(amounts: Iterable[_Amount]) -> dict[str, float]:
    """Returns how many numbers can only have each decimal mark. One like `1.234,5` settles it."""
    counts: dict[str, float] = {}
    for amount in amounts:
        for mark in amount.readings if len(amount.readings) == 1 else ():
            counts[mark] = math.inf if amount.is_grouped else counts.get(mark, 0) + 1
    return counts


def _decimal_mark(
    texts: list[str], amounts: dict[str, _Amount], of_file: dict[str, float], where: str, commas_likely: bool
) -> str:
    """Returns the mark of a column's other numbers, else of the file's. A few cannot make many into thousands."""
    shown = _evidence(amounts[text] for text in texts) or of_file
    open_ones = [text for text in texts if len(set(amounts[text].readings.values())) > 1]
    mark = next(iter(shown), ".")
    thousands = [text for text in open_ones if mark not in text]
    if len(shown) == 1:
        unsure = thousands if len(thousands) >= shown[mark] else []
    else:
        unsure = open_ones if shown or commas_likely else thousands
    if unsure:
        readings = amounts[unsure[0]].readings
        raise DataError(
            f"{where}: {unsure[0]!r} could be {readings['.']:g} or {readings[',']:g}. Pass "
            "--task_option=decimal=point for the first, or --task_option=decimal=comma for the second"
        )
    return mark


def outliers(matrix: Matrix, examples: np.ndarray) -> list[Refusal]:
    """Returns a refusal for each column in which a few of these examples lie so far off that they set its scale."""
    refusals: list[Refusal] = []
    for name, column in zip(matrix.names, matrix.rows[examples].T, strict=True) if len(examples) else ():
        low, high = _usual_range(np.sort(column.astype(np.float64)))
        if len(far := np.flatnonzero((column < low) | (column > high))):
            what = f"its {name!r} is {column[far[0]]:g}, and all but {len(far):,} of the values lie from {low:g} to "
            what += f"{high:g}. Correct or remove a slip, or a mark for a missing value"
            refusals.append(("outliers", int(examples[far[0]]), what))
    return refusals


def _usual_range(column: np.ndarray) -> tuple[float, float]:
    """Returns the least and the most of the sorted numbers that are neither slips nor marks for a missing value."""
    distinct, counts = np.unique(column, return_counts=True)
    low, high = _within_gaps(column)
    # A mark such as 999 may be on many rows, and is far off only among the distinct values. So may a true 0 be.
    least, most = _within_gaps(distinct)
    low = low if distinct[distinct < least].tolist() == [0] else max(low, least)
    if len(distinct) > 2 * _LEAST_DIFFERENT and distinct[0] in _MARKS and distinct[1] >= 0:
        counts_on = distinct[:2].tolist() == [-1, 0]  # It may then be a number like the others.
        if distinct[0] < -1 or counts[0] > (2 * counts[1] + 4 if counts_on else counts[1]):
            low = max(low, distinct[1])
    tenth = column[len(column) // 10]
    if len(distinct) > 2 * _LEAST_DIFFERENT and 0 < distinct[0] < tenth / 20 and distinct[-1] < 5 * tenth:
        small = distinct[distinct < tenth / 20][-1]  # Such as metres among centimetres, if nothing lies between.
        low = max(low, above) if (above := distinct[distinct > small][0]) > 20 * small and above > tenth / 2 else low
    return low, min(high, most)


def _within_gaps(values: np.ndarray) -> tuple[float, float]:
    """Returns the ends of the sorted values, short of a gap in their first or last tenth."""
    tail = len(values) // 10
    if not tail or len(np.unique(values[tail:-tail])) < _LEAST_DIFFERENT:
        return float(values[0]), float(values[-1])
    return -_before_gap(-values[::-1], tail), _before_gap(values, tail)


def _before_gap(values: np.ndarray, tail: int) -> float:
    """Returns the last of the sorted values before a gap in their tail that dwarfs the span so far."""
    ends = values[-tail - 1 :]
    gaps = np.diff(ends) > _FARTHEST_GAP * (ends[:-1] - values[tail])
    return float(ends[gaps.argmax()] if gaps.any() else ends[-1])
