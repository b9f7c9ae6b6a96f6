"""Line charts, histograms and scatter plots as inline SVG.

Matplotlib scales and lays out each chart. Only the geometry of its SVG is kept: the looks are classes of report.css, so
that they follow the reader's theme, and the page stays small. Users' text is added afterwards, so it is never parsed.
"""

import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from .formatting import number, tick_label
from .markup import Html, svg, tag
from .series import Series, thin

WIDTH, HEIGHT = 340, 200
LEFT, RIGHT, TOP, BOTTOM = 46, 328, 10, 166
TICKS, MOST_POINTS, MOST_DOTS = 5, 280, 24
SQUASHED = 8  # If the peak is this many times the median, a linear axis would flatten half of the curve.
TINY = 1e-280  # Matplotlib cannot place ticks in a smaller range.
STYLE = {"svg.fonttype": "none", "font.size": 11, "xtick.bottom": False, "ytick.left": False, "ytick.major.pad": 7}

_styled = matplotlib.style.context(["default", STYLE])  # A user's matplotlibrc must not reach the page.


class Line(NamedTuple):
    """A curve to draw. `style` holds its CSS classes, as `line_style` gives them."""

    name: str
    series: Series
    style: str


class Mark(NamedTuple):
    """Points out a step on a chart: as a ring at (x, y), or without `y` as a vertical line."""

    label: str
    style: str
    x: float
    y: float | None = None


class Scale(NamedTuple):
    """The range of an axis. `kind` is linear, whole (for ticks at whole numbers only) or log."""

    low: float
    high: float
    kind: str = "linear"

    @classmethod
    def around(cls, values: np.ndarray, kind: str = "linear") -> "Scale":
        """Returns a scale that holds these finite values, and ends at round numbers."""
        low, high = (float(values.min()), float(values.max())) if len(values) else (0, 0)
        if high - low <= 1e-5 * abs(high) + TINY:  # A constant is shown against zero.
            low, high = (min(0, low), max(0, high)) if abs(high) > TINY else (0, 1)
        ticks = _locator(kind).tick_values(low, high)
        return cls(ticks[0], ticks[-1], kind)

    @classmethod
    def of_curves(cls, values: np.ndarray) -> "Scale":
        """Returns a scale that holds these finite values. It is logarithmic if a few of them dwarf the rest."""
        if len(values) and values.min() > TINY and values.max() > SQUASHED * np.median(values):
            return cls(values.min() / 1.2, values.max() * 1.2, "log")
        return cls.around(values)


@_styled
def line_chart(title: str, x_title: str, x: Scale, y: Scale, lines: Sequence[Line], marks: Sequence[Mark] = ()) -> Html:
    """Draws curves. A long one is averaged to fewer points; with the class `banded`, its extremes lie behind it."""
    plot = _Plot(x, y)
    rules = {(round(WIDTH * mark.x / x.high), mark.style): mark for mark in marks if mark.y is None}  # One a pixel.
    for mark in rules.values():
        plot.add_uprights([mark.x], 0, 1, f"rule {mark.style}", mark.label)
    for name, series, style in (line for line in lines if len(line.series.x)):
        at, mean, low, high, broken = thin(series, MOST_POINTS)
        finite = np.isfinite(mean)
        if "banded" in style and len(at) < len(series.x):
            outline = np.r_[at[finite], at[finite][::-1]], np.r_[high[finite], low[finite][::-1]]
            plot.add(*outline, f"range {style}")
        plot.add(at, mean, f"line {style}", [name])
        if len(at) <= MOST_DOTS:
            hints = [f"{name}: {number(mean[i])} at {x_title} {at[i]:,.10g}" for i in np.flatnonzero(finite)]
            plot.add(at[finite], mean[finite], f"dot {style}", hints, radius=2.5 if len(at) > 1 else 3.5)
        plot.add_uprights(at[broken], 0.98, 1.04, "broken", f"{name}: not finite")
    for mark in (mark for mark in marks if mark.y is not None):
        plot.add(np.array([mark.x]), np.array([mark.y]), f"ring {mark.style}", [mark.label], radius=5.5)
    return plot.svg(title, x_title)


@_styled
def histogram(title: str, edges: np.ndarray, counts: np.ndarray) -> Html:
    """Draws a bar for each count, between two of the edges."""
    plot = _Plot(Scale(edges[0], edges[-1]), Scale.around(np.r_[0, counts], "whole"))
    for bar in np.flatnonzero(counts):
        (left, right), count = edges[bar : bar + 2], counts[bar]
        sides = np.repeat([left, left + 0.85 * (right - left)], 2)
        plot.add(sides, [0, count, count, 0], "bar colour0", [f"{left:.4g} to {right:.4g}: {count:,}"])
    return plot.svg(title, title)


