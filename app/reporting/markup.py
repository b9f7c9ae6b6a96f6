"""Builds HTML and SVG. Every string is escaped unless it was built here, so a name can never become markup."""

from collections.abc import Iterable, Sequence
from html import escape

from ..console import printable

VOID_ELEMENTS = ("img", "meta")


class Html(str):
    """Text that is markup already. Any string operation on it gives plain text again, which is escaped."""


def join(*children: str | Iterable[str]) -> Html:
    pieces = (piece for child in children for piece in ([child] if isinstance(child, str) else child))
    return Html("".join(piece if isinstance(piece, Html) else _escaped(piece) for piece in pieces))


def tag(name: str, /, *children: str | Iterable[str], **attributes: str | float | None) -> Html:
    """`class_` and `aria_label` are written as `class` and `aria-label`. Empty attributes are left out."""
    listed = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value) if isinstance(value, str) else round(value, 2)}"'
        for key, value in attributes.items()
        if value is not None and value != ""
    )
    return Html(f"<{name}{listed}>" + ("" if name in VOID_ELEMENTS else f"{join(*children)}</{name}>"))


def section(title: str, *children: str | Iterable[str]) -> Html:
    """Nothing, if there is nothing to put in it."""
    content = join(*children)
    return tag("section", tag("h2", title), content) if content else content


def card(title: str, *children: str | Iterable[str], remark: str = "", class_: str = "") -> Html:
    caption = tag("figcaption", title, remark and tag("small", remark))
    return tag("figure", caption, *children, class_=f"card {class_}".strip())


def grid(*children: str | Iterable[str], class_: str = "cards") -> Html:
    content = join(*children)
    return tag("div", content, class_=class_) if content else content


def note(text: str, class_: str = "note") -> Html:
    return tag("p", text, class_=class_)


def table(head: Sequence[str], rows: Iterable[Sequence[str]], class_: str = "") -> Html:
    header = tag("thead", tag("tr", (tag("th", cell) for cell in head))) if head else ""
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", header, body, class_=class_), class_="scrolls")


def _escaped(text: str) -> str:
    return escape(printable(text))
