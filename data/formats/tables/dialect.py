"""Cuts a text file into rows of cells: finds its separator, its header, and where its data starts."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from ...errors import DataError
from ...io.files import IMAGE_EXTENSIONS, has_image_extension
from ...io.text import is_comment, place, read_lines, unquote
from ..listing.column_words import is_column_word, word
from ..numbers import as_number

SPACES = " "
_DELIMITERS = ("\t", ",", ";", "|")
_SAMPLE_LINES = 200
_PROBED_ROWS = 8
_EXTENSION = "(?:" + "|".join(map(re.escape, IMAGE_EXTENSIONS)) + ")"
_HAS_NAME = re.compile(rf"(?<!\S)(?!\S*://)\S*{_EXTENSION}(?!\w)|^[^:]*{_EXTENSION}(?!\w)", re.IGNORECASE)
_NAME_AND_REST = re.compile(rf"(.*{_EXTENSION})(?:\s+(.*))?", re.IGNORECASE)
_TOKEN = re.compile(r""""((?:[^"]|"")*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")

Row = tuple[int, list[str]]
Exists = Callable[[str], bool]


@dataclass(frozen=True)
class Table:
    """A text file of rows: its separator, its header, and the line where its data starts."""

    path: Path
    separator: str
    leading: int = 0  # Between spaces: the fields before the image's name, which may itself hold spaces.
    name_first: bool = False  # Between spaces: a name with no extension is one word, and its label may be several.
    first_line: int = 1
    header: list[str] = field(default_factory=list)
    sample: list[list[str]] = field(default_factory=list)  # The first rows of data.
    width: int = 0
    title_lines: int = 0

    @cached_property
    def columns_by_word(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, title in enumerate(self.header):
            columns.setdefault(word(title), []).append(column)
        return columns

    def columns_titled(self, name: str) -> list[int]:
        """Returns the columns with exactly this title, else those that only spell it otherwise."""
        alike = self.columns_by_word.get(word(name), [])
        return [column for column in alike if self.header[column] == name] or alike

    def rows(self) -> Iterator[Row]:
        """The rows of data, with their line numbers and without empty cells at their ends."""
        headers = (self.header, self.header[1:] if self.header[:1] == [""] else [])  # Joined files repeat theirs.
        for number, cells in self.split(islice(read_lines(self.path), self.first_line - 1, None)):
            while cells and not cells[-1]:
                cells.pop()
            if cells and cells not in headers:
                yield number, cells

    def split(self, lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
        if self.separator == SPACES:
            return ((number, self._split_at_spaces(line)) for number, line in lines if not is_comment(line))
        return self._split_at_delimiters(lines)

    def _split_at_delimiters(self, lines: Iterator[tuple[int, str]]) -> Iterator[Row]:
        for number, line in lines:
            if is_comment(line) and not line.startswith("#" + self.separator):
                continue
            if '"' not in line and "'" not in line:
                yield number, list(map(str.strip, line.split(self.separator)))
                continue
            # A quoted cell may run on, so the reader takes as many lines as it needs.
            texts = chain([line + "\n"], (later + "\n" for _, later in lines))
            try:
                cells = next(csv.reader(texts, delimiter=self.separator, skipinitialspace=True))
            except csv.Error:
                raise DataError(f"{place(self.path, number)}: a quotation mark here is never closed") from None
            yield number, list(map(_bare, cells))

    def _split_at_spaces(self, line: str) -> list[str]:
        line = line.strip()
        words = line.split()
        if len(words) == 2 and words[1].isdigit() and line[0] not in "\"'":
            return words
        parts = line.split(None, self.leading)
        if not parts or parts[-1][0] in "\"'" or len(parts) <= self.leading:
            return _tokens(line)
        before, rest = [unquote(part) for part in parts[:-1]], parts[-1]
        if match := _NAME_AND_REST.fullmatch(rest):
            after = match[2] or ""
            return [*before, match[1], *(_tokens(after) if after[:1] in ('"', "'") else after.split())]
        if self.name_first:
            return _tokens(line)
        return [*before, *rest.rsplit(None, 1)]


def read_table(path: Path, exists: Exists, named_columns: Sequence[str] = ()) -> Table:
    """`exists` says whether a cell names an image on disk; `named_columns` are header words that the user gave."""
    stated = None
    lines: list[tuple[int, str]] = []
    for number, line in islice(((n, line) for n, line in read_lines(path) if line.strip()), _SAMPLE_LINES):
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


def names_picture(cell: str) -> bool:
    return has_image_extension(cell) and "://" not in cell


def _bare(cell: str) -> str:
    cell = cell.strip()
    if cell[-1:] in ("'", '"'):
        return unquote(cell.removeprefix("="))  # Excel keeps leading zeros as ="007".
    return cell


def _tokens(text: str) -> list[str]:
    return [double.replace('""', '"') or single or bare for double, single, bare in _TOKEN.findall(text)]


def _spaced_table(path: Path, texts: list[str], exists: Exists, named: bool) -> Table:
    if not named:
        ends_in_number = sum(as_number(text.split()[-1]) is not None for text in texts) > len(texts) / 2
        probed = texts[-_PROBED_ROWS:]
        from_right = any(exists(text.strip().rsplit(None, 1)[0]) for text in probed)
        from_left = any(exists(text.split()[0]) for text in probed)
        return Table(path, SPACES, name_first=not from_right and (from_left or not ends_in_number))
    names = [match[1] for text in texts if (match := _NAME_AND_REST.fullmatch(text.strip()))][-_PROBED_ROWS:]
    words = min((len(name.split()) for name in names), default=1)
    for leading in range(min(words, 4) if words > 1 else 0):
        if any(exists(name.split(None, leading)[-1]) for name in names):
            return Table(path, SPACES, leading)
    numbered = words > 1 and all(name.split()[0].isdigit() for name in names)
    return Table(path, SPACES, leading=int(numbered))


def _best_table(spaced: Table, lines: list[tuple[int, str]], exists: Exists, named: int, count: int) -> Table:
    """The separator that sets most images' names apart; then the one whose names exist; then the evenest."""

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


def _filled(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell), default=0)


def _with_header(
    table: Table, rows: list[Row], line_at: dict[int, str], exists: Exists, named_columns: Sequence[str], named: bool
) -> Table:
    wanted = {word(name) for name in named_columns if not name.isdigit()}

    def known(cell: str) -> bool:
        return is_column_word(cell) or word(cell) in wanted

    def header_cells(row: Row) -> list[str]:
        return _tokens(line_at[row[0]]) if table.separator == SPACES else row[1]

    start = _first_data_row(table, rows, exists, known, named)
    sample = [cells[: _filled(cells)] for _, cells in rows[start:]]
    width = max(Counter(map(len, sample)).items(), key=lambda item: item[::-1])[0] if sample else 0
    above = [header_cells(row) for row in rows[:start]]
    candidates = [cells for cells in reversed(above) if _is_header(cells, table, sample, width, known)]
    header = max(candidates, key=lambda cells: sum(map(known, cells)), default=[])
    title_lines = start - bool(header)
    if header and len(header) == width - 1 and _are_row_names(sample):  # R's header has no cell for them.
        header = ["", *header]
    header = header[: _filled(header)]
    first_line = rows[start][0] if sample else rows[-1][0] + 1
    return replace(
        table,
        first_line=first_line,
        header=header,
        sample=[cells for cells in sample if cells != header],
        width=max(width, len(header)),
        title_lines=title_lines,
    )


def _first_data_row(table: Table, rows: list[Row], exists: Exists, known: Callable[[str], bool], named: bool) -> int:
    def is_headline(cells: list[str]) -> bool:
        words = sum(map(known, cells))
        return words > 1 or (words == 1 and not any(cell and exists(cell) for cell in cells))

    if named:
        start = next((at for at, (_, cells) in enumerate(rows) if any(map(names_picture, cells))), 0)
    else:
        width = Counter(_filled(cells) for _, cells in rows).most_common(1)[0][0]
        start = next(at for at, (_, cells) in enumerate(rows) if _filled(cells) >= min(width, 2))
        headlines = [at for at, (_, cells) in enumerate(rows[:6]) if is_headline(cells) and _is_all_text(cells)]
        best = max(headlines, key=lambda at: sum(map(known, rows[at][1])), default=None)
        if best is not None:
            return best + 1
        found = [at for at, (_, cells) in enumerate(rows[:6]) if any(cell and exists(cell) for cell in cells)]
        start = found[0] if found else start
    # A row above that is shaped like data is a faulty entry, to be reported; it is not a title.
    while start and _is_shaped_like(rows[start - 1][1], rows[start][1], table, exists, known):
        start -= 1
    return start


def _is_all_text(cells: list[str]) -> bool:
    return all(as_number(cell) is None for cell in cells)


def _is_shaped_like(
    cells: list[str], data: list[str], table: Table, exists: Exists, known: Callable[[str], bool]
) -> bool:
    # A header stays one though a file is named `image.jpg`.
    if (
        sum(map(known, cells)) < min(2, _filled(cells))
        and not _is_numbering(cells)
        and any(map(exists, filter(None, cells)))
    ):
        return True
    if _filled(cells) != _filled(data) or _is_numbering(cells) or any(map(known, cells)):
        return False
    if table.separator == SPACES and " " in cells[0]:
        return False
    numeric = [as_number(cell) is not None for cell in data[: _filled(data)]]
    same_kinds = numeric == [as_number(cell) is not None for cell in cells[: len(numeric)]]
    return same_kinds and (any(numeric) or any(cell and cell in data for cell in cells))


def _is_numbering(cells: list[str]) -> bool:
    """Pandas's header for columns that have no names."""
    filled = [cell for cell in cells if cell]
    return len(filled) > 1 and filled == [str(at) for at in range(len(filled))]


def _is_header(
    cells: list[str], table: Table, sample: list[list[str]], width: int, known: Callable[[str], bool]
) -> bool:
    if table.separator == SPACES:
        longest = max(map(len, sample), default=len(cells))
        return min(width, 2) <= len(cells) <= longest and sum(map(known, cells)) >= len(cells) / 2
    # A title is padded with empty cells; a header may end in some, over columns that have no name.
    size = len(cells) if any(map(known, cells)) and _filled(cells) > 1 else _filled(cells)
    return size >= width - _are_row_names(sample) and (size > 1 or width <= 1)


def _are_row_names(sample: list[list[str]]) -> bool:
    return all(cells[0].isdigit() for cells in sample) and len({cells[0] for cells in sample}) == len(sample)
