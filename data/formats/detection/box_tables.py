"""Tables with a box on each row: AFLW's five columns, and CSV files that name the box's columns."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...errors import DataError
from ...io.text import place
from ...labels import label_key
from ...source import Source
from ..cell_text import NO_LABEL, as_number, is_number, is_set, numbers
from ..column_words import COLUMN_WORDS, CORNER_WORDS, CROWD_WORDS, IGNORED_WORDS, TURN_WORDS, word
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Box, sides_of
from ..tables.columns import label_column, no_label_columns
from ..tables.rows import checked_rows, open_table
from ..tables.table import Table
from .annotations import add_turn_refusal, source_of_annotations

_BOX = "bbox|bndbox|box|bb|roi|face|rect"
_PREFIX = re.compile(rf"^({_BOX})(?=.)")
_BOX_WIDTH = re.compile(rf"({_BOX}|b|obj|object)(w|width)")
_IMAGE_WIDTH = re.compile(r"(image|img|im)(w|width)")
_CORNERS = (("xmin", "ymin"), ("minx", "miny"), ("x0", "y0"), ("x1", "y1"), ("left", "top"), ("xtl", "ytl"))
_FAR_CORNERS = (("xmax", "ymax"), ("maxx", "maxy"), ("x2", "y2"), ("x1", "y1"), ("right", "bottom"), ("xbr", "ybr"))
_MIDDLES = ("center", "centre", "c", "mid", "ctr", "cen")
_CENTRES = tuple(pair for mid in _MIDDLES for pair in ((f"x{mid}", f"y{mid}"), (f"{mid}x", f"{mid}y")))
_SIZED_FORMS = (("cxcywh", _CENTRES), ("xywh", _CORNERS), (None, (("x", "y"),)))
_WHOLE_BOX = ("bbox", "bboxes", "box", "boxes", "boundingbox")
_CLASS_TITLE = re.compile("label|class|categor|name$|type|kind|object|tag|target|species|breed|^v?\\d*$")
_REMARK_TITLE = re.compile("source|annotator|author|date|time|conf|score|area|occlu|trunc|comment|licen")
AddRow = Callable[[list[str], AnnotatedPicture], None]


class BoxColumns(NamedTuple):
    """Which columns of a table hold a box, and in which form."""

    columns: list[int]  # Four, or one that holds all four numbers.
    form: str | None  # As --box_format names it; None if the header does not say.


def named_box_columns(table: Table) -> BoxColumns | None:
    """Returns the columns that the header names as a box, if it does."""
    words = table.words
    column_of = {text: at for at, text in reversed(list(enumerate(words)))}
    column_of |= {_PREFIX.sub("", text): at for at, text in enumerate(words) if _PREFIX.match(text)}
    if "x3" in column_of:  # Landmarks, or a polygon.
        return None
    for names in (near + far for near in _CORNERS for far in _FAR_CORNERS if near != far):
        if set(names) <= column_of.keys():
            return BoxColumns([column_of[name] for name in names], "xyxy")
    for form, points in _SIZED_FORMS:
        for point in ([column_of[x], column_of[y]] for x, y in points if {x, y} <= column_of.keys()):
            if size := _size_columns(table, point):
                return BoxColumns(point + size, form)
    return next((BoxColumns([at], None) for at, text in enumerate(words) if text in _WHOLE_BOX), None)


def _size_columns(table: Table, point: list[int]) -> list[int] | None:
    """Returns the columns of the box's width and height. A plain `width` and `height` are as often the image's."""
    words, pairs = table.words, []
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
    are_known = any(text in COLUMN_WORDS or _IMAGE_WIDTH.fullmatch(text) for text in words[after[0] :][:2])
    if sorted(point) + after in table.runs_of_numbers() and not are_known:
        pairs.append(after)
    if len(columns := sorted({at for pair in pairs for at in pair if at < len(words)})) > 2:
        raise DataError(
            f"{table.path}: cannot tell which of {table.titles(columns)} are the size of the "
            "box. Name those two box_width and box_height, or pass --data_format=list to read only the labels"
        )
    return plain[0]


def boxes_to_read(table: Table, options: ReadOptions) -> BoxColumns | None:
    """Returns the box's columns, unless it only locates the one labelled object of each image, as GTSRB's does."""
    if set(CORNER_WORDS) <= set(table.words):
        return BoxColumns(list(map(table.words.index, CORNER_WORDS)), "xyxy")
    if options.pictures_only:
        return None
    if not (found := named_box_columns(table)):
        return _unnamed_box(table, options) if options.box_format else None
    if options.box_format or options.wanted == "boxes" or found.form == "cxcywh" or options.label_column == "none":
        return found
    if (label := label_column(table, options, found.columns)) is None:
        return None if options.wanted == "images" else found
    rows = [(cells[table.image], cells[label]) for _, cells in table.rows() if len(cells) > max(table.image, label)]
    one_class_each = len(dict(rows)) == len(rows) and len({name for _, name in rows}) > 1
    return None if one_class_each else found


def _unnamed_box(table: Table, options: ReadOptions) -> BoxColumns:
    label = None if options.label_column in (None, "none") else label_column(table, options)
    if len(runs := table.runs_of_numbers({table.image, label, *no_label_columns(table, options)})) != 1:
        raise DataError(
            f"{table.path}: cannot tell which four columns are the box of --box_format. If the class is a "
            "number, name its column with --label_column; else add a header with xmin, ymin, xmax and ymax"
        )
    return BoxColumns(runs[0], None)


def is_face_table(table: Table) -> bool:
    """Returns whether the rows are AFLW's: an image, then x, y, width and height."""
    if table.has_titles:
        return [text[:1] for text in table.words[table.image + 1 :]] == list("xywh")
    sizes = [min(as_number(cell) or 0 for cell in cells[3:]) for cells in table.sample if len(cells) == 5]
    fits = (table.image, table.width) == (0, 5) and all(table.mostly(column, is_number) for column in range(1, 5))
    return fits and sum(size > 1 for size in sizes) > len(table.sample) / 2


