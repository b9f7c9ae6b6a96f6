"""Tables with an image on each row: `path label` lists, and CSV and TSV files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError, Problem, doubt
from ...labels import some, whole_number
from ...source import Source
from ..detection.annotations import source_of_annotations
from ..detection.box_tables import boxes_to_read, parse_corners
from ..listing.column_words import LABEL_WORDS, word
from ..listing.lookup import source_of_listings
from ..matrices.tables import read_label_columns
from ..numbers import as_number
from ..options import ReadOptions
from ..parsed import Listing
from ..tables import columns
from ..tables.box_columns import named_box_columns
from ..tables.cub import cub_folder, parse_cub
from ..tables.dialect import SPACES
from ..tables.layout import Layout, checked_rows, lay_out
from ..tables.one_hot import add_one_hot, class_columns


def table_format(path: Path, options: ReadOptions) -> str:
    if cub_folder(path):
        return "list"
    layout = lay_out(path, options)
    table = layout.table
    if options.reads_matrix:  # Four numbers are then no box.
        return "list" if table.separator == SPACES else "csv"
    has_class = any(word(title) in LABEL_WORDS for title in table.header)
    if options.label_column is None and not has_class and columns.is_face_table(table, layout.image):
        return "aflw"
    return "list" if table.separator == SPACES and not boxes_to_read(layout, options) else "csv"


def read_lists(paths: Sequence[Path], options: ReadOptions) -> Source:
    """A label for each image, whatever else the table holds."""
    if options.reads_matrix and not cub_folder(paths[0]):
        return read_label_columns("list", paths, options)
    listings = [
        parse_cub(path, options) if cub_folder(path) else _parse_labels(lay_out(path, options), options)
        for path in paths
    ]
    return source_of_listings("list", listings, options)


def read_csv(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Labels, or boxes if the header names their columns."""
    if options.reads_matrix:
        return read_label_columns("csv", paths, options)
    layouts = [lay_out(path, options) for path in paths]
    boxes = [boxes_to_read(layout, options) for layout in layouts]
    if not any(boxes):
        return source_of_listings("csv", [_parse_labels(layout, options) for layout in layouts], options)
    if None in boxes:
        raise DataError(f"{paths[boxes.index(None)]} has no boxes, while the files beside it do; narrow the pattern")
    parts = [parse_corners(at, box.columns, options, box.form) for at, box in zip(layouts, boxes, strict=True) if box]
    return source_of_annotations("csv", parts, options)


def _parse_labels(layout: Layout, options: ReadOptions) -> Listing:
    table, image = layout.table, layout.image
    listing = Listing(table.path, layout.folders)
    if flags := class_columns(table, image, options):
        add_one_hot(listing, table, checked_rows(layout, flags, listing, options), image, flags)
        return listing
    may_have_box = options.format != "list" and not options.pictures_only
    box = named_box_columns(table) if may_have_box else None
    label = columns.label_column(table, image, options, box.columns if box else ())
    if box and label is not None:
        what = "its boxes are left out, and each image has its box's class. --task=detection reads the boxes"
        listing.problems.append(Problem(str(table.path), what, fatal=False))
    rows = checked_rows(layout, [label], listing, options)
    if label is None:
        for line, cells in rows:
            listing.add(cells[image], None, line)
        return listing

    if table.header:
        titles = [*table.header, *[""] * table.width]
        listing.notes.append(f"images are the column {titles[image]!r}, and labels {titles[label]!r}")
        listing.label_title = titles[label]
    runs_on, spaced = columns.label_runs_on(table, image, label), table.separator == SPACES and not table.header
    longer: list[int] = []
    group_follows = (columns.group_column(table, options) or 0) > label
    for line, cells in rows:
        text = cells[label]
        if len(cells) > label + 1 and label > image and not group_follows:
            if runs_on or (spaced and label == image + 1 and as_number(text) is None):
                text = " ".join(cells[label:]).strip()
            elif spaced and cells[label + 1]:
                longer.append(line)
        if word(listing.label_title) == "predictionstring" and (names := _boxed_classes(text)):
            if len(names) > 1:
                listing.reject(line, f"{cells[image]} has several classes: {some(names)}")
                continue
            text = names[0]
        listing.add(cells[image], text, line)
    what = f"ignored the fields after the label on {len(longer):,} lines"
    if 0 < len(longer) < len(listing.names) and not (options.label_column or options.format):
        what += f". If they are more labels, pass --task=multilabel; if not, --label_column={label + 1}"
        listing.problems.append(doubt("classes", listing.where(longer[0]), what))
    elif longer:
        listing.notes.append(what)
    _reject_stray_labels(listing)
    return listing


def _boxed_classes(cell: str) -> list[str]:
    """The classes in Kaggle's `class left top right bottom class left ...`; none if the cell is anything else."""
    fields = cell.split()
    boxed = not len(fields) % 5 and all(as_number(field) is not None for at, field in enumerate(fields) if at % 5)
    return list(dict.fromkeys(fields[::5])) if boxed else []


def _reject_stray_labels(listing: Listing) -> None:
    """Among whole numbers, a word that appears once is a slip, and would otherwise become a class."""
    counts = Counter(listing.labels)
    words = {label for label in counts if whole_number(label) is None}
    if (
        not words
        or len(words) > len(listing.labels) / 4
        or any(counts[label] > 1 or as_number(label) for label in words)
    ):
        return
    entries = list(zip(listing.names, listing.labels, listing.lines, strict=True))
    del listing.names[:], listing.labels[:], listing.lines[:]
    for name, label, line in entries:
        if label in words:
            listing.reject(line, f"the label {label!r} is not a whole number, as all the others are")
        else:
            listing.add(name, label, line)
