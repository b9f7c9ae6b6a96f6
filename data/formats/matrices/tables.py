"""Lists and tables whose labels are tags or numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from shlex import quote

from ...errors import DataError
from ...io.text import content_lines, place, unquote
from ...labels import some
from ...source import Source
from ..cell_text import answer_in, is_number
from ..column_words import LABEL_WORDS, OTHER_WORDS, VALIDATION_FLAGS, word
from ..listing.lookup import source_and_entries
from ..options import ReadOptions
from ..parsed import Cell, Column, Listing
from ..tables.columns import group_column, label_column, named_column, no_label_columns, split_column
from ..tables.rows import checked_rows, open_table
from ..tables.table import SPACES, ListCell, Table, cell_at
from .cells import with_cells
from .tags import TAG_WORDS, holds_flags, is_named_for_tags
from .values import holds_numbers

_NEVER_LABELS = {*OTHER_WORDS, *VALIDATION_FLAGS, "unlabeled"} - {"width", "height"}
_VALUE_WORDS = ("value", "values", "target", "targets", *LABEL_WORDS[:2])
_VERDICT_WORDS = ("confidence", "present", "presence", "value")
_LISTED_COLUMNS = 60
Pick = tuple[str, int | slice]  # A column's title, and its place in a row. A slice is the rest of the row.


def read_label_columns(format_name: str, paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads tables whose label columns become a matrix of tags or numbers."""
    tables = [open_table(path, options) for path in paths]
    listings, parts = zip(*(_parse(_with_spaced_header(table), options) for table in tables), strict=True)
    titles = [column.title for column in parts[0]]
    parts = tuple(_in_order(part, titles, path, paths[0]) for path, part in zip(paths, parts, strict=True))
    source, entries = source_and_entries(format_name, listings, options)
    if not titles:
        return source
    joined = [[cell for part in parts for cell in part[at].cells] for at in range(len(titles))]
    kept = [Column(title, [cells[entry] for entry in entries]) for title, cells in zip(titles, joined, strict=True)]
    lines = [(listing.origin, line) for listing in listings for line in listing.lines]
    where, semicolons = str(paths[0]), tables[0].separator == ";"
    return with_cells(source, kept, where, options, lambda at: place(*lines[entries[at]]), commas_likely=semicolons)


def _in_order(part: list[Column], titles: list[str], path: Path, first: Path) -> list[Column]:
    """Returns one table's columns in the order of the first table's."""
    if [column.title for column in part] == titles:
        return part
    by_word = {word(column.title): column for column in part}
    if len(by_word) < len(part) or sorted(by_word) != sorted(map(word, titles)):
        others = sorted(by_word.keys() ^ set(map(word, titles)))
        raise DataError(f"{path} has other columns of labels than {first.name} ({some(others)}); narrow the pattern")
    return [by_word[word(title)] for title in titles]


def _parse(table: Table, options: ReadOptions) -> tuple[Listing, list[Column]]:
    image, picks = table.image, _pick(table, options)
    if picks and isinstance(picks[-1][1], slice):  # Its rows may be of any length.
        table = replace(table, width=max(len(cells) for _, cells in table.rows()))
    listing, rows = Listing(table.path, table.folders), []
    if titles := [title for title, _ in picks if title]:
        listing.notes.append(f"images are the column {table.header[image]!r}, and {options.wanted} {some(titles)}")
    for line, cells in checked_rows(table, [at for _, at in picks if isinstance(at, int)], listing, options):
        listing.add(cells[image], None, line)
        if cells[image]:
            rows.append(cells)
    if options.wanted == "tags" and (verdict := _verdict_column(table, picks)) is not None:
        listing.notes.append(f"a row whose {table.header[verdict]!r} is no says that the image lacks that tag")
        rows = [[""] * len(row) if row[verdict] and answer_in(row[verdict]) in (0, -1) else row for row in rows]
    return listing, [Column(title, [_cell(row[at], table, options) for row in rows]) for title, at in picks]


def _with_spaced_header(table: Table) -> Table:
    """Takes a spaced list's last title line as its header, if it fits. CelebA's has no word over the images."""
    if table.separator != SPACES or table.header or not table.title_lines or table.image:
        return table
    above = takewhile(lambda numbered: numbered[0] < table.first_line, content_lines(table.path))
    titles = [unquote(title) for _, line in list(above)[-1:] for title in line.split()]
    fits = len(titles) > 2 and {len(row) for row in table.sample} <= {len(titles), len(titles) + 1}
    if not (fits and all(map(is_number, table.sample[0][1:]))) or any(map(is_number, titles)):
        return table
    return replace(table, header=["", *titles][-table.width :], title_lines=table.title_lines - 1)


