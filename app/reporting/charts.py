"""Line charts and histograms as inline SVG. Their colours are classes of report.css."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .axes import Axis, linear_axis
from .formatting import number, tick_label
from .markup import Html, join, tag
from .series import Series, Thinned, thin

WIDTH, HEIGHT = 340, 200
LEFT, RIGHT, TOP, BOTTOM = 46, 328, 10, 166
MOST_POINTS, MOST_DOTS = 280, 24
COLOURS, DASHES = 8, 3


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


def line_style(index: int) -> str:
    return f"colour{index % COLOURS} dash{index // COLOURS % DASHES}"


def legend(entries: Iterable[tuple[str, str]]) -> Html:
    """The key to a section's charts. Each entry is a name and its CSS classes."""
    return tag("ul", (tag("li", swatch(style), name) for name, style in entries), class_="legend")


def swatch(style: str) -> Html:
    return tag("i", class_=f"swatch {style}")


def svg(description: str, width: float, height: float, *children: str | Iterable[str]) -> Html:
    return tag("svg", *children, viewBox=f"0 0 {width:.0f} {height:.0f}", role="img", aria_label=description)


class Plot:
    """A chart's frame, from its horizontal and vertical axes. `lines` and `bars` return it as SVG with data in it."""

    def __init__(self, description: str, across: Axis, up: Axis, across_title: str) -> None:
        self._description, self._across, self._up, self._across_title = description, across, up, across_title

    def lines(self, lines: Sequence[Line], marks: Sequence[Mark] = (), *, ranges: bool = False) -> Html:
        """Draws curves. A long one is averaged to fewer points; `ranges` then shades its extremes behind it."""
        shapes = [shape for line in lines if len(line.series.x) for shape in self._line(line, ranges)]
        rules = {(round(self._x(mark.x).item()), mark.style): mark for mark in marks if mark.y is None}  # One a pixel.
        rings = [mark for mark in marks if mark.y is not None]
        return self._framed(map(self._mark, rules.values()), shapes, map(self._mark, rings))

    def bars(self, edges: np.ndarray, counts: np.ndarray) -> Html:
        sides, heights = self._x(edges).tolist(), np.maximum(BOTTOM - self._y(counts), 1).tolist()
        return self._framed(
            tag(
                "rect",
                tag("title", f"{edges[bar]:.4g} to {edges[bar + 1]:.4g}: {counts[bar]:,}"),
                x=sides[bar],
                y=BOTTOM - heights[bar],
                width=0.9 * (sides[bar + 1] - sides[bar]),
                height=heights[bar],
                class_="bar colour0",
            )
            for bar in np.flatnonzero(counts)
        )

    def points(self, x: np.ndarray, y: np.ndarray) -> Html:
        """A dot for each pair, over the diagonal on which the two would be equal."""
        diagonal = tag("path", d=f"M{LEFT} {BOTTOM}L{RIGHT} {TOP}", class_="rule resume")
        style = "cloud colour0" + " dense" * (len(x) > MOST_POINTS)
        dots = (tag("circle", cx=at, cy=up, r=2) for at, up in zip(self._x(x), self._y(y), strict=True))
        return self._framed([diagonal, tag("g", dots, class_=style)])

    def _line(self, line: Line, ranges: bool) -> Iterator[Html]:
        points = thin(line.series, MOST_POINTS)
        x, y = self._x(points.x), self._y(points.mean)
        if ranges and len(points.x) < len(line.series.x):
            yield self._range(points, line.style)
        yield tag("path", tag("title", line.name), d=_path(x, y), class_=f"line {line.style}")
        for at in np.flatnonzero(np.isfinite(y)) if len(x) <= MOST_DOTS else ():
            where = f"{self._across_title} {points.x[at]:,.10g}"
            hint = tag("title", f"{line.name}: {number(points.mean[at])} at {where}")
            yield tag("circle", hint, cx=x[at], cy=y[at], r=2.5 if len(x) > 1 else 3.5, class_=f"dot {line.style}")
        if points.broken.any():
            ticks = "".join(f"M{at:.1f} {TOP - 6}v9" for at in x[points.broken])
            yield tag("path", tag("title", f"{line.name}: not finite"), d=ticks, class_="broken")

    def _range(self, points: Thinned, style: str) -> Html:
        finite = np.isfinite(points.mean)
        x, low, high = self._x(points.x[finite]), self._y(points.low[finite]), self._y(points.high[finite])
        return tag("path", d=_path(np.r_[x, x[::-1]], np.r_[high, low[::-1]]), class_=f"range {style}")

    def _mark(self, mark: Mark) -> Html:
        hint, x = tag("title", mark.label), self._x(mark.x).item()
        if mark.y is None:
            return tag("path", hint, d=f"M{x:.1f} {TOP}V{BOTTOM}", class_=f"rule {mark.style}")
        return tag("circle", hint, cx=x, cy=self._y(mark.y).item(), r=5.5, class_=f"ring {mark.style}")

    def _framed(self, *shapes: Iterable[str]) -> Html:
        levels = [(tick_label(tick), self._y(tick).item()) for tick in self._up.ticks]
        stops = [(tick_label(tick), self._x(tick).item()) for tick in self._across.ticks]
        frame = join(
            tag("path", d="".join(f"M{LEFT} {y:.1f}H{RIGHT}" for _, y in levels), class_="gridline"),
            tag(
                "path", d=f"M{LEFT} {BOTTOM}H{RIGHT}" + "".join(f"M{x:.1f} {BOTTOM}v4" for _, x in stops), class_="axis"
            ),
            (tag("text", label, x=LEFT - 7, y=y, class_="end") for label, y in levels),
            (tag("text", label, x=x, y=BOTTOM + 13) for label, x in stops),
            tag("text", self._across_title, x=(LEFT + RIGHT) / 2, y=HEIGHT - 7),
        )
        return svg(self._description, WIDTH, HEIGHT, frame, *shapes)

    def _x(self, values: np.ndarray | float) -> np.ndarray:
        return LEFT + (RIGHT - LEFT) * self._across.share(values)

    def _y(self, values: np.ndarray | float) -> np.ndarray:
        return BOTTOM - (BOTTOM - TOP) * self._up.share(values)


def histogram(title: str, edges: np.ndarray, counts: np.ndarray) -> Html:
    up = linear_axis(0, float(counts.max()), whole=True, widen=True)
    return Plot(title, linear_axis(float(edges[0]), float(edges[-1])), up, title).bars(edges, counts)


def _path(x: np.ndarray, y: np.ndarray) -> str:
    """An SVG path with a gap wherever y is NaN. `h0` leaves a dot for a point between two gaps."""
    finite = np.isfinite(y)
    follows = np.r_[False, finite[:-1]][finite]
    points = zip(x[finite].tolist(), y[finite].tolist(), follows.tolist(), strict=True)
    return "".join(f"L{x:.1f} {y:.1f}" if joined else f"M{x:.1f} {y:.1f}h0" for x, y, joined in points)
