"""Finds the columns of a table that hold a box, and what its four numbers mean."""

import re
from dataclasses import dataclass

from ..numbers import as_number
from .column_words import word
from .dialect import Table

_PREFIX = re.compile(r"^(bbox|bndbox|box|bb|roi|face|rect)(?=.)")
_SIZES = (("w", "h"), ("width", "height"))
_CORNERS = (("xmin", "ymin"), ("minx", "miny"), ("x0", "y0"), ("x1", "y1"), ("left", "top"), ("xtl", "ytl"))
_FAR_CORNERS = (("xmax", "ymax"), ("maxx", "maxy"), ("x2", "y2"), ("x1", "y1"), ("right", "bottom"), ("xbr", "ybr"))
_CENTRES = tuple(
    pair
    for middle in ("center", "centre", "c", "mid", "ctr", "cen")
    for pair in ((f"x{middle}", f"y{middle}"), (f"{middle}x", f"{middle}y"))
)
_FORMS = (
    ("xyxy", _CORNERS, _FAR_CORNERS),
    ("cxcywh", _CENTRES, _SIZES),
    ("xywh", _CORNERS, _SIZES),
    (None, (("x", "y"),), _SIZES),
)
_WHOLE_BOX = ("bbox", "bboxes", "box", "boxes", "boundingbox")


@dataclass(frozen=True)
class BoxColumns:
    columns: list[int]  # Four, or one that holds all four numbers.
    form: str | None  # As --box_format names it; None if the header does not say.


def named_box_columns(table: Table) -> BoxColumns | None:
    words = [word(cell) for cell in table.header]
    # Beside `bbox_width`, a plain `width` is the image's.
    column_of = {text: at for at, text in reversed(list(enumerate(words)))}
    column_of |= {_PREFIX.sub("", text): at for at, text in enumerate(words) if _PREFIX.match(text)}
    if "x3" in column_of:  # Landmarks, or a polygon.
        return None
    for form, firsts, seconds in _FORMS:
        for names in (first + second for first in firsts for second in seconds if first != second):
            if set(names) <= column_of.keys():
                return BoxColumns([column_of[name] for name in names], form)
    return next((BoxColumns([at], None) for at, text in enumerate(words) if text in _WHOLE_BOX), None)


def runs_of_numbers(table: Table, taken: list[int]) -> list[list[int]]:
    """Each set of four neighbouring columns that hold only numbers."""

    def is_numeric(column: int) -> bool:
        cells = [row[column] for row in table.sample if column < len(row) and row[column]]
        return column not in taken and bool(cells) and None not in map(as_number, cells)

    runs = [list(range(first, first + 4)) for first in range(table.width - 3)]
    return [run for run in runs if all(map(is_numeric, run))]
