"""The curves in metrics.jsonl, and how a long one is thinned for drawing."""

import math
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..run.folder import read_lines

SPLITS = ("train", "val")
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


def read_curves(path: Path) -> list[dict[str, Series]]:
    """Reads metrics.jsonl into the curves of training and those of validation, each by its key."""
    # Rows with the same keys share one flat array: a million of them would take a gigabyte as dictionaries.
    tables: dict[tuple[str, ...], array] = defaultdict(lambda: array("d"))
    for row in read_lines(path):
        if (split := row.pop("split", None)) in SPLITS and "step" in row:
            table = tables[split, *row]
            try:
                table.fromlist(list(row.values()))
            except (TypeError, OverflowError):
                table.fromlist([as_number(value) for value in row.values()])
    curves: dict[str, dict[str, Series]] = {split: {} for split in SPLITS}
    for (split, *keys), table in tables.items():
        values = np.frombuffer(table).reshape(-1, len(keys))
        values[~(np.abs(values) < LARGEST)] = np.nan
        columns = dict(zip(keys, values[values[:, keys.index("step")] >= 0].T, strict=True))
        steps = columns.pop("step")
        for key, column in columns.items() if len(steps) else ():
            points = np.hstack([curves[split].get(key, [[], []]), [steps, column]])
            curves[split][key] = Series(*points[:, np.argsort(points[0], kind="stable")])
    return list(curves.values())
