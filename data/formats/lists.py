"""Tables with a picture on each row: `path label` lists, and CSV and TSV files."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..errors import DataError
from ..labels import whole_number
from ..source import Source
from . import columns
from .box_tables import parse_corners
from .boxes import source_of_annotations
from .cub import cub_folder, parse_cub
from .layout import Layout, checked_rows, lay_out
from .lookup import source_of_listings
from .numbers import as_number
from .options import ReadOptions
from .parsed import Listing
from .table import SPACES


def table_format(path: Path, options: ReadOptions) -> str:
    if cub_folder(path):
        return "list"
    layout = lay_out(path, options)
    if options.label_column is None and columns.is_face_table(layout.table, layout.image):
        return "aflw"
    return "list" if layout.table.separator == SPACES and not columns.corner_columns(layout.table) else "csv"


def read_lists(paths: Sequence[Path], options: ReadOptions) -> Source:
    """A label for each picture, whatever else the table holds."""
    listings = [
        parse_cub(path, options) if cub_folder(path) else _parse_labels(lay_out(path, options), options)
        for path in paths
    ]
    return source_of_listings("list", listings, options)


def read_csv(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Labels, or boxes if the header has xmin, ymin, xmax and ymax."""
    layouts = [lay_out(path, options) for path in paths]
    corners = [columns.corner_columns(layout.table) for layout in layouts]
    if not any(corners):
        return source_of_listings("csv", [_parse_labels(layout, options) for layout in layouts], options)
    if None in corners:
        raise DataError(f"{paths[corners.index(None)]} has no boxes, while the files beside it do; narrow the pattern")
    parts = [parse_corners(layout, sides or [], options) for layout, sides in zip(layouts, corners, strict=True)]
    return source_of_annotations("csv", parts, options)


def _parse_labels(layout: Layout, options: ReadOptions) -> Listing:
    table, image = layout.table, layout.image
    listing = Listing(table.path, layout.folders)
    label = columns.label_column(table, image, options)
    rows = checked_rows(layout, label, listing, options)
    if label is None:
        for line, cells in rows:
            listing.add(cells[image], None, line)
        return listing

    if table.header:
        titles = [*table.header, *[""] * table.width]
        listing.notes.append(f"pictures are the column {titles[image]!r}, and labels {titles[label]!r}")
    runs_on, spaced = columns.label_runs_on(table, image, label), table.separator == SPACES and not table.header
    longer = 0
    for line, cells in rows:
        text = cells[label]
        if len(cells) > label + 1 and label > image:
            if runs_on or (spaced and label == image + 1 and as_number(text) is None):
                text = " ".join(cells[label:]).strip()
            else:
                longer += spaced and cells[label + 1] != ""
        listing.add(cells[image], text, line)
    if longer:
        listing.notes.append(f"ignored the fields after the label on {longer:,} lines")
    _reject_stray_labels(listing)
    return listing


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
