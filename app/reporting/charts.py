"""Line charts, histograms and scatter plots as inline SVG.

Matplotlib scales and lays out each chart. Only the geometry of its SVG is kept: the looks are classes of report.css, so
that they follow the reader's theme, and the page stays small. Users' text is added afterwards, so it is never parsed.
"""

import functools
import io
import re
import threading
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from .formatting import number, tick_label
from .markup import Html, join, svg, tag
from .series import Series, thin

WIDTH, HEIGHT = 340, 200
LEFT, RIGHT, TOP, BOTTOM = 46, 328, 10, 166
TICKS, MOST_POINTS, MOST_DOTS = 5, 280, 24
SQUASHED = 8  # If the peak is this many times the median, a linear axis would flatten half of the curve.
TINY = 1e-280  # Matplotlib cannot place ticks in a smaller range.
STYLE = {"svg.fonttype": "none", "font.size": 11, "xtick.bottom": False, "ytick.left": False, "ytick.major.pad": 7}

_drawing = threading.Lock()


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


class Dots(NamedTuple):
    """Circles of one look, each with a tooltip. Without a `radius` they have no y, and are ticks along the top."""

    x: Sequence[float]
    y: Sequence[float]
    style: str
    hints: Sequence[str]
    radius: float


class Scale(NamedTuple):
    """The range of an axis. `kind` is linear, whole (for ticks at whole numbers only), log or named (no ticks)."""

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


class _Shape(NamedTuple):
    """A line with a gap wherever y is NaN, or given a radius, a circle at each point. `hints` are its tooltips."""

    x: ArrayLike
    y: ArrayLike
    style: str
    hints: Sequence[str] = ()
    radius: float = 0
    upright: bool = False  # Then y is a share of the chart's height.


def line_chart(title: str, x_title: str, x: Scale, y: Scale, lines: Sequence[Line], marks: Sequence[Mark] = ()) -> Html:
    """Draws curves. A long one is averaged to fewer points; with the class `banded`, its extremes lie behind it."""
    rules = {(round(WIDTH * mark.x / x.high), mark.style): mark for mark in marks if mark.y is None}  # One a pixel.
    shapes = [_Shape([m.x] * 2, [0, 1], f"rule {m.style}", [m.label], upright=True) for m in rules.values()]
    for name, series, style in (line for line in lines if len(line.series.x)):
        at, mean, low, high, broken = thin(series, MOST_POINTS)
        finite = np.isfinite(mean)
        if "banded" in style and len(at) < len(series.x):
            outline = np.r_[at[finite], at[finite][::-1]], np.r_[high[finite], low[finite][::-1]]
            shapes.append(_Shape(*outline, f"range {style}"))
        shapes.append(_Shape(at, mean, f"line {style}", [name]))
        if len(at) <= MOST_DOTS:
            hints = [f"{name}: {number(mean[i])} at {x_title} {at[i]:,.10g}" for i in np.flatnonzero(finite)]
            shapes.append(_Shape(at[finite], mean[finite], f"dot {style}", hints, 2.5 if len(at) > 1 else 3.5))
        if broken.any():
            ticks = at[broken].repeat(3), [0.98, 1.04, np.nan] * broken.sum()
            shapes.append(_Shape(*ticks, "broken", [f"{name}: not finite"], upright=True))
    shapes += [_Shape([m.x], [m.y], f"ring {m.style}", [m.label], 5.5) for m in marks if m.y is not None]
    return _chart(title, x_title, x, y, shapes)


def histogram(title: str, edges: np.ndarray, counts: np.ndarray) -> Html:
    """Draws a bar for each count, between two of the edges."""
    bars = []
    for bar in np.flatnonzero(counts):
        (left, right), count = edges[bar : bar + 2], counts[bar]
        sides = np.repeat([left, left + 0.85 * (right - left)], 2)
        bars.append(_Shape(sides, [0, count, count, 0], "bar colour0", [f"{left:.4g} to {right:.4g}: {count:,}"]))
    return _chart(title, title, Scale(edges[0], edges[-1]), Scale.around(np.r_[0, counts], "whole"), bars)


def scatter_plot(title: str, true: np.ndarray, predicted: np.ndarray) -> Html:
    """Draws a dot for each pair, over the diagonal on which the two would be equal."""
    scale = Scale.around(np.r_[true, predicted])
    style = "cloud colour0 dense" if len(true) > MOST_POINTS else "cloud colour0"
    shapes = [_Shape(scale[:2], scale[:2], "rule resume"), _Shape(true, predicted, style, radius=2)]
    return _chart(f"{title}: predicted against true", "true", scale, scale, shapes)


