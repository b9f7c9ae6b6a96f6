"""Lists and tables whose labels are tags or numbers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from shlex import quote

from ...errors import DataError
from ...io.text import content_lines, place, unquote
from ...label_matrix import TAGS
from ...labels import some
from ...source import Source
from ..listing.column_words import LABEL_WORDS, OTHER_WORDS, VALIDATION_FLAGS, word
from ..listing.lookup import source_and_entries
from ..numbers import answer_in, as_number
from ..options import ReadOptions
from ..parsed import Listing
from ..tables import columns
from ..tables.box_columns import runs_of_numbers
from ..tables.dialect import SPACES, Table
from ..tables.json_lines import ListCell
from ..tables.layout import Layout, checked_rows, lay_out
from .cells import with_cells
from .parsed import Cell, Column
from .tags import TAG_WORDS, holds_flags, is_named_for_tags
from .values import holds_numbers

_NEVER_LABELS = {*OTHER_WORDS, *VALIDATION_FLAGS, "unlabeled"} - {"width", "height"}
_VALUE_WORDS = ("value", "values", "target", "targets", *LABEL_WORDS[:2])
_VERDICT_WORDS = ("confidence", "present", "presence", "value")
_LISTED_COLUMNS = 60
Pick = tuple[str, int | slice]  # A column's title, and its place in a row. A slice is the rest of the row.


def read_label_columns(format_name: str, paths: Sequence[Path], options: ReadOptions) -> Source:
    layouts = [lay_out(path, options) for path in paths]
    listings, parts = zip(*(_parse(layout, options) for layout in layouts), strict=True)
    titles = [column.title for column in parts[0]]
    parts = tuple(_in_order(part, titles, path, paths[0]) for path, part in zip(paths, parts, strict=True))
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


def _in_order(part: list[Column], titles: list[str], path: Path, first: Path) -> list[Column]:
    """Returns one table's columns in the order of the first table's."""
    if [column.title for column in part] == titles:
        return part
    by_word = {word(column.title): column for column in part}
    if len(by_word) < len(part) or sorted(by_word) != sorted(map(word, titles)):
        others = sorted(by_word.keys() ^ set(map(word, titles)))
        raise DataError(f"{path} has other columns of labels than {first.name} ({some(others)}); narrow the pattern")
    return [by_word[word(title)] for title in titles]


def _parse(layout: Layout, options: ReadOptions) -> tuple[Listing, list[Column]]:
    layout = replace(layout, table=_with_spaced_header(layout.table, layout.image))
    table, image = layout.table, layout.image
    picks = _pick(table, image, options)
    if picks and isinstance(picks[-1][1], slice):  # Its rows may be of any length.
        layout = replace(layout, table=replace(table, width=max(len(cells) for _, cells in table.rows())))
    listing, rows = Listing(table.path, layout.folders), []
    if titles := [title for title, _ in picks if title]:
        listing.notes.append(f"images are the column {table.header[image]!r}, and {options.wanted} {some(titles)}")
    for line, cells in checked_rows(layout, [at for _, at in picks if isinstance(at, int)], listing, options):
        listing.add(cells[image], None, line)
        rows += [cells] * bool(cells[image])
    if options.wanted == TAGS and (verdict := _verdict_column(table, picks)) is not None:
        listing.notes.append(f"a row whose {table.header[verdict]!r} is no says that the image lacks that tag")
        rows = [[""] * len(row) if row[verdict] and answer_in(row[verdict]) in (0, -1) else row for row in rows]
    return listing, [Column(title, [_cell(row[at], table, options) for row in rows]) for title, at in picks]


def _with_spaced_header(table: Table, image: int) -> Table:
    """Between spaces, a header of unknown words passes for a title. CelebA's has no word over the images."""
    if table.separator != SPACES or table.header or not table.title_lines or image:
        return table
    above = takewhile(lambda numbered: numbered[0] < table.first_line, content_lines(table.path))
    titles = [unquote(title) for _, line in list(above)[-1:] for title in line.split()]
    fits = len(titles) > 2 and {len(row) for row in table.sample} <= {len(titles), len(titles) + 1}
    are_numbers = all(as_number(cell) is not None for cell in table.sample[0][1:])
    if not (fits and are_numbers and all(as_number(title) is None for title in titles)):
        return table
    return replace(table, header=["", *titles][-table.width :], title_lines=table.title_lines - 1)


def _verdict_column(table: Table, picks: list[Pick]) -> int | None:
    """With a row for each tag of an image, as in Open Images, it may say that the tag is absent."""

    def holds_answers(at: int) -> bool:
        return holds_flags(Column(table.header[at], _sample(table, at)))

    title, column = picks[0] if len(picks) == 1 else ("", None)
    if not title or not isinstance(column, int) or holds_answers(column):
        return None
    worded = (at for at, title in enumerate(table.header) if word(title) in _VERDICT_WORDS)
    return next(filter(holds_answers, worded), None)


def _sample(table: Table, column: int) -> list[str]:
    return [row[column] if column < len(row) else "" for row in table.sample]


def _cell(found: str | list[str], table: Table, options: ReadOptions) -> Cell:
    if isinstance(found, ListCell):
        return found.items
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
        chosen = [table.columns_titled(name)[0] for name in options.known_labels]
    elif has_titles:
        taken = (image, group, columns.split_column(table, [image]))
        free = [at for at in range(table.width) if at not in taken and word(titles[at]) not in _NEVER_LABELS]
        subjects = columns.no_label_columns(table, options)
        chosen = _by_title(table, [at for at in free if at not in subjects] or free, options)
    else:
        return _without_titles(table, image, group, options)
    runs_on = table.separator == SPACES and options.wanted == TAGS and chosen == [len(table.header) - 1]
    return [(titles[at], slice(at, None) if runs_on and at > image else at) for at in chosen]


def _by_title(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    """The column that is named for the labels, else the only one that could hold them, else all flags."""
    cells = {at: _sample(table, at) for at in free}
    if options.wanted == TAGS:
        suited = [at for at in free if holds_flags(Column(table.header[at], cells[at]), among_others=True)]
        named = [at for wanted in TAG_WORDS for at in free if word(table.header[at]) == wanted]
        if len(free) < 2 or suited == free:
            return free
        # Among several columns of yes and no, one called `target` is just another tag.
        if named and not (named[0] in suited and len(suited) > 2):
            return named[:1]
        if not set(numbered := [at for at in free if is_named_for_tags(table.header[at])]) <= set(suited):
            return numbered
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
    names = [at for at in after if not holds_numbers(_sample(table, at))]
    if options.wanted == TAGS and names and runs_of_numbers(table, [image]):
        raise DataError(
            f"{table.path}: it has no header, and four of its columns look like a box. Name the column of the tags, "
            f"as in --label_column={names[0] + 1}"
        )
    return [("", slice(image + 1, None))]
