"""The report's building blocks, on htpy. It escapes every string that is not `Html`, so a name stays text."""

import re
from collections.abc import Iterable, Sequence
from importlib.resources import files
from pathlib import Path

import htpy
from markupsafe import Markup as Html

from ..display import printable
from ..safety.outputs import start_of
from .formatting import shortened

COLOURS, DASHES = 8, 3
# A second guard behind the escaping: the browser runs no script and fetches nothing.
CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
OWN_HEAD = re.compile('<!doctype html>\n<html lang="en"><head>.* · Tapewright</title><style>'.encode())

Child = str | Iterable[str]


def join(*children: htpy.Node) -> Html:
    """Returns the children, one after another."""
    return Html(htpy.fragment[children])


def tag(name: str, /, *children: Child, **attributes: str | float | None) -> Html:
    """Returns an HTML or SVG element. Numbers are rounded to two decimals, and empty attributes are left out.

    `class_` and `aria_label` are written as `class` and `aria-label`.
    """
    texts = {
        key: value if isinstance(value, str) else str(round(value, 2))
        for key, value in attributes.items()
        if value is not None and value != ""
    }
    return Html(htpy.VoidElement(name)(**texts) if name in ("img", "meta") else htpy.Element(name)(**texts)[children])


def page(title: str, *children: Child) -> str:
    """Returns a whole page that needs no other file."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title, " · Tapewright"),
        tag("style", Html(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))),
    )
    whole = tag("html", head, tag("body", tag("main", *children)), lang="en")
    return printable(f"<!doctype html>\n{whole}\n")  # Control characters are not allowed in HTML.


def is_page(file: Path) -> bool:
    """Returns whether the file begins as `page` begins one."""
    return bool(OWN_HEAD.match(start_of(file)))


def section(title: str, *children: Child) -> Html:
    """Returns a section under a heading, or nothing if it has no content."""
    content = join(*children)
    return tag("section", tag("h2", title), content) if content else content


def card(title: str, *children: Child, remark: str = "", class_: str = "") -> Html:
    """Returns a framed figure, with its title and a remark in small print above it."""
    caption = tag("figcaption", title, remark and tag("small", remark))
    return tag("figure", caption, *children, class_=f"card {class_}".strip())


def grid(*children: Child, class_: str = "cards") -> Html:
    """Lays cards out side by side. It is left out if there are none."""
    content = join(*children)
    return tag("div", content, class_=class_) if content else content


def note(text: str, class_: str = "note") -> Html:
    return tag("p", text, class_=class_)


def table(head: Sequence[str], rows: Iterable[Sequence[str]], class_: str = "") -> Html:
    header = tag("thead", tag("tr", (tag("th", cell) for cell in head))) if head else ""
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", header, body, class_=class_), class_="scrolls")


def svg(description: str, width: float, height: float, *children: Child) -> Html:
    return tag("svg", *children, viewBox=f"0 0 {width:.0f} {height:.0f}", role="img", aria_label=description)


def cut(name: str, length: int) -> Html:
    """Returns a name that is shortened to this length, with more of it as a tooltip."""
    return tag("span", shortened(name, length), title=shortened(name, 300) if len(name) > length else None)


def line_style(index: int) -> str:
    """Returns the CSS classes of a chart's line of this number."""
    return f"colour{index % COLOURS} dash{index // COLOURS % DASHES}"


def swatch(style: str, name: str) -> Html:
    """Returns a name behind a sample of its line."""
    return join(tag("i", class_=f"swatch {style}"), name)