def dot_chart(title: str, x_title: str, x: Scale, y: Scale, groups: Sequence[Dots], names: Sequence[str] = ()) -> Html:
    """Draws groups of dots. `names` stand at x = 0, 1, 2 and so on, in place of numbers."""
    shapes = [_Shape(*dots) for dots in groups if dots.radius and dots.x]
    for dots in (dots for dots in groups if not dots.radius):
        ticks = zip(dots.x, dots.hints, strict=True)
        shapes += [_Shape([at, at], [0.98, 1.04], dots.style, [hint], upright=True) for at, hint in ticks]
    places = ((LEFT + (RIGHT - LEFT) * (at - x.low) / (x.high - x.low), name) for at, name in enumerate(names))
    labels = join(tag("text", name, x=at, y=BOTTOM + 15, class_="tick") for at, name in places)
    return _chart(title, x_title, x._replace(kind="named") if names else x, y, shapes, labels)


def _chart(description: str, x_title: str, x: Scale, y: Scale, shapes: Sequence[_Shape], labels: str = "") -> Html:
    """Returns the geometry of matplotlib's drawing, with our own classes, tooltips and any `labels`."""
    with _drawing, matplotlib.style.context(["default", STYLE]):  # A user's matplotlibrc must not reach the page.
        root = ElementTree.fromstring(re.sub(r'(?<=\d\.\d\d)\d+(?=[ "])', "", _render(x, y, shapes)))
    by_id = {name: _Shape((), (), name) for name in ("gridline", "axis")} | {str(i): s for i, s in enumerate(shapes)}
    parts = []
    for group in (group for group in root.iterfind(".//{*}g[@id]") if group.get("id") in by_id):
        _, _, style, hints, radius, _ = by_id[group.attrib["id"]]
        titles = (tag("title", hint) for hint in hints)
        if radius:
            dots = group.iterfind(".//{*}use")
            circles = (tag("circle", next(titles, ""), cx=dot.get("x"), cy=dot.get("y"), r=radius) for dot in dots)
            parts.append(tag("g", circles, class_=style))
        for path in group.iterfind("{*}path"):
            # `h0` leaves a dot for a point between two gaps.
            steps = re.sub(r"(M[^ML]+)", r"\1h0", re.sub(r"\s*([ML])\s*", r"\1", path.get("d", "").strip()))
            parts.append(tag("path", next(titles, ""), d=steps, class_=style))
    for text in root.iterfind(".//{*}text"):
        style = "tick end" if "anchor: end" in text.attrib["style"] else "tick"
        parts.append(tag("text", text.text or "", x=text.get("x"), y=text.get("y"), class_=style))
    return svg(description, WIDTH, HEIGHT, parts, labels, tag("text", x_title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 7))


def _render(x: Scale, y: Scale, shapes: Sequence[_Shape]) -> str:
    """Returns matplotlib's SVG, in which each shape is a group with its index as the id."""
    axes = _axes(*("log" if scale.kind == "log" else "linear" for scale in (x, y)))
    for line in list(axes.lines):
        line.remove()
    axes.set(xlim=x[:2], ylim=y[:2])
    _set_ticks(axes.xaxis, x)
    _set_ticks(axes.yaxis, y)
    for index, shape in enumerate(shapes):
        transform = axes.get_xaxis_transform() if shape.upright else axes.transData
        line = Line2D(shape.x, shape.y, marker="o", linestyle="none") if shape.radius else Line2D(shape.x, shape.y)
        axes.add_artist(line).set(gid=str(index), transform=transform, clip_on=False, zorder=3)
    axes.figure.canvas.print_figure(drawing := io.StringIO(), format="svg")
    return drawing.getvalue()


@functools.cache  # Making axes and their ticks takes longer than drawing a chart on them.
def _axes(x_scale: str, y_scale: str) -> Axes:
    figure = Figure((WIDTH / 72, HEIGHT / 72), dpi=72, frameon=False)  # SVG's unit is then a pixel.
    box = (LEFT / WIDTH, 1 - BOTTOM / HEIGHT, (RIGHT - LEFT) / WIDTH, (BOTTOM - TOP) / HEIGHT)
    axes = figure.add_axes(box, xscale=x_scale, yscale=y_scale)
    axes.grid(gid="gridline", zorder=0)
    axes.spines["bottom"].set_gid("axis")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
        axis.set_label_coords(0, 0)  # Or matplotlib measures every tick, to place a label that is empty.
    return axes


def _set_ticks(axis: Axis, scale: Scale) -> None:
    low, high, kind = scale
    by_powers = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=TICKS + 1)
    axis.set_major_locator({"log": by_powers, "named": NullLocator()}.get(kind) or _locator(kind))
    noise = 0 if kind == "log" else 1e-9 * (high - low)  # Or zero may be labelled 1e-16.
    axis.set_major_formatter(lambda value, _: tick_label(value if abs(value) > noise else 0))


def _locator(kind: str) -> MaxNLocator:
    return MaxNLocator(TICKS, steps=(1, 2, 5, 10), integer=kind == "whole")
