"""Chooses the range and the ticks of an axis."""

import math
from typing import NamedTuple

import numpy as np

TICKS = 5
SQUASHED = 8  # If the peak is this many times the median, a linear axis would flatten half of the curve.


class Axis(NamedTuple):
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def share(self, values: np.ndarray | float) -> np.ndarray:
        """0 at the low end and 1 at the high end."""
        scale = np.log10 if self.logarithmic else np.asarray
        return (scale(np.clip(values, self.low, self.high)) - scale(self.low)) / (scale(self.high) - scale(self.low))


def linear_axis(low: float, high: float, *, whole: bool = False, widen: bool = False) -> Axis:
    """`whole` keeps the ticks to whole numbers, and `widen` moves both ends out to a tick."""
    if high - low <= 1e-5 * abs(high) + 1e-300:
        low, high = (min(0, low), max(0, high)) if abs(high) > 1e-300 else (0, 1)
    least = max((high - low) / TICKS, 1 if whole else 0)
    power = 10.0 ** math.floor(math.log10(least))
    pitch = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
    start, end = round(low / pitch, 6), round(high / pitch, 6)
    if widen:
        start, end = math.floor(start), math.ceil(end)
    ticks = [count * pitch for count in range(math.ceil(start), math.floor(end) + 1)]
    return Axis(start * pitch, end * pitch, ticks)


def logarithmic_axis(low: float, high: float) -> Axis:
    low, high = max(low / 1.2, 1e-300), max(high * 1.2, 1e-299)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1, 2, 5) if high < 100 * low else (1,)
    ticks = [tick for decade in decades for factor in factors if low <= (tick := factor * 10.0**decade) <= high]
    return Axis(low, high, ticks[:: max(1, math.ceil(len(ticks) / (TICKS + 1)))], logarithmic=True)


def value_axis(values: np.ndarray, *, from_zero: bool = False) -> Axis:
    """For these finite values."""
    if not len(values):
        return Axis(0, 1, [])
    low, high = float(values.min()), float(values.max())
    if low > 0 and high > SQUASHED * np.median(values) and not from_zero:
        return logarithmic_axis(low, high)
    return linear_axis(min(low, 0) if from_zero else low, high, widen=True)
