"""The report's building blocks, on htpy. It escapes every string that is not `Html`, so a name stays text."""

from collections.abc import Iterable, Sequence

import htpy
from markupsafe import Markup as Html

from ..console import printable

VOID_ELEMENTS = ("img", "meta")


def join(*children: str | Iterable[str]) -> Html:
    """The children, one after another."""
    return _rendered(htpy.fragment[children])


def tag(name: str, /, *children: str | Iterable[str], **attributes: str | float | None) -> Html:
    """An HTML or SVG element. Numbers are rounded to two decimals, and empty attributes are left out.

    `class_` and `aria_label` are written as `class` and `aria-label`.
    """
    texts = {
        key: value if isinstance(value, str) else str(round(value, 2))
        for key, value in attributes.items()
        if value is not None and value != ""
    }
    if name in VOID_ELEMENTS:
        return _rendered(htpy.VoidElement(name)(**texts))
    return _rendered(htpy.Element(name)(**texts)[children])


def section(title: str, *children: str | Iterable[str]) -> Html:
    """A section under a heading. It is left out if it has no content."""
    content = join(*children)
    return tag("section", tag("h2", title), content) if content else content


def card(title: str, *children: str | Iterable[str], remark: str = "", class_: str = "") -> Html:
    """A framed figure, with its title and a remark in small print above it."""
    caption = tag("figcaption", title, remark and tag("small", remark))
    return tag("figure", caption, *children, class_=f"card {class_}".strip())


def grid(*children: str | Iterable[str], class_: str = "cards") -> Html:
    """Lays cards out side by side. It is left out if there are none."""
    content = join(*children)
    return tag("div", content, class_=class_) if content else content


def note(text: str, class_: str = "note") -> Html:
    return tag("p", text, class_=class_)


def table(head: Sequence[str], rows: Iterable[Sequence[str]], class_: str = "") -> Html:
    header = tag("thead", tag("tr", (tag("th", cell) for cell in head))) if head else ""
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", header, body, class_=class_), class_="scrolls")


def _rendered(node: htpy.Renderable) -> Html:
    return Html(printable(str(node)))  # Control characters are not allowed in HTML.
