"""Numbers, times and names as a reader sees them."""

import math

from ..metric_names import spelled

MISSING = "–"


def number(value: float | None) -> str:
    """Formats a score with four digits."""
    if value is None:
        return MISSING
    if not math.isfinite(value):
        return "not finite"
    if 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.4g}" if value else "0"


def tick_label(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1000 * size:
            return f"{value / size:.5g}{suffix}"
    if value and not 1e-4 <= abs(value) < 1e9:
        mantissa, exponent = f"{value:.3e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:.6g}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{:,} h {} min".format(*divmod(round(seconds / 60), 60))


def title_of(key: str) -> str:
    return shortened(spelled(key), 60)


def shortened(text: str, length: int) -> str:
    """Cuts text to this length by dropping its middle, because similar names tend to differ at an end."""
    tail = (length - 1) // 3
    return text if len(text) <= length else f"{text[: length - 1 - tail]}…{text[-tail:]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
