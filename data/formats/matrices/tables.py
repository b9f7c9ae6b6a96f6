"""Lists and tables whose labels are tags or numbers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from shlex import quote

from ...errors import DataError
from ...io.text import place
from ...label_matrix import TAGS
from ...labels import some
from ...source import Source
from ..lookup import source_and_entries
from ..options import ReadOptions
from ..parsed import Listing
from ..tables import columns
from ..tables.column_words import LABEL_WORDS, OTHER_WORDS, VALIDATION_FLAGS, word
from ..tables.dialect import SPACES, Table
from ..tables.layout import Layout, checked_rows, lay_out
from .cells import with_cells
from .parsed import Cell, Column
from .tags import TAG_WORDS, holds_flags
from .values import holds_numbers

_NEVER_LABELS = {*OTHER_WORDS, *VALIDATION_FLAGS, "unlabeled"} - {"width", "height"}
_VALUE_WORDS = ("value", "values", "target", "targets", *LABEL_WORDS[:2])
_LISTED_COLUMNS = 60
Pick = tuple[str, int | slice]  # A column's title, and its place in a row. A slice is the rest of the row.


def read_label_columns(format_name: str, paths: Sequence[Path], options: ReadOptions) -> Source:
    layouts = [lay_out(path, options) for path in paths]
    listings, parts = zip(*(_parse(layout, options) for layout in layouts), strict=True)
    titles = [column.title for column in parts[0]]
    for path, part in zip(paths, parts, strict=True):
        if [column.title for column in part] != titles:
            raise DataError(f"{path} has other columns of labels than {paths[0].name}; narrow the pattern")
    source, entries = source_and_entries(format_name, listings, options)
    if not titles:
        return source
    joined = [[cell for part in parts for cell in part[at].cells] for at in range(len(titles))]
    kept = [Column(title, [cells[entry] for entry in entries]) for title, cells in zip(titles, joined, strict=True)]
    lines = [(listing.origin, line) for listing in listings for line in listing.lines]
    semicolons = layouts[0].table.separator == ";"
    return with_cells(
        source, kept, str(paths[0]), options, lambda example: place(*lines[entries[example]]), commas_likely=semicolons
    )


def _parse(layout: Layout, options: ReadOptions) -> tuple[Listing, list[Column]]:
    table, image = layout.table, layout.image
    picks = _pick(table, image, options)
    if picks and isinstance(picks[-1][1], slice):  # Its rows may be of any length.
        layout = replace(layout, table=replace(table, width=max(len(cells) for _, cells in table.rows())))
    listing, rows = Listing(table.path, layout.folders), []
    if titles := [title for title, _ in picks if title]:
        listing.notes.append(f"images are the column {table.header[image]!r}, and {options.wanted} {some(titles)}")
    for line, cells in checked_rows(layout, None, listing, options):
        listing.add(cells[image], None, line)
        rows += [cells] * bool(cells[image])
    return listing, [Column(title, [_cell(row[at], table, options) for row in rows]) for title, at in picks]


def _cell(found: str | list[str], table: Table, options: ReadOptions) -> Cell:
    if isinstance(found, str):
        return found
    fields = tuple(filter(None, found))
    is_text = len(fields) < 2 or (table.separator == SPACES and options.wanted == TAGS)
    return " ".join(fields) if is_text else fields


def _pick(table: Table, image: int, options: ReadOptions) -> list[Pick]:
    group = columns.group_column(table, options)
    has_titles = not columns.is_numbered(table.header)
    titles = [*table.header[: table.width * has_titles], *[""] * table.width]
    if options.label_column is not None:
        names = [options.label_column] if options.label_column in table.header else options.label_columns
        chosen = list(dict.fromkeys(columns.given(table, name, "--label_column") for name in names))
        for column, flag in ((image, "the column of the images"), (group, "--group_column too")):
            if column in chosen:
                raise DataError(f"{table.path}: --label_column={options.label_column} names {flag}")
    elif options.known_labels and set(options.known_labels) <= set(table.header):
        chosen = [table.header.index(name) for name in options.known_labels]
    elif has_titles:
        taken = (image, group, columns.split_column(table, [image], options))
        free = [at for at in range(table.width) if at not in taken and word(titles[at]) not in _NEVER_LABELS]
        chosen = _by_title(table, free, options)
    else:
        return _without_titles(table, image, group, options)
    runs_on = table.separator == SPACES and options.wanted == TAGS and chosen == [len(table.header) - 1]
    return [(titles[at], slice(at, None) if runs_on and at > image else at) for at in chosen]


def _by_title(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    """The column that is named for the labels, else the only one that could hold them, else all flags."""
    cells = {at: [row[at] if at < len(row) else "" for row in table.sample] for at in free}
    if options.wanted == TAGS:
        suited = [at for at in free if holds_flags(Column(table.header[at], cells[at]), among_others=True)]
        named = [at for wanted in TAG_WORDS for at in free if word(table.header[at]) == wanted]
        if named or len(free) < 2 or suited == free:
            return named[:1] or free
    else:
        suited = [at for at in free if holds_numbers(cells[at])]
        named = [at for wanted in _VALUE_WORDS for at in suited if word(table.header[at]) == wanted]
        if named or len(free) < 2 or len(suited) == 1:
            return named[:1] or suited or free
    titles = [table.header[at] for at in suited if "," not in table.header[at]] or [table.header[free[0]]]
    raise DataError(
        f"{table.path}: any of {some([table.header[at] for at in free])} could hold the {options.wanted}. Name one or "
        f"several, as in --label_column={quote(','.join(titles[:_LISTED_COLUMNS]))}"
    )


def _without_titles(table: Table, image: int, group: int | None, options: ReadOptions) -> list[Pick]:
    """All that follows the image, unless a decimal comma could have cut a number in two."""
    after = [at for at in range(image + 1, max(map(len, table.sample))) if at != group]
    if not after or (group or 0) > image:
        before = [] if after else [columns.label_column(table, image, options)]
        return [("", at) for at in (*before, *after) if at is not None]
    if options.wanted != TAGS and table.separator == "," and len(after) > 1:
        raise DataError(
            f"{table.path}: no header names its {len(after)} columns of numbers. If each is a target, pass "
            f"--label_column={','.join(str(at + 1) for at in after)}; if the commas are decimal, quote the numbers"
        )
    return [("", slice(image + 1, None))]
