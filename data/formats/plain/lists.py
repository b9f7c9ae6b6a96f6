"""Tables with an image and its label on each row: `path label` lists, and CSV, TSV and JSON lines files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...errors import DataError
from ...io.text import content_lines, place
from ...labels import some, whole_number
from ...source import Source
from ..cell_text import as_number, is_flag, is_number, is_set
from ..column_words import LABEL_WORDS, OTHER_WORDS, VALIDATION_FLAGS, word
from ..detection.annotations import source_of_annotations
from ..detection.box_tables import boxes_to_read, is_face_table, named_box_columns, parse_box_table
from ..listing.lookup import source_of_listings
from ..matrices.tables import read_label_columns
from ..options import ReadOptions
from ..parsed import Listing
from ..splits import ValPart
from ..tables.columns import group_column, label_column, no_label_columns
from ..tables.rows import checked_rows, open_table
from ..tables.table import SPACES, Table, cell_at

_ROBOFLOW = "_classes.csv"
_TOLERATED_SHARE = 0.1  # More rows with several classes than this are no slips.
# CUB-200 and NABirds have text files that are joined on an image's id.
_IMAGES, _LABELS, _SPLIT = "images.txt", "image_class_labels.txt", "train_test_split.txt"
_CUB_FILES = (_IMAGES, _LABELS, _SPLIT, "classes.txt", "bounding_boxes.txt")


def table_format(path: Path, options: ReadOptions) -> str:
    """Returns a table's format: `list`, `csv` or `aflw`."""
    if is_cub(path):
        return "list"
    table = open_table(path, options)
    if options.reads_matrix or options.reads_masks:  # Four numbers are then no box.
        return "list" if table.separator == SPACES else "csv"
    if options.label_column is None and set(LABEL_WORDS).isdisjoint(table.words) and is_face_table(table):
        return "aflw"
    return "list" if table.separator == SPACES and not boxes_to_read(table, options) else "csv"


