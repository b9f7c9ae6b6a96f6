"""A table: rows of cells, from a delimited file, from JSON lines or from a list of boxes."""

import csv
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

from boltons.iterutils import bucketize

from ...errors import DataError
from ...io.files import IMAGE_EXTENSIONS, has_image_extension
from ...io.text import content_lines, is_comment, place, read_lines, unquote
from ...labels import some
from ..cell_text import is_number
from ..column_words import CORNER_WORDS, word

SPACES = " "
SAMPLE_ROWS = 200
JSON_LINES = (".jsonl", ".ndjson")
IMAGE_EXTENSION = "(?:" + "|".join(map(re.escape, IMAGE_EXTENSIONS)) + ")"
NAME_AND_REST = re.compile(rf"(.*{IMAGE_EXTENSION})(?:\s+(.*))?", re.IGNORECASE)
_TOKEN = re.compile(r""""((?:[^"]|"")*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""")
_FIRST_BOX = re.compile(r"\s+(?=(?:-?[\d.]+,){3})")
_LISTED_BOX = re.compile(r"(?:-?[\d.]+,){4}[^\s,]+")

Row = tuple[int, list[str]]  # A line's number, and its cells.


@dataclass(frozen=True)
class Table:
    """A file of rows. Its columns are judged by `sample`, and `rows` reads it whole."""

    path: Path
    separator: str
    leading: int = 0  # Between spaces: the fields before the image's name, which may itself hold spaces.
    name_first: bool = False  # Between spaces: a name with no extension is one word, and its label may be several.
    first_line: int = 1
    header: list[str] = field(default_factory=list)
    sample: list[list[str]] = field(default_factory=list)  # The first rows of data.
    width: int = 0
    title_lines: int = 0
    own_rows: Callable[[], Iterator[Row]] | None = None  # For a file that is not cut at a separator.
    image: int = 0  # The column of the images. `open_table` finds it, and the next.
    folders: list[Path] = field(default_factory=list)  # Where the images' paths may start from.

    @cached_property
    def words(self) -> list[str]:
        """The header, with each title spelled as `word` spells it."""
        return list(map(word, self.header))

    @cached_property
    def columns_by_word(self) -> dict[str, list[int]]:
        return bucketize(range(len(self.header)), self.words)

    @property
    def has_titles(self) -> bool:
        """Whether it has a header, other than the numbers that pandas and R make up."""
        return not all(not cell or cell.lstrip("VX").isdigit() for cell in self.header)

    def columns_titled(self, name: str) -> list[int]:
        """Returns the columns with exactly this title, else those that only spell it otherwise."""
        alike = self.columns_by_word.get(word(name), [])
        return [column for column in alike if self.header[column] == name] or alike

    def titles(self, columns: Iterable[int]) -> str:
        """Names the columns for a message."""
        return some([self.header[at] if at < len(self.header) else f"column {at + 1}" for at in columns])

    def cells(self, column: int) -> list[str]:
        """Returns the column's cells in the sample."""
        return [cell_at(row, column) for row in self.sample]

    def mostly(self, column: int, test: Callable[[str], bool]) -> bool:
        """Returns whether over half of the column's cells in the sample pass the test."""
        return sum(map(test, self.cells(column))) > len(self.sample) / 2

    def runs_of_numbers(self, taken: Collection[int | None] = ()) -> list[list[int]]:
        """Returns each set of four neighbouring columns that hold only numbers, and are not `taken`."""
        filled = {at: list(filter(None, self.cells(at))) for at in range(self.width) if at not in taken}
        numeric = {at for at, cells in filled.items() if cells and all(map(is_number, cells))}
        runs = [list(range(first, first + 4)) for first in range(self.width - 3)]
        return [run for run in runs if numeric.issuperset(run)]

    def rows(self) -> Iterator[Row]:
        """Yields all the rows of data. Those of a delimited file lose the empty cells at their ends."""
        if self.own_rows:
            yield from self.own_rows()
            return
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
            usual = csv.field_size_limit(max(csv.field_size_limit(), len(line)))  # It was within our own limit.
            try:
                cells = next(csv.reader(texts, delimiter=self.separator, skipinitialspace=True))
            except csv.Error:
                raise DataError(f"{place(self.path, number)}: a quotation mark here is never closed") from None
            finally:
                csv.field_size_limit(usual)
            yield number, list(map(_bare, cells))

    def _split_at_spaces(self, line: str) -> list[str]:
        line = line.strip()
        words = line.split()
        if len(words) == 2 and words[1].isdigit() and line[0] not in "\"'":
            return words
        parts = line.split(None, self.leading)
        if not parts or parts[-1][0] in "\"'" or len(parts) <= self.leading:
            return quoted_fields(line)
        before, rest = [unquote(part) for part in parts[:-1]], parts[-1]
        if match := NAME_AND_REST.fullmatch(rest):
            after = match[2] or ""
            return [*before, match[1], *(quoted_fields(after) if after[:1] in ('"', "'") else after.split())]
        return quoted_fields(line) if self.name_first else [*before, *rest.rsplit(None, 1)]


