"""Finds a text file's separator, its header, and the line where its data starts."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ...errors import DataError
from ...io.text import is_comment, read_lines
from ..cell_text import is_number
from ..column_words import is_column_word, word
from .table import IMAGE_EXTENSION, NAME_AND_REST, SAMPLE_ROWS, SPACES, Row, Table, names_picture, quoted_fields

_DELIMITERS = ("\t", ",", ";", "|")
_PROBED_ROWS = 8
_HAS_NAME = re.compile(rf"(?:(?<!\S)(?!\S*://)\S*|^[^:]*){IMAGE_EXTENSION}(?!\w)", re.IGNORECASE)

CellTest = Callable[[str], bool]


def read_table(path: Path, exists: CellTest, named_columns: Sequence[str] = ()) -> Table:
    """Returns the file's table. `exists` says whether a cell names a file; `named_columns` are the user's titles."""
    stated = None
    lines: list[tuple[int, str]] = []
    for number, line in islice(((n, line) for n, line in read_lines(path) if line.strip()), SAMPLE_ROWS):
        if not lines and (match := re.fullmatch(r'"?sep=(.)"?\W*', line, re.IGNORECASE)):  # Excel's hint.
            stated = match[1]
        else:
            lines.append((number, line))
    texts = [line for _, line in lines if not is_comment(line) and line.strip(",;| \t")]
    if not texts:
        raise DataError(f"{path}: the file is empty")
    named = sum(_HAS_NAME.search(text[:1000]) is not None for text in texts)
    named = named if named >= len(texts) / 4 else 0
    spaced = _spaced_table(path, texts, exists, named > 0)
    table = Table(path, stated) if stated else _best_table(spaced, lines, exists, named, len(texts))
    rows = [(number, cells) for number, cells in table.split(iter(lines)) if any(cells)]
    return _with_header(table, rows, dict(lines), exists, named_columns, named > 0)


def _spaced_table(path: Path, texts: list[str], exists: CellTest, named: bool) -> Table:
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


def _with_header(
    table: Table, rows: list[Row], line_at: dict[int, str], exists: CellTest, named_columns: Sequence[str], named: bool
) -> Table:
    wanted = {word(name) for name in named_columns if not name.isdigit()}

    def known(cell: str) -> bool:
        return is_column_word(cell) or word(cell) in wanted

    start = _first_data_row(table, rows, exists, known, named)
    sample = [cells[: _used_width(cells)] for _, cells in rows[start:]]
    width = max(Counter(map(len, sample)).items(), key=lambda item: item[::-1])[0] if sample else 0
    above = [quoted_fields(line_at[line]) if table.separator == SPACES else cells for line, cells in rows[:start]]
    candidates = [cells for cells in reversed(above) if _is_header(cells, table, sample, width, known)]
    header = max(candidates, key=lambda cells: sum(map(known, cells)), default=[])
    title_lines = start - bool(header)
    if header and len(header) == width - 1 and _are_row_names(sample):  # R's header has no cell for them.
        header = ["", *header]
    header = header[: _used_width(header)]
    first_line = rows[start][0] if sample else rows[-1][0] + 1
    return replace(
        table,
        first_line=first_line,
        header=header,
        sample=[cells for cells in sample if cells != header],
        width=max(width, len(header)),
        title_lines=title_lines,
    )


def _first_data_row(table: Table, rows: list[Row], exists: CellTest, known: CellTest, named: bool) -> int:
    def is_headline(cells: list[str]) -> bool:
        words = sum(map(known, cells))
        return (words > 1 or (words == 1 and not _names_a_file(cells, exists))) and not any(map(is_number, cells))

    if named:
        start = next((at for at, (_, cells) in enumerate(rows) if any(map(names_picture, cells))), 0)
    else:
        width = Counter(_used_width(cells) for _, cells in rows).most_common(1)[0][0]
        start = next(at for at, (_, cells) in enumerate(rows) if _used_width(cells) >= min(width, 2))
        headlines = [at for at, (_, cells) in enumerate(rows[:6]) if is_headline(cells)]
        if headlines:
            return max(headlines, key=lambda at: sum(map(known, rows[at][1]))) + 1
        start = next((at for at, (_, cells) in enumerate(rows[:6]) if _names_a_file(cells, exists)), start)
    # A row above that is shaped like data is a faulty entry, to be reported; it is not a title.
    while start and _is_shaped_like(rows[start - 1][1], rows[start][1], table, exists, known):
        start -= 1
    return start


def _names_a_file(cells: list[str], exists: CellTest) -> bool:
    return any(map(exists, filter(None, cells)))


def _is_shaped_like(cells: list[str], data: list[str], table: Table, exists: CellTest, known: CellTest) -> bool:
    # A header stays one though a file is named `image.jpg`.
    if (
        sum(map(known, cells)) < min(2, _used_width(cells))
        and not _is_numbering(cells)
        and _names_a_file(cells, exists)
    ):
        return True
    if _used_width(cells) != _used_width(data) or _is_numbering(cells) or any(map(known, cells)):
        return False
    if table.separator == SPACES and " " in cells[0]:
        return False
    numeric = list(map(is_number, data[: _used_width(data)]))
    same_kinds = numeric == list(map(is_number, cells[: len(numeric)]))
    return same_kinds and (any(numeric) or any(cell and cell in data for cell in cells))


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
