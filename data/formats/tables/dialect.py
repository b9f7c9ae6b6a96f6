"""Finds a text file's separator, its header, and the line where its data starts."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mode, multimode

from ...errors import DataError
from ...io.text import is_comment, read_lines
from ..cell_text import is_number
from ..column_words import COLUMN_WORDS, word
from .table import IMAGE_EXTENSION, NAME_AND_REST, SAMPLE_ROWS, SPACES, Table, names_picture, quoted_fields

_DELIMITERS = ("\t", ",", ";", "|")
_PROBED_ROWS = 8
_HAS_NAME = re.compile(rf"(?:(?<!\S)(?!\S*://)\S*|^[^:]*){IMAGE_EXTENSION}(?!\w)", re.IGNORECASE)

CellTest = Callable[[str], bool]


def read_table(path: Path, exists: CellTest, named_columns: Sequence[str] = ()) -> Table:
    """Returns the file's table. `exists` says whether a cell names a file; `named_columns` are the user's titles."""
    stated, lines = None, list(islice(((n, line) for n, line in read_lines(path) if line.strip()), SAMPLE_ROWS))
    while lines and (hint := re.fullmatch(r'"?sep=(.)"?\W*', lines[0][1], re.IGNORECASE)):  # Excel's.
        stated, lines = hint[1], lines[1:]
    texts = [line for _, line in lines if not is_comment(line) and line.strip(",;| \t")]
    if not texts:
        raise DataError(f"{path}: the file is empty")
    named = sum(_HAS_NAME.search(text[:1000]) is not None for text in texts)
    named = named if named >= len(texts) / 4 else 0
    spaced = _spaced_table(path, texts, exists, named > 0)
    table = Table(path, stated) if stated else _best_table(spaced, lines, exists, named, len(texts))
    known = COLUMN_WORDS | {word(name) for name in named_columns if not name.isdigit()}
    return _with_header(table, dict(lines), exists, lambda cell: word(cell) in known, named > 0)


def _spaced_table(path: Path, texts: list[str], exists: CellTest, named: bool) -> Table:
    """Returns the file as a table cut at spaces. `named` says that its lines have images' extensions."""
    if not named:
        ends_in_number = sum(is_number(text.split()[-1]) for text in texts) > len(texts) / 2
        probed = texts[-_PROBED_ROWS:]
        from_right = any(exists(text.strip().rsplit(None, 1)[0]) for text in probed)
        from_left = any(exists(text.split()[0]) for text in probed)
        return Table(path, SPACES, name_first=not from_right and (from_left or not ends_in_number))
    names = [match[1] for text in texts if (match := NAME_AND_REST.fullmatch(text.strip()))][-_PROBED_ROWS:]
    words = min((len(name.split()) for name in names), default=1)
    for leading in range(min(words, 4) if words > 1 else 0):
        if any(exists(name.split(None, leading)[-1]) for name in names):
            return Table(path, SPACES, leading)
    numbered = words > 1 and all(name.split()[0].isdigit() for name in names)
    return Table(path, SPACES, leading=int(numbered))


def _best_table(spaced: Table, lines: list[tuple[int, str]], exists: CellTest, named: int, count: int) -> Table:
    """Chooses the separator that sets most images' names apart; then the one whose names exist; then the evenest."""

    def score(table: Table) -> tuple[int, int, int]:
        rows = [cells for _, cells in table.split(iter(lines)) if len(cells) > 1 and any(cells)]
        if table.separator == SPACES:
            rows = [cells for cells in rows if not any(cell[:1] in _DELIMITERS for cell in cells[:3])]
        if named:
            rows = [cells for cells in rows if any(map(names_picture, cells))]
        even = max(Counter(map(len, rows)).values(), default=0)
        found = sum(exists(cell) for cells in rows for cell in cells if names_picture(cell))
        return (len(rows) if named else even), found, even

    present = [mark for mark in _DELIMITERS if any(mark in line for _, line in lines)]
    scores = [(score(table), table) for table in (Table(spaced.path, mark) for mark in present)]
    if named:  # Without names to go by, any text with two words in a line would pass for a list.
        scores.append((score(spaced), spaced))
    (rows, *_), best = max(scores, key=lambda scored: scored[0], default=((0, 0, 0), spaced))
    return best if rows >= (named or count) / 2 else spaced