def read_aflw(paths: Sequence[Path], options: ReadOptions) -> Source:
    return source_of_annotations("aflw", [_parse_faces(open_table(path, options), options) for path in paths], options)


def _parse_faces(table: Table, options: ReadOptions) -> Annotations:
    named = named_box_columns(table)
    stated_form = options.box_format or (named.form if named else None)

    def add_row(cells: list[str], image: AnnotatedPicture) -> None:
        if len(rest := cells[table.image + 1 :]) != 4:
            raise DataError(f"a line needs `path x y width height`, and this one has {len(rest)} fields after the path")
        image.boxes.append(Box(*sides_of(numbers(rest), stated_form or "xywh"), "face"))

    return replace(_parse(table, None, add_row, options), classes=["face"], corner_assumed=not stated_form)


def parse_box_table(table: Table, box: BoxColumns, options: ReadOptions) -> Annotations:
    corners, words, stated_form = box.columns, table.words, options.box_format or box.form
    if len(corners) == 1 and not stated_form:
        raise DataError(
            f"{table.path}: {table.titles(corners)} does not say what its four numbers are; pass "
            "--box_format=xywh (corner and size, as in COCO), xyxy (two corners) or cxcywh (centre and size)"
        )
    marks = (CROWD_WORDS, IGNORED_WORDS, TURN_WORDS)
    crowd, ignored, turns = ([at for at, text in enumerate(words) if text in titles] for titles in marks)
    label = None if options.label_column == "none" else label_column(table, options, corners + crowd + ignored + turns)
    label = None if label in turns and not options.label_column else label
    size_columns = [at for side in ("height", "width") if side in words and (at := words.index(side)) not in corners]

    def add_row(cells: list[str], image: AnnotatedPicture) -> None:
        texts = [cells[column] for column in corners]
        texts = re.findall(r"[^\s,;|()\[\]]+", texts[0]) if len(texts) == 1 else texts
        if all(text in NO_LABEL for text in texts):
            return  # An image with nothing in it.
        if len(texts) != 4:
            raise DataError(f"a box needs four numbers, and this one has {len(texts)}")
        left, top, right, bottom = sides_of(numbers(texts), stated_form or "xywh")
        if label is not None and cells[label] in NO_LABEL:
            raise DataError("the box has no label")
        flags = (any(is_set(cells[column]) for column in columns) for columns in (ignored, crowd))
        image.boxes.append(Box(left, top, right, bottom, "object" if label is None else cells[label], *flags))
        size = [round(as_number(cells[column]) or 0) for column in size_columns]
        # Some tables give the box's height and width here, not the image's.
        if len(size) == 2 and size[0] > bottom - top + 1 and size[1] > right - left + 1:
            image.stated_size = (size[0], size[1])

    annotations = _parse(table, label, add_row, options)
    boxes = [box for image in annotations.pictures for box in image.boxes]
    annotations.fractions = all(max(box.right, box.bottom) < 1.5 for box in boxes)
    annotations.corner_assumed = not stated_form
    for at in turns:
        if at != label and any(map(as_number, table.cells(at))):
            add_turn_refusal(annotations, table.path, table.header[at])
    if label is not None and table.header and not options.label_column and options.split == "train":
        _check_label_column(annotations, table.header[label])
    return annotations


def _check_label_column(annotations: Annotations, title: str) -> None:
    """Adds a refusal if the column, taken only for being left over, describes the images and not their boxes."""
    labels = [{box.label for box in image.boxes} for image in annotations.pictures]
    of_images = max(map(len, labels), default=0) == 1 < len(set().union(*labels))
    several = any(len(image.boxes) > 1 for image in annotations.pictures)
    is_suspect = (of_images and several) or _REMARK_TITLE.search(word(title))
    if labels and is_suspect and not _CLASS_TITLE.search(word(title)):
        what = (
            f"the column {title!r} would give the classes, but seems to describe the images or their labelling. Pass "
            f"--label_column={shlex.quote(title)} if it holds the classes, or --label_column=none for one class"
        )
        annotations.add_refusal("classes", annotations.pictures[0].where, what)


def _parse(table: Table, label: int | None, add_row: AddRow, options: ReadOptions) -> Annotations:
    """Gathers the rows by image. `add_row` gives an image a row's box, or raises `DataError`."""
    annotations = Annotations(table.folders)
    images: dict[str, AnnotatedPicture] = {}
    of_boxes: set[str] = set()  # Such as a `person_id` for each box.
    for line, cells in checked_rows(table, [label], annotations, options):
        name, where = cells[table.image], place(table.path, line)
        try:
            if not name:
                raise DataError("no image is named")
            image = images.get(name) or AnnotatedPicture(name, where)
            groups = {title: cell[line] for title, cell in annotations.groups.items() if cell[line] not in NO_LABEL}
            for title, group in groups.items():
                if label_key(earlier := image.groups.get(title, group)) != label_key(group):
                    if options.named_groups:
                        raise DataError(f"{name} is in the group {group!r} here, and in {earlier!r} on an earlier line")
                    of_boxes.add(title)
            add_row(cells, image)
            image.groups |= groups
            images[name] = image
        except DataError as error:
            annotations.reject(where, error)
    annotations.pictures = list(images.values())
    annotations.groups = {title: cells for title, cells in annotations.groups.items() if title not in of_boxes}
    return annotations
