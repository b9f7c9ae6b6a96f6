"""Chooses the range and the ticks of an axis."""

from typing import NamedTuple

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

TICKS = 5
TINY = 1e-280  # Matplotlib cannot place ticks in a smaller range.
SQUASHED = 8  # If the peak is this many times the median, a linear axis would flatten half of the curve.


class Axis(NamedTuple):
    """The range of values that a chart shows in one direction, and those that get a label."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def share(self, values: np.ndarray | float) -> np.ndarray:
        """Where values lie along the axis: 0 at its low end, and 1 at its high end."""
        scale = np.log10 if self.logarithmic else np.asarray
        return (scale(np.clip(values, self.low, self.high)) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear_axis(low: float, high: float, *, whole: bool = False, widen: bool = False) -> Axis:
    """An axis over this range. `whole` keeps the ticks to whole numbers, and `widen` moves both ends out to a tick."""
    if high - low <= 1e-5 * abs(high) + TINY:  # A constant is shown against zero.
        low, high = (min(0, low), max(0, high)) if abs(high) > TINY else (0, 1)
    around = MaxNLocator(TICKS, steps=(1, 2, 5, 10), integer=whole).tick_values(low, high)
    pitch = float(f"{around[1] - around[0]:.1g}")
    ticks = [round(tick / pitch) * pitch for tick in around]  # Or zero may be labelled 1e-16.
    if widen:
        return Axis(ticks[0], ticks[-1], ticks)
    return Axis(low, high, [tick for tick in ticks if low - 1e-6 * pitch <= tick <= high + 1e-6 * pitch])


def logarithmic_axis(low: float, high: float) -> Axis:
    """An axis over this positive range, with a margin at each end."""
    low, high = max(low / 1.2, 1e-300), max(high * 1.2, 1e-299)
    locator = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=TICKS + 1)
    ticks = [float(tick) for tick in locator.tick_values(low, high) if low <= tick <= high]
    return Axis(low, high, ticks, logarithmic=True)


def value_axis(values: np.ndarray, *, from_zero: bool = False) -> Axis:
    """An axis that holds these finite values. It is logarithmic if a few of them dwarf the rest."""
    if not len(values):
        return Axis(0, 1, [])
    low, high = float(values.min()), float(values.max())
    if low > 0 and high > SQUASHED * np.median(values) and not from_zero:
        return logarithmic_axis(low, high)
    return linear_axis(min(low, 0) if from_zero else low, high, widen=True)
