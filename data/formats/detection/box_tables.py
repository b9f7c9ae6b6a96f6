"""Tables with a box on each row: AFLW's five columns, and CSV files that name the box's columns."""

import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from ...errors import DataError, Problem, doubt
from ...io.text import place
from ...labels import label_key, some
from ..listing.column_words import CROWD_WORDS, IGNORED_WORDS, word
from ..numbers import as_number, is_set, numbers
from ..options import ReadOptions
from ..parsed import NO_LABEL, AnnotatedPicture, Annotations, Box, sides_of
from ..tables import columns
from ..tables.box_columns import BoxColumns, named_box_columns, runs_of_numbers
from ..tables.layout import Layout, checked_rows, lay_out
from .marks import TURN_WORDS, turn_doubt

_CLASS_TITLE = re.compile("label|class|categor|name$|type|kind|object|tag|target|species|breed|^v?\\d*$")
_REMARK_TITLE = re.compile("source|annotator|author|date|time|conf|score|area|occlu|trunc|comment|licen")
AddRow = Callable[[list[str], AnnotatedPicture], None]


def parse_aflw(paths: Sequence[Path], options: ReadOptions) -> list[Annotations]:
    return [_parse_faces(lay_out(path, options), options) for path in paths]


def boxes_to_read(layout: Layout, options: ReadOptions) -> BoxColumns | None:
    """The box's columns, unless it only locates the one labelled object of each image, as GTSRB's does."""
    table = layout.table
    if corners := columns.corner_columns(table):
        return BoxColumns(corners, "xyxy")
    if options.pictures_only:
        return None
    if not (found := named_box_columns(table)):
        return _unnamed_box(layout, options) if options.box_format else None
    if options.box_format or options.wanted == "boxes" or found.form == "cxcywh":
        return found
    if options.label_column == "none":
        return found
    if (label := columns.label_column(table, layout.image, options, found.columns)) is None:
        return None if options.wanted == "images" else found
    rows = [(cells[layout.image], cells[label]) for _, cells in table.rows() if len(cells) > max(layout.image, label)]
    one_class_each = len(dict(rows)) == len(rows) and len({name for _, name in rows}) > 1
    return None if one_class_each else found


def _unnamed_box(layout: Layout, options: ReadOptions) -> BoxColumns:
    label = (
        columns.label_column(layout.table, layout.image, options)
        if options.label_column not in (None, "none")
        else None
    )
    taken = (layout.image, label, *columns.no_label_columns(layout.table, options))
    runs = runs_of_numbers(layout.table, [column for column in taken if column is not None])
    if len(runs) != 1:
        raise DataError(
            f"{layout.table.path}: cannot tell which four columns are the box of --box_format. If the class is a "
            "number, name its column with --label_column; else add a header with xmin, ymin, xmax and ymax"
        )
    return BoxColumns(runs[0], None)


def parse_corners(layout: Layout, corners: list[int], options: ReadOptions, form: str | None = "xyxy") -> Annotations:
    table, stated_form = layout.table, options.box_format or form
    if len(corners) == 1 and not stated_form:
        raise DataError(
            f"{table.path}: {some([table.header[corners[0]]])} does not say what its four numbers are; pass "
            "--box_format=xywh (corner and size, as in COCO), xyxy (two corners) or cxcywh (centre and size)"
        )
    words = [word(cell) for cell in table.header]
    crowd, ignored = ([at for at, text in enumerate(words) if text in flags] for flags in (CROWD_WORDS, IGNORED_WORDS))
    turns = [at for at, text in enumerate(words) if text in TURN_WORDS]
    taken = corners + crowd + ignored + turns
    label = None if options.label_column == "none" else columns.label_column(table, layout.image, options, taken)
    label = None if label in turns and not options.label_column else label
    size_columns = [words.index(side) for side in ("height", "width") if side in words]
    size_columns = [column for column in size_columns if column not in corners]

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
        flags = (any(is_set(cells[column]) for column in marks) for marks in (ignored, crowd))
        image.boxes.append(Box(left, top, right, bottom, "object" if label is None else cells[label], *flags))
        size = [round(as_number(cells[column]) or 0) for column in size_columns]
        # Some tables give the box's height and width here, not the image's.
        if len(size) == 2 and size[0] > bottom - top + 1 and size[1] > right - left + 1:
            image.stated_size = (size[0], size[1])

    annotations = _parse(layout, label, add_row, options)
    boxes = [box for image in annotations.pictures for box in image.boxes]
    annotations.fractions = all(max(box.right, box.bottom) < 1.5 for box in boxes)
    annotations.corner_assumed = not stated_form
    turned = [at for at in turns if at != label and any(as_number("".join(row[at : at + 1])) for row in table.sample)]
    annotations.problems += [turn_doubt(str(table.path), table.header[at]) for at in turned]
    if label is not None and table.header and not options.label_column and options.split == "train":
        annotations.problems += _question_column(annotations, table.header[label])
    return annotations


def _question_column(annotations: Annotations, title: str) -> list[Problem]:
    """Returns a doubt if the column, taken only for being left over, describes the images and not their boxes."""
    labels = [{box.label for box in image.boxes} for image in annotations.pictures]
    of_images = max(map(len, labels), default=0) == 1 < len(set().union(*labels))
    several = any(len(image.boxes) > 1 for image in annotations.pictures)
    if _CLASS_TITLE.search(word(title)) or not ((of_images and several) or _REMARK_TITLE.search(word(title))):
        return []
    what = (
        f"the column {title!r} would give the classes, but seems to describe the images or their labelling. Pass "
        f"--label_column={shlex.quote(title)} if it holds the classes, or --label_column=none for one class"
    )
    return [doubt("classes", annotations.pictures[0].where, what)]


def _parse_faces(layout: Layout, options: ReadOptions) -> Annotations:
    named = named_box_columns(layout.table)
    stated_form = options.box_format or (named.form if named else None)

    def add_row(cells: list[str], image: AnnotatedPicture) -> None:
        if len(after := cells[layout.image + 1 :]) != 4:
            raise DataError(
                f"a line needs `path x y width height`, and this one has {len(after)} fields after the path"
            )
        image.boxes.append(Box(*sides_of(numbers(after), stated_form or "xywh"), "face"))

    annotations = _parse(layout, None, add_row, options)
    annotations.classes, annotations.corner_assumed = ["face"], not stated_form
    return annotations


def _parse(layout: Layout, label: int | None, add_row: AddRow, options: ReadOptions) -> Annotations:
    annotations = Annotations(layout.folders)
    images: dict[str, AnnotatedPicture] = {}
    of_boxes: set[str] = set()  # Such as a `person_id` for each box.
    for line, cells in checked_rows(layout, [label], annotations, options):
        name, where = cells[layout.image], place(layout.table.path, line)
        try:
            if not name:
                raise DataError("no image is named")
            image = images.get(name) or AnnotatedPicture(name, where)
            groups = {title: by_line[line] for title, by_line in annotations.groups.items()}
            groups = {title: group for title, group in groups.items() if group not in NO_LABEL}
            for title, group in groups.items():
                if label_key(earlier := image.groups.get(title, group)) != label_key(group):
                    if options.named_groups:
                        raise DataError(f"{name} is in the group {group!r} here, and in {earlier!r} on an earlier line")
                    of_boxes.add(title)
            add_row(cells, image)
            image.groups |= groups
            images[name] = image
        except DataError as error:
            annotations.problems.append(Problem(where, str(error)))
    annotations.pictures = list(images.values())
    annotations.groups = {title: cells for title, cells in annotations.groups.items() if title not in of_boxes}
    return annotations
