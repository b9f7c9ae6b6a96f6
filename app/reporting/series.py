"""The curves in metrics.jsonl, and how a long one is thinned for drawing."""

import math
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..run.folder import read_lines

LARGEST = 1e100  # Beyond it a value counts as not finite, so that sums and spans never overflow.


class Series(NamedTuple):
    """The points of a curve, in order of x. NaN stands for a value that was not finite."""

    x: np.ndarray
    y: np.ndarray

    def at(self, x: float) -> float | None:
        found = self.y[self.x == x]
        return float(found[-1]) if len(found) else None

    def finite_values(self) -> np.ndarray:
        return self.y[np.isfinite(self.y)]


def thin(series: Series, points: int) -> tuple[np.ndarray, ...]:
    """Merges a curve's points into at most this many.

    Returns each one's x and mean; its lowest and highest value, so that a spike still shows; and whether any of its
    values was not finite.
    """
    starts = np.unique(np.linspace(0, len(series.x), points, endpoint=False).astype(int))
    sizes, finite = np.diff(starts, append=len(series.x)), np.isfinite(series.y)
    counts, sums = np.add.reduceat(finite.astype(int), starts), np.add.reduceat(np.nan_to_num(series.y), starts)
    x, mean = np.add.reduceat(series.x, starts) / sizes, sums / np.where(counts, counts, np.nan)
    return x, mean, np.fmin.reduceat(series.y, starts), np.fmax.reduceat(series.y, starts), counts < sizes


def as_number(value: Any) -> float:
    """Returns a JSON value as a float, or NaN for anything but a finite number."""
    return float(value) if isinstance(value, int | float) and abs(value) < LARGEST else math.nan


def read_curves(path: Path, splits: tuple[str, ...]) -> dict[str, dict[str, Series]]:
    """Reads metrics.jsonl into curves, by split and then by key, as in `curves["val"]["loss"]`."""
    # Rows with the same keys share one flat array: a million of them would take a gigabyte as dictionaries.
    tables: dict[tuple[str, ...], array] = defaultdict(lambda: array("d"))
    for row in read_lines(path):
        if (split := row.pop("split", None)) in splits and "step" in row:
            table = tables[split, *row]
            try:
                table.fromlist(list(row.values()))
            except (TypeError, OverflowError):
                table.fromlist([as_number(value) for value in row.values()])
    pieces: dict[str, dict[str, list[Series]]] = {split: defaultdict(list) for split in splits}
    for (split, *keys), table in tables.items():
        values = np.frombuffer(table).reshape(-1, len(keys))
        values[~(np.abs(values) < LARGEST)] = np.nan
        columns = dict(zip(keys, values.T, strict=True))
        steps = columns.pop("step")
        if (placed := steps >= 0).any():
            for key, column in columns.items():
                pieces[split][key].append(Series(steps[placed], column[placed]))
    return {split: {key: _merged(parts) for key, parts in by_key.items()} for split, by_key in pieces.items()}


def _merged(parts: list[Series]) -> Series:
    x, y = (np.concatenate(columns) for columns in zip(*parts, strict=True))
    order = np.argsort(x, kind="stable")
    return Series(x[order], y[order])