def cell_at(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def names_picture(cell: str) -> bool:
    return has_image_extension(cell) and "://" not in cell


def _bare(cell: str) -> str:
    cell = cell.strip()
    return unquote(cell.removeprefix("=")) if cell[-1:] in ("'", '"') else cell  # Excel keeps leading zeros as ="007".


def quoted_fields(text: str) -> list[str]:
    """Cuts the text at the spaces that are outside quotation marks."""
    return [double.replace('""', '"') or single or bare for double, single, bare in _TOKEN.findall(text)]


def read_box_list(path: Path) -> Table | None:
    """Reads `image xmin,ymin,xmax,ymax,class ...` lines as a row for each box. Returns None for any other file."""

    def lines() -> Iterator[tuple[int, str, list[str]]]:
        for line, text in content_lines(path):
            name, *boxes = _FIRST_BOX.split(text, 1)
            yield line, unquote(name), "".join(boxes).split()

    def rows() -> Iterator[Row]:
        return ((line, [name, *box.split(",")]) for line, name, boxes in lines() for box in boxes or [""])

    boxes = [box for _, name, boxes in islice(lines(), SAMPLE_ROWS) for box in boxes if has_image_extension(name)]
    is_box_list = sum(_LISTED_BOX.fullmatch(box) is not None for box in boxes) > len(boxes) / 2
    return _of_rows(path, ["image", *CORNER_WORDS, "label"], rows) if is_box_list else None


def read_json_lines(path: Path) -> Table:
    """Reads a file such as Hugging Face's `metadata.jsonl`. The keys of its first objects are the header."""
    keys = list(dict.fromkeys(key for _, record in islice(_records(path), SAMPLE_ROWS) for key in record))
    return _of_rows(path, keys, lambda: ((at, [record.get(key, "") for key in keys]) for at, record in _records(path)))


def _of_rows(path: Path, header: list[str], rows: Callable[[], Iterator[Row]]) -> Table:
    sample = [cells for _, cells in islice(rows(), SAMPLE_ROWS)]
    return Table(path, ",", header=header, sample=sample, width=len(header), own_rows=rows)


class ListCell(str):
    """A list as a cell. Its text has bars between the items, which it also keeps apart."""

    items: tuple[str, ...]


def _records(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    for line, text in content_lines(path):
        try:
            if not isinstance(record := json.loads(text), dict):
                raise ValueError("it is another kind of value")
            rows = [{key: _cell(value) for key, value in row.items()} for row in _row_for_each_box(record)]
        except (ValueError, RecursionError, TypeError) as error:
            raise DataError(f"{place(path, line)}: not a JSON object that describes one image: {error}") from None
        yield from ((line, row) for row in rows)


def _row_for_each_box(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns a row for each entry of `objects`, which is a list, or has a list for each field. At least one."""
    objects = record.pop("objects", None) or []
    if isinstance(objects, dict):
        objects = [dict(zip(objects, values, strict=True)) for values in zip(*objects.values(), strict=True)]
    return [{**entry, **record} for entry in objects] or [record]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        cell = ListCell("|".join(items := tuple(map(_cell, value))))
        cell.items = items
        return cell
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else " ".join(str(value).split("\n")).strip()