def _verdict_column(table: Table, picks: list[Pick]) -> int | None:
    """Returns the column that says whether the row's tag is present or absent, as in Open Images."""
    title, column = picks[0] if len(picks) == 1 else ("", None)
    if not title or not isinstance(column, int) or holds_flags(Column(title, table.cells(column))):
        return None
    worded = (at for at, title in enumerate(table.words) if title in _VERDICT_WORDS)
    return next((at for at in worded if holds_flags(Column(table.header[at], table.cells(at)))), None)


def _cell(found: str | list[str], table: Table, options: ReadOptions) -> Cell:
    if isinstance(found, str):
        return found.items if isinstance(found, ListCell) else found
    fields = tuple(filter(None, found))
    is_text = len(fields) < 2 or (table.separator == SPACES and options.wanted == "tags")
    return " ".join(fields) if is_text else fields


def _pick(table: Table, options: ReadOptions) -> list[Pick]:
    """Returns the columns of the tags or numbers: the user's, else training's, else those that could be."""
    image, group = table.image, group_column(table, options)
    titles = table.header if table.has_titles else []
    if options.label_column is not None:
        names = [options.label_column] if options.label_column in table.header else options.label_columns
        chosen = list(dict.fromkeys(named_column(table, name, "--label_column") for name in names))
        for column, flag in ((image, "the column of the images"), (group, "--group_column too")):
            if column in chosen:
                raise DataError(f"{table.path}: --label_column={options.label_column} names {flag}")
    elif options.known_labels and set(options.known_labels) <= set(table.header):
        chosen = [table.columns_titled(name)[0] for name in options.known_labels]
    elif titles:
        taken = (image, group, split_column(table, [image]))
        free = [at for at in range(table.width) if at not in taken and cell_at(table.words, at) not in _NEVER_LABELS]
        subjects = no_label_columns(table, options)
        chosen = _by_title(table, [at for at in free if at not in subjects] or free, options)
    else:
        return _without_titles(table, image, group, options)
    runs_on = table.separator == SPACES and options.wanted == "tags" and chosen == [len(table.header) - 1]
    return [(cell_at(titles, at), slice(at, None) if runs_on and at > image else at) for at in chosen]


def _by_title(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    """Returns the column that is named for the labels, else the only one that could hold them, else all flags."""
    if options.wanted == "tags":
        suited = [at for at in free if holds_flags(Column(table.header[at], table.cells(at)), among_others=True)]
        named = [at for wanted in TAG_WORDS for at in free if table.words[at] == wanted]
        if len(free) < 2 or suited == free:
            return free
        # Among several columns of yes and no, one called `target` is just another tag.
        if named and not (named[0] in suited and len(suited) > 2):
            return named[:1]
        if not set(numbered := [at for at in free if is_named_for_tags(table.header[at])]) <= set(suited):
            return numbered
    else:
        suited = [at for at in free if holds_numbers(table.cells(at))]
        named = [at for wanted in _VALUE_WORDS for at in suited if table.words[at] == wanted]
        if named or len(free) < 2 or len(suited) == 1:
            return named[:1] or suited or free
    titles = [table.header[at] for at in suited if "," not in table.header[at]] or [table.header[free[0]]]
    raise DataError(
        f"{table.path}: any of {table.titles(free)} could hold the {options.wanted}. Name one or "
        f"several, as in --label_column={quote(','.join(titles[:_LISTED_COLUMNS]))}"
    )


def _without_titles(table: Table, image: int, group: int | None, options: ReadOptions) -> list[Pick]:
    """Returns all that follows the image. Refuses what could be a box, or numbers cut at their decimal commas."""
    after = [at for at in range(image + 1, max(map(len, table.sample))) if at != group]
    if not after or (group or 0) > image:
        before = [] if after else [label_column(table, options)]
        return [("", at) for at in (*before, *after) if at is not None]
    if options.wanted != "tags" and table.separator == "," and len(after) > 1:
        raise DataError(
            f"{table.path}: no header names its {len(after)} columns of numbers. If each is a target, pass "
            f"--label_column={','.join(str(at + 1) for at in after)}; if the commas are decimal, quote the numbers"
        )
    names = [at for at in after if not holds_numbers(table.cells(at))]
    if options.wanted == "tags" and names and table.runs_of_numbers([image]):
        raise DataError(
            f"{table.path}: it has no header, and four of its columns look like a box. Name the column of the tags, "
            f"as in --label_column={names[0] + 1}"
        )
    return [("", slice(image + 1, None))]
