"""The lists of Keras's ports of YOLO as a table: an image, then `xmin,ymin,xmax,ymax,class` for each of its boxes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...io.files import has_image_extension
from ...io.text import content_lines, unquote
from ..listing.column_words import CORNER_WORDS
from .dialect import Row, Table

_FIRST_BOX = re.compile(r"\s+(?=(?:-?[\d.]+,){3})")
_BOX = re.compile(r"(?:-?[\d.]+,){4}[^\s,]+")
_SAMPLE_LINES = 200


class BoxList(Table):
    """A table with a row for each box, and one for each image without any."""

    def rows(self) -> Iterator[Row]:
        for line, text in content_lines(self.path):
            name, boxes = _parted(text)
            yield from ((line, [name, *box.split(",")]) for box in boxes or [""])


def read_box_list(path: Path) -> Table | None:
    """Returns None if the file is no such list."""
    lines = [_parted(text) for _, text in islice(content_lines(path), _SAMPLE_LINES)]
    boxes = [box for name, boxes in lines for box in boxes if has_image_extension(name)]
    if sum(_BOX.fullmatch(box) is not None for box in boxes) <= len(boxes) / 2:
        return None
    table = BoxList(path, ",", header=["image", *CORNER_WORDS, "label"], width=6)
    return replace(table, sample=[cells for _, cells in islice(table.rows(), _SAMPLE_LINES)])


def _parted(text: str) -> tuple[str, list[str]]:
    name, *boxes = _FIRST_BOX.split(text, 1)
    return unquote(name), "".join(boxes).split()
