"""Finds the columns of a table that hold a box, and what its four numbers mean."""

import re
from dataclasses import dataclass

from ...errors import DataError
from ...labels import some
from ..listing.column_words import is_column_word, word
from ..numbers import as_number
from .dialect import Table

_BOX = "bbox|bndbox|box|bb|roi|face|rect"
_PREFIX = re.compile(rf"^({_BOX})(?=.)")
_BOX_WIDTH = re.compile(rf"({_BOX}|b|obj|object)(w|width)")
_IMAGE_WIDTH = re.compile(r"(image|img|im)(w|width)")
_CORNERS = (("xmin", "ymin"), ("minx", "miny"), ("x0", "y0"), ("x1", "y1"), ("left", "top"), ("xtl", "ytl"))
_FAR_CORNERS = (("xmax", "ymax"), ("maxx", "maxy"), ("x2", "y2"), ("x1", "y1"), ("right", "bottom"), ("xbr", "ybr"))
_CENTRES = tuple(
    pair
    for middle in ("center", "centre", "c", "mid", "ctr", "cen")
    for pair in ((f"x{middle}", f"y{middle}"), (f"{middle}x", f"{middle}y"))
)
_SIZED_FORMS = (("cxcywh", _CENTRES), ("xywh", _CORNERS), (None, (("x", "y"),)))
_WHOLE_BOX = ("bbox", "bboxes", "box", "boxes", "boundingbox")


@dataclass(frozen=True)
class BoxColumns:
    """Which columns of a table hold a box, and in which form."""

    columns: list[int]  # Four, or one that holds all four numbers.
    form: str | None  # As --box_format names it; None if the header does not say.


def named_box_columns(table: Table) -> BoxColumns | None:
    words = [word(cell) for cell in table.header]
    column_of = {text: at for at, text in reversed(list(enumerate(words)))}
    column_of |= {_PREFIX.sub("", text): at for at, text in enumerate(words) if _PREFIX.match(text)}
    if "x3" in column_of:  # Landmarks, or a polygon.
        return None
    for names in (near + far for near in _CORNERS for far in _FAR_CORNERS if near != far):
        if set(names) <= column_of.keys():
            return BoxColumns([column_of[name] for name in names], "xyxy")
    for form, points in _SIZED_FORMS:
        for point in ([column_of[x], column_of[y]] for x, y in points if {x, y} <= column_of.keys()):
            if size := _size_columns(table, words, point):
                return BoxColumns(point + size, form)
    return next((BoxColumns([at], None) for at, text in enumerate(words) if text in _WHOLE_BOX), None)


def _size_columns(table: Table, words: list[str], point: list[int]) -> list[int] | None:
    """A plain `width` and `height` are as often the image's as the box's."""
    pairs = []
    for at, text in enumerate(words):
        height = re.sub("w$", "h", text.replace("width", "height"))
        if height != text and height in words and not _IMAGE_WIDTH.fullmatch(text):
            pairs.append([at, words.index(height, at if height in words[at:] else 0)])
    after = [max(point) + 1, max(point) + 2]
    prefixed = [pair for pair in pairs if _BOX_WIDTH.fullmatch(words[pair[0]])]
    plain = [pair for pair in pairs if words[pair[0]] in ("w", "width")]
    if sure := [pair for pair in prefixed or plain if sorted(pair) == after] or prefixed:
        return sure[0]
    if not plain:
        return None
    if sorted(point) + after in runs_of_numbers(table, []) and not any(map(_is_known, words[after[0] :][:2])):
        pairs.append(after)
    if len(columns := sorted({at for pair in pairs for at in pair if at < len(words)})) > 2:
        raise DataError(
            f"{table.path}: cannot tell which of {some([table.header[at] for at in columns], 8)} are the size of the "
            "box. Name those two box_width and box_height, or pass --data_format=list to read only the labels"
        )
    return plain[0]


def _is_known(text: str) -> bool:
    return is_column_word(text) or _IMAGE_WIDTH.fullmatch(text) is not None


def runs_of_numbers(table: Table, taken: list[int]) -> list[list[int]]:
    """Each set of four neighbouring columns that hold only numbers."""

    def is_numeric(column: int) -> bool:
        cells = [row[column] for row in table.sample if column < len(row) and row[column]]
        return column not in taken and bool(cells) and None not in map(as_number, cells)

    runs = [list(range(first, first + 4)) for first in range(table.width - 3)]
    return [run for run in runs if all(map(is_numeric, run))]
