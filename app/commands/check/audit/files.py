"""The audit's files: a page that shows the findings, and a table to work through."""

import base64
import functools
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from ....data.images.pillow import decode_pixels
from ....reporting.formatting import counted, shortened
from ....reporting.markup import Html, grid, note, page, section, tag
from ....reporting.paths import shown_path
from ...predict.writers import table
from .findings import Audit, Suspect

MOST_SUSPECTS, MOST_GROUPS, NEIGHBOURS, MOST_MEMBERS = 100, 150, 6, 6
THUMBNAIL = 176
COLUMNS = ("finding", "split", "label", "suggested", "score", "group", "crosses_splits", "labels_differ")
Figure = Callable[..., Html]


def write_table(audit: Audit, file: Path) -> None:
    """Writes a row for each suspect label, the likeliest first, and then one for each member of a group of copies."""

    def start(example: int, finding: str) -> list[Any]:
        return [audit.file(example), finding, audit.split(example), as_text(audit.label(example))]

    rows: list[list[Any]] = [
        [*start(one.example, "suspect_label"), as_text(one.suggested), one.score, "", "", ""] for one in audit.suspects
    ]
    for number, group in enumerate(audit.groups, 1):
        flaws = ["yes" if has(group) else "no" for has in (audit.crosses, audit.disagrees)]
        rows += [[*start(example, "near_copy"), "", "", number, *flaws] for example in group]
    with file.open("w", encoding="utf-8", errors="surrogateescape", newline="") as opened:
        write = table(opened, lambda row: [row])
        for where, *cells in rows:
            write(where, dict(zip(COLUMNS, cells, strict=True)))
        if not rows:
            print("file", *COLUMNS, sep=",", end="\r\n", file=opened)


def write_page(audit: Audit, file: Path) -> None:
    """Writes the page, which holds its images."""
    figure = functools.cache(functools.partial(_figure, audit))
    suspects = [_suspect(audit, rank, one, figure) for rank, one in enumerate(audit.suspects[:MOST_SUSPECTS], 1)]
    groups = [_group(audit, number, group, figure) for number, group in enumerate(audit.groups[:MOST_GROUPS], 1)]
    on_labels = "The likeliest come first, each beside the images most like it. A score is an estimate, so look first."
    on_copies = "Groups in both training and validation come first, and then those whose labels differ."
    content = [
        tag("h1", "Audit"),
        note(" ".join(audit.summary()), "facts"),
        _section("Suspect labels", on_labels, suspects, len(audit.suspects), "stack"),
        _section("Near copies", on_copies, groups, len(audit.groups), "groups"),
    ]
    file.write_text(page("Audit", content), encoding="utf-8", errors="backslashreplace")


def as_text(label: Any) -> str:
    """Returns a class, tags or numbers as one cell."""
    if isinstance(label, dict):
        label = [f"{name}={value:.7g}" if len(label) > 1 else f"{value:.7g}" for name, value in label.items()]
    return "; ".join(label) if isinstance(label, list) else label or ""


def _section(title: str, advice: str, cards: list[Html], total: int, layout: str) -> Html:
    more = f" These are the first {len(cards)} of {total:,}; the table has all." if len(cards) < total else ""
    return section(title, note(advice + more), grid(cards, class_=layout)) if cards else Html()


def _suspect(audit: Audit, rank: int, suspect: Suspect, figure: Figure) -> Html:
    label, suggested = (
        shortened(as_text(one), 80) or "no tag" for one in (audit.label(suspect.example), suspect.suggested)
    )
    caption = tag(
        "figcaption", f"{rank}. Labelled {label}, looks like {suggested}", tag("small", f"score {suspect.score:.2f}")
    )
    figures = [figure(suspect.example, "image suspect"), *map(figure, suspect.neighbours[:NEIGHBOURS])]
    return tag("figure", caption, grid(figures, class_="strip"), class_="card")


def _group(audit: Audit, number: int, group: list[int], figure: Figure) -> Html:
    flaws = {"in training and validation": audit.crosses(group), "labels differ": audit.disagrees(group)}
    badges = (tag("span", flaw, class_="badge failed") for flaw, has in flaws.items() if has)
    # Of a large group, one of each split and label comes first.
    varied = {(audit.split(example), as_text(audit.label(example))): example for example in reversed(group)}
    shown = list(dict.fromkeys([*sorted(varied.values()), *group]))[:MOST_MEMBERS]
    caption = tag("figcaption", f"Group {number}: {counted(len(group), 'image')} ", badges)
    return tag("figure", caption, grid(map(figure, shown), class_="strip"), class_="card")


def _figure(audit: Audit, example: int, class_: str = "image") -> Html:
    (part, row), jpeg = audit.place(example), io.BytesIO()
    image = Image.fromarray(decode_pixels(part.source.read(row), audit.conversion))
    facts = f"{part.split}, {image.width}×{image.height}"
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(jpeg, "JPEG", quality=80 if max(image.size) == THUMBNAIL else 95)
    where, label = shown_path(audit.file(example), kept=3), shortened(as_text(audit.label(example)), 60)
    name = tag("small", shortened("/".join(where.split("/")[-2:]), 48), title=shortened(where, 1000))
    picture = tag("img", src="data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode(), alt=label)
    return tag("figure", picture, tag("figcaption", label, tag("small", facts), name), class_=class_)