def read_lists(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads a label for each image, whatever else the tables hold."""
    if options.reads_matrix and not is_cub(paths[0]):
        return read_label_columns("list", paths, options)
    listings = [_parse_cub(at, options) if is_cub(at) else _parse(open_table(at, options), options) for at in paths]
    return source_of_listings("list", listings, options)


def read_csv(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads labels, or boxes if the header names their columns."""
    if options.reads_matrix:
        return read_label_columns("csv", paths, options)
    tables = [open_table(path, options) for path in paths]
    boxes = [boxes_to_read(table, options) for table in tables]
    if not any(boxes):
        return source_of_listings("csv", [_parse(table, options) for table in tables], options)
    if None in boxes:
        raise DataError(f"{paths[boxes.index(None)]} has no boxes, while the files beside it do; narrow the pattern")
    parts = [parse_box_table(table, box, options) for table, box in zip(tables, boxes, strict=True) if box]
    return source_of_annotations("csv", parts, options)


def _parse(table: Table, options: ReadOptions) -> Listing:
    listing = Listing(table.path, table.folders)
    if flags := class_columns(table, options):
        return _with_one_hot(listing, table, flags, options)
    box = named_box_columns(table) if options.format != "list" and not options.pictures_only else None
    if (label := label_column(table, options, box.columns if box else ())) is None:
        for line, cells in checked_rows(table, (), listing, options):
            listing.add(cells[table.image], None, line)
        return listing
    if box:
        what = "its boxes are left out, and each image has its box's class. --task=detection reads the boxes"
        listing.warn(table.path, what)
    _add_labels(listing, table, label, options)
    _reject_stray_labels(listing)
    return listing


def _add_labels(listing: Listing, table: Table, label: int, options: ReadOptions) -> None:
    image, listing.label_title = table.image, cell_at(table.header, label)
    if table.header:
        titles = f"{cell_at(table.header, image)!r}, and labels {listing.label_title!r}"
        listing.notes.append(f"images are the column {titles}")
    spaced = table.separator == SPACES and label > image and (group_column(table, options) or 0) <= label
    # The label may be the rest of the line, as in `a.jpg golden retriever`.
    runs_on = label >= len(table.header) - 1 and not table.mostly(label, is_number)
    has_boxes = word(listing.label_title) == "predictionstring"
    longer: list[int] = []
    for line, cells in checked_rows(table, [label], listing, options):
        text = cells[label]
        if spaced and len(cells) > label + 1:
            if label == image + 1 and (runs_on or not (table.header or is_number(text))):
                text = " ".join(cells[label:]).strip()
            elif cells[label + 1] and not table.header:
                longer.append(line)
        names = _boxed_classes(text) if has_boxes else ()
        if len(names) > 1:
            listing.reject(listing.where(line), f"{cells[image]} has several classes: {some(names)}")
        else:
            listing.add(cells[image], names[0] if names else text, line)
    what = f"ignored the fields after the label on {len(longer):,} lines"
    if 0 < len(longer) < len(listing.names) and not (options.label_column or options.format):
        what += f". If they are more labels, pass --task=multilabel; if not, --label_column={label + 1}"
        listing.add_refusal("classes", listing.where(longer[0]), what)
    elif longer:
        listing.notes.append(what)


def _boxed_classes(cell: str) -> list[str]:
    """Returns the classes in Kaggle's `class left top right bottom class left ...`, or none for any other cell."""
    fields = cell.split()
    boxed = not len(fields) % 5 and all(is_number(field) for at, field in enumerate(fields) if at % 5)
    return list(dict.fromkeys(fields[::5])) if boxed else []


def _reject_stray_labels(listing: Listing) -> None:
    """Rejects a word that appears once among whole numbers. It is a slip, and would otherwise become a class."""
    counts = Counter(listing.labels)
    words = {label for label in counts if whole_number(label) is None}
    if not 0 < len(words) <= len(listing.labels) / 4 or any(counts[label] > 1 or as_number(label) for label in words):
        return
    entries = list(zip(listing.names, listing.labels, listing.lines, strict=True))
    del listing.names[:], listing.labels[:], listing.lines[:]
    for name, label, line in entries:
        if label in words:
            listing.reject(listing.where(line), f"the label {label!r} is not a whole number, as all the others are")
        else:
            listing.add(name, label, line)


def class_columns(table: Table, options: ReadOptions) -> list[int]:
    """Returns the columns that each hold a 1 for the rows of one class, if nothing else could be the label."""
    if options.label_column or options.pictures_only:
        return []
    taken = {table.image, *no_label_columns(table, options)}
    titles = {at: title for at, title in enumerate(table.words) if at not in taken}
    used = {at: cells for at in titles if (cells := list(filter(None, table.cells(at))))}
    named = (at for at in used if table.header[at] and titles[at] not in ("unnamed0", *VALIDATION_FLAGS))
    flags = [at for at in named if sum(map(is_flag, used[at])) > 0.75 * len(used[at])]
    others = [at for at in used.keys() - flags if titles[at] not in OTHER_WORDS]
    if table.path.name != _ROBOFLOW and (worded := {at for at, title in titles.items() if title in LABEL_WORDS}):
        # A class may be called `target`, but then every row has exactly one.
        one_each = all(sum(is_set(cell_at(row, at)) for at in flags) == 1 for row in table.sample)
        flags = flags if len(flags) > 2 and worded <= set(flags) and one_each else []
    return flags if len(flags) > 1 and not others else []


def _with_one_hot(listing: Listing, table: Table, columns: list[int], options: ReadOptions) -> Listing:
    listing.notes.append(f"the classes are the columns {table.titles(columns)}")
    count = several = 0
    for line, cells in checked_rows(table, columns, listing, options):
        names = [table.header[at] for at in columns if is_set(cells[at])]
        count, several = count + 1, several + (len(names) > 1)
        if odd := [cells[at] for at in columns if cells[at] and not is_flag(cells[at])]:
            listing.reject(listing.where(line), f"{odd[0]!r} is neither 0 nor 1")
        elif len(names) > 1:
            listing.reject(listing.where(line), f"{cells[table.image]} has several classes: {some(names)}")
        else:
            is_blank = not names or (names == ["Unlabeled"] and table.path.name == _ROBOFLOW)
            listing.add(cells[table.image], "" if is_blank else names[0], line)
    if several > _TOLERATED_SHARE * count:
        raise DataError(
            f"{table.path}: {several:,} of its {count:,} rows mark several classes. For such multi-label data, pass "
            f"--task=multilabel. --label_column={columns[0] + 1} learns just one column, "
            f"{table.header[columns[0]]!r}, as yes or no"
        )
    return listing


def is_cub(path: Path) -> bool:
    """Returns whether this is the folder of a data set in CUB's layout, or one of its files."""
    folder = path.parent if path.name in _CUB_FILES and not path.is_dir() else path
    return (folder / _IMAGES).is_file() and (folder / _LABELS).is_file()


def _parse_cub(path: Path, options: ReadOptions) -> Listing:
    folder = path if path.is_dir() else path.parent
    if path != folder and path.name != _IMAGES:
        raise DataError(f"{path}: this file holds ids, not images; name {_IMAGES} beside it, which is joined to it")
    listing = Listing(folder / _IMAGES, [folder / "images", folder], notes=[f"labels are from {_LABELS}"])
    labels = _by_id(folder / _LABELS)
    in_training = _by_id(folder / _SPLIT) if (folder / _SPLIT).is_file() else None
    wanted = "1" if options.split == "train" else "0"
    if in_training is not None:
        listing.notes.append(f"took the images that {_SPLIT} marks with {wanted}")
        if wanted == "1" and "0" in in_training.values():
            listing.val_part = ValPart(f"the images that {_SPLIT} marks with 0", is_test=True)
    for line, key, name in _pairs(listing.origin):
        mark = wanted if in_training is None else in_training.get(key)
        if mark not in ("0", "1"):
            listing.reject(listing.where(line), f"{_SPLIT} does not mark the id {key} with 0 or 1")
        elif mark == wanted:
            listing.add(name, None if options.pictures_only else labels.get(key, ""), line)
    return listing


def _pairs(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yields each line's number, its id, and the rest of it."""
    for line, text in content_lines(path):
        key, *rest = text.split(None, 1)
        yield line, key, "".join(rest)


def _by_id(path: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    for line, key, value in _pairs(path):
        if values.setdefault(key, value) != value:
            raise DataError(f"{place(path, line)}: the id {key} already has another value")
    return values