@_styled
def scatter_plot(title: str, true: np.ndarray, predicted: np.ndarray) -> Html:
    """Draws a dot for each pair, over the diagonal on which the two would be equal."""
    scale = Scale.around(np.r_[true, predicted])
    plot = _Plot(scale, scale)
    plot.add(scale[:2], scale[:2], "rule resume")
    plot.add(true, predicted, "cloud colour0 dense" if len(true) > MOST_POINTS else "cloud colour0", radius=2)
    return plot.svg(f"{title}: predicted against true", "true")


class _Plot:
    """A matplotlib figure, with the CSS classes and tooltips of each shape in it."""

    def __init__(self, x: Scale, y: Scale) -> None:
        self._figure = Figure((WIDTH / 72, HEIGHT / 72), dpi=72, frameon=False)  # SVG's unit is then a pixel.
        box = (LEFT / WIDTH, 1 - BOTTOM / HEIGHT, (RIGHT - LEFT) / WIDTH, (BOTTOM - TOP) / HEIGHT)
        self._axes = self._figure.add_axes(box, yscale="log" if y.kind == "log" else "linear", xlim=x[:2], ylim=y[:2])
        _set_ticks(self._axes.xaxis, x)
        _set_ticks(self._axes.yaxis, y)
        self._axes.grid(gid="gridline", zorder=0)
        self._axes.spines["bottom"].set_gid("axis")
        self._looks: dict[str, tuple[str, Sequence[str], float]] = {
            name: (name, (), 0) for name in ("gridline", "axis")
        }

    def add(self, x: ArrayLike, y: ArrayLike, style: str, hints: Sequence[str] = (), radius: float = 0) -> Line2D:
        """Adds a line with a gap wherever y is NaN, or given a radius, a circle at each point."""
        self._looks[gid := str(len(self._looks))] = (style, hints, radius)
        line = Line2D(x, y, marker="o", linestyle="none") if radius else Line2D(x, y)
        line.set(gid=gid, clip_on=False, zorder=3)
        return self._axes.add_line(line)

    def add_uprights(self, x: ArrayLike, bottom: float, top: float, style: str, hint: str) -> None:
        """Adds a vertical line at each x, between two shares of the height."""
        if count := np.size(x):
            line = self.add(np.repeat(x, 3), [bottom, top, np.nan] * count, style, [hint])
            line.set_transform(self._axes.get_xaxis_transform())

    def svg(self, description: str, x_title: str) -> Html:
        self._figure.savefig(drawing := io.StringIO(), format="svg")
        root = ElementTree.fromstring(re.sub(r'(?<=\d\.\d\d)\d+(?=[ "])', "", drawing.getvalue()))
        shapes = [shape for group in root.iterfind(".//{*}g") for shape in self._shapes(group)]
        for text in root.iterfind(".//{*}text"):
            style = "tick end" if "anchor: end" in text.attrib["style"] else "tick"
            shapes.append(tag("text", text.text or "", x=text.get("x"), y=text.get("y"), class_=style))
        return svg(description, WIDTH, HEIGHT, shapes, tag("text", x_title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 7))

    def _shapes(self, group: ElementTree.Element) -> Iterator[Html]:
        style, hints, radius = self._looks.get(group.get("id", ""), ("", (), 0))
        titles = (tag("title", hint) for hint in hints)
        if radius:
            dots = group.iterfind(".//{*}use")
            circles = (tag("circle", next(titles, ""), cx=dot.get("x"), cy=dot.get("y"), r=radius) for dot in dots)
            yield tag("g", circles, class_=style)
        for path in group.iterfind("{*}path") if style else ():
            # `h0` leaves a dot for a point between two gaps.
            steps = re.sub(r"(M[^ML]+)", r"\1h0", re.sub(r"\s*([ML])\s*", r"\1", path.get("d", "").strip()))
            yield tag("path", next(titles, ""), d=steps, class_=style)


def _locator(kind: str) -> MaxNLocator:
    return MaxNLocator(TICKS, steps=(1, 2, 5, 10), integer=kind == "whole")


def _set_ticks(axis: Axis, scale: Scale) -> None:
    low, high, kind = scale
    by_powers = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=TICKS + 1)
    axis.set_major_locator(by_powers if kind == "log" else _locator(kind))
    axis.set_minor_locator(NullLocator())
    noise = 0 if kind == "log" else 1e-9 * (high - low)  # Or zero may be labelled 1e-16.
    axis.set_major_formatter(lambda value, _: tick_label(value if abs(value) > noise else 0))