def _used_width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _with_header(table: Table, lines: dict[int, str], exists: CellTest, known: CellTest, named: bool) -> Table:
    """Returns the table with its header and its sample. `known` says whether a cell is a column's usual title."""
    rows = [(number, cells) for number, cells in table.split(iter(lines.items())) if any(cells)]
    start = _first_data_row(table, [cells for _, cells in rows], exists, known, named)
    sample = [cells[: _used_width(cells)] for _, cells in rows[start:]]
    width = max(multimode(map(len, sample)), default=0)
    above = [quoted_fields(lines[line]) if table.separator == SPACES else cells for line, cells in rows[:start]]
    candidates = [cells for cells in reversed(above) if _is_header(cells, table, sample, width, known)]
    header = max(candidates, key=lambda cells: sum(map(known, cells)), default=[])
    table = replace(table, first_line=rows[start][0] if sample else rows[-1][0] + 1, title_lines=start - bool(header))
    if header and len(header) == width - 1 and _are_row_names(sample):  # R's header has no cell for them.
        header = ["", *header]
    header = header[: _used_width(header)]
    return replace(table, header=header, sample=[row for row in sample if row != header], width=max(width, len(header)))


def _first_data_row(table: Table, rows: list[list[str]], exists: CellTest, known: CellTest, named: bool) -> int:
    """Returns the position of the first row that is neither a title nor the header."""

    def names_a_file(cells: list[str]) -> bool:
        return any(map(exists, filter(None, cells)))

    def is_headline(cells: list[str]) -> bool:
        words = sum(map(known, cells))
        return (words > 1 or (words == 1 and not names_a_file(cells))) and not any(map(is_number, cells))

    def is_entry(cells: list[str], below: list[str]) -> bool:
        words, width = sum(map(known, cells)), _used_width(cells)
        if _is_numbering(cells):
            return False
        if words < min(2, width) and names_a_file(cells):  # A header stays one though a file is named `image.jpg`.
            return True
        if words or width != _used_width(below) or (table.separator == SPACES and " " in cells[0]):
            return False
        numeric = list(map(is_number, below[:width]))
        same_kinds = numeric == list(map(is_number, cells[:width]))
        return same_kinds and (any(numeric) or any(cell and cell in below for cell in cells))

    if named:
        start = next((at for at, cells in enumerate(rows) if any(map(names_picture, cells))), 0)
    elif headlines := [at for at, cells in enumerate(rows[:6]) if is_headline(cells)]:
        return max(headlines, key=lambda at: sum(map(known, rows[at]))) + 1
    else:
        least = min(mode(map(_used_width, rows)), 2)
        start = next(at for at, cells in enumerate(rows) if _used_width(cells) >= least)
        start = next((at for at, cells in enumerate(rows[:6]) if names_a_file(cells)), start)
    # A row above that is shaped like data is a faulty entry, to be reported; it is not a title.
    while start and is_entry(rows[start - 1], rows[start]):
        start -= 1
    return start


def _is_numbering(cells: list[str]) -> bool:
    """Returns whether the cells are pandas's header for columns that have no names."""
    titles = [cell for cell in cells if cell]
    return len(titles) > 1 and titles == [str(at) for at in range(len(titles))]


def _is_header(cells: list[str], table: Table, sample: list[list[str]], width: int, known: CellTest) -> bool:
    if table.separator == SPACES:
        longest = max(map(len, sample), default=len(cells))
        return min(width, 2) <= len(cells) <= longest and sum(map(known, cells)) >= len(cells) / 2
    # A title is padded with empty cells; a header may end in some, over columns that have no name.
    size = len(cells) if any(map(known, cells)) and _used_width(cells) > 1 else _used_width(cells)
    return size >= width - _are_row_names(sample) and (size > 1 or width <= 1)


def _are_row_names(sample: list[list[str]]) -> bool:
    return all(cells[0].isdigit() for cells in sample) and len({cells[0] for cells in sample}) == len(sample)
