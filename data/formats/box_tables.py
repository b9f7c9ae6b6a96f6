"""Tables with a box on each row: AFLW's five columns, and CSV files with xmin, ymin, xmax and ymax."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ..errors import DataError, Problem
from ..text import place
from . import columns
from .column_words import word
from .layout import Layout, checked_rows, lay_out
from .numbers import as_number, numbers
from .options import ReadOptions
from .parsed import NO_LABEL, AnnotatedPicture, Annotations, Box

AddRow = Callable[[list[str], AnnotatedPicture], None]


def parse_aflw(paths: Sequence[Path], options: ReadOptions) -> list[Annotations]:
    return [_parse_faces(lay_out(path, options), options) for path in paths]


def parse_corners(layout: Layout, corners: list[int], options: ReadOptions) -> Annotations:
    table = layout.table
    label = columns.label_column(table, layout.image, options)
    words = [word(cell) for cell in table.header]
    size_columns = [words.index(side) for side in ("height", "width") if side in words]

    def add_row(cells: list[str], picture: AnnotatedPicture) -> None:
        if all(cells[column] in NO_LABEL for column in corners):
            return  # A picture with nothing in it.
        left, top, right, bottom = numbers(cells[column] for column in corners)
        if label is not None and cells[label] in NO_LABEL:
            raise DataError("the box has no label")
        picture.boxes.append(Box(left, top, right, bottom, "object" if label is None else cells[label]))
        size = [round(as_number(cells[column]) or 0) for column in size_columns]
        # Some tables give the box's height and width here, not the picture's.
        if len(size) == 2 and size[0] > bottom - top + 1 and size[1] > right - left + 1:
            picture.stated_size = (size[0], size[1])

    annotations = _parse(layout, label, add_row, options)
    boxes = [box for picture in annotations.pictures for box in picture.boxes]
    annotations.fractions = all(max(box.right, box.bottom) < 1.5 for box in boxes)
    return annotations


def _parse_faces(layout: Layout, options: ReadOptions) -> Annotations:
    def add_row(cells: list[str], picture: AnnotatedPicture) -> None:
        if len(after := cells[layout.image + 1 :]) != 4:
            raise DataError(
                f"a line needs `path x y width height`, and this one has {len(after)} fields after the path"
            )
        x, y, width, height = numbers(after)
        picture.boxes.append(Box(x, y, x + width, y + height, "face"))

    annotations = _parse(layout, None, add_row, options)
    annotations.classes = ["face"]
    return annotations


def _parse(layout: Layout, label: int | None, add_row: AddRow, options: ReadOptions) -> Annotations:
    annotations = Annotations(layout.folders)
    pictures: dict[str, AnnotatedPicture] = {}
    for line, cells in checked_rows(layout, label, annotations, options):
        name, where = cells[layout.image], place(layout.table.path, line)
        try:
            if not name:
                raise DataError("no picture is named")
            picture = pictures.get(name) or AnnotatedPicture(name, where)
            add_row(cells, picture)
            pictures[name] = picture
        except DataError as error:
            annotations.problems.append(Problem(where, str(error)))
    annotations.pictures = list(pictures.values())
    return annotations
