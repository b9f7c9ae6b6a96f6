"""From cells to tags: several in a cell, or a column of yes and no for each."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from ...errors import DataError
from ...labels import some, tidy_label
from ..lookup import number_labels
from ..numbers import as_number
from ..options import ReadOptions
from ..parsed import NO_LABEL
from ..tables.column_words import LABEL_WORDS, word
from .parsed import Cell, Column, Matrix, is_bracketed

TAG_WORDS = ("tags", "tag", "labels", "classes", "categories", "genres", "genre", "keywords", *LABEL_WORDS)
SEPARATORS = ("|", ";", ",")  # Earlier ones win, since a name holds a comma more often than a bar.
MOST_CELLS = 2**30  # Of the matrix, which takes a byte for each.
_ANSWERS = {"true": 1, "yes": 1, "y": 1, "x": 1, "false": 0, "no": 0, "n": 0, "": 0}
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")


def read_tags(columns: Sequence[Column], where: str, options: ReadOptions, *, spaced: bool) -> Matrix:
    """`spaced` says whether spaces separate tags in a column that has no other separator."""
    found = Matrix((), np.zeros(0), ordered=False)
    flags = [column for column in columns if holds_flags(column, among_others=len(columns) > 1)]
    lists = [_lists(column, found, options, spaced) for column in columns if column not in flags]
    if not flags and len(lists) == 1 and _is_multi_hot(lists[0]):
        flags, lists = [Column(str(at), cells) for at, cells in enumerate(zip(*lists[0], strict=True))], []
    count, stated = len(columns[0].cells), [column.title for column in flags]
    listed = [tag for column in lists for tags in column for tag in tags]
    if fraction := next((tag for tag in dict.fromkeys(listed) if (as_number(tag) or 0) % 1), None):
        raise DataError(f"{where}: {fraction!r} is a measurement, not a tag. --task=regression estimates numbers")
    names, positions = number_labels(stated + listed)
    if count * len(names) > MOST_CELLS:
        raise DataError(
            f"{where}: {count:,} examples × {len(names):,} tags are over the limit of {MOST_CELLS:,}. Remove the "
            "rarest tags, or name another column with --label_column"
        )
    found.names, found.rows, found.ordered = names, np.zeros((count, len(names)), bool), not lists
    for position, marked in zip(positions, _marks(flags, found), strict=False):
        found.rows[:, position] |= marked
    examples = [example for column in lists for example, tags in enumerate(column) for _ in tags]
    found.rows[np.array(examples, np.int64), positions[len(stated) :]] = True
    if options.tag_separator is None and (joined := _joined(names)):
        found.doubts.append(
            f"{some(joined, 3)} each count as one tag. If they are several, use one separator throughout"
        )
    return found


def holds_flags(column: Column, *, among_others: bool = False) -> bool:
    """Whether the column's title is a tag, and its cells say which examples have it. A few may be slips."""
    if not column.title or word(column.title).rstrip("0123456789") in TAG_WORDS * (not among_others):
        return False
    filled = {cell: count for cell, count in Counter(column.cells).items() if cell not in NO_LABEL}
    return sum(count for cell, count in filled.items() if _answer(cell) is not None) >= 0.75 * sum(filled.values())


def _answer(cell: Cell) -> int | None:
    text = cell if isinstance(cell, str) else "|".join(cell)
    number = as_number(text)
    return int(number) if number is not None and number in (-1, 0, 1) else _ANSWERS.get(text.lower())


def _marks(flags: Sequence[Column], found: Matrix) -> list[np.ndarray]:
    """For each column, which examples have its tag. CelebA writes no as -1; beside 0, that means unknown."""
    answers = {cell: _answer(cell) for column in flags for cell in set(column.cells)}
    has_zeros = any(cell and answer == 0 for cell, answer in answers.items())
    bad = {cell for cell, answer in answers.items() if answer is None or (answer == -1 and has_zeros)}
    for title, cells in flags if bad else ():
        for example in (example for example, cell in enumerate(cells) if cell in bad):
            found.faults.setdefault(example, f"{cells[example]!r}, under {title!r}, is neither 0 nor 1")
    if has_zeros and (gappy := [title for title, cells in flags if "" in cells]):
        found.doubts.append(f"empty cells under {some(gappy)} count as no. If they mean unknown, remove their rows")
    return [np.array([answers[cell] == 1 for cell in column.cells], bool) for column in flags]


def _lists(column: Column, found: Matrix, options: ReadOptions, spaced: bool) -> list[tuple[str, ...]]:
    """Each example's tags in one column."""
    opened = {cell: _opened(cell) for cell in dict.fromkeys(column.cells)}
    texts = [text for text in opened.values() if isinstance(text, str) and text not in options.known_labels]
    separator = options.tag_separator
    if separator is None:
        marks = (*SEPARATORS, " ") if spaced else SEPARATORS
        separator = next((mark for mark in marks if any(mark in text for text in texts)), "")
        if separator == " ":
            found.notes.append("spaces separate the tags; --task_option=separator=none takes each cell as one tag")
    tags_of = {cell: _split(content, separator, options.known_labels) for cell, content in opened.items()}
    for example, cell in enumerate(column.cells):
        if cell and cell in NO_LABEL:
            found.faults.setdefault(example, f"{cell!r} marks a missing value; leave the cell empty for no tags")
    return [() if cell in NO_LABEL else tags_of[cell] for cell in column.cells]


def _opened(cell: Cell) -> Cell:
    """The names in `['a', 'b']`, or the text inside other brackets."""
    if not isinstance(cell, str):
        return cell
    if (is_bracketed(cell) or cell[:2] in ("('", '("')) and (quoted := _QUOTED.findall(cell)):
        return tuple(single or double for single, double in quoted)
    return tidy_label(cell[1:-1] if is_bracketed(cell) else cell)


def _split(content: Cell, separator: str, known: Collection[str]) -> tuple[str, ...]:
    if isinstance(content, str):
        content = tuple(content.split(separator)) if separator and content not in known else (content,)
    return tuple(filter(None, map(str.strip, content)))


def _is_multi_hot(lists: Sequence[tuple[str, ...]]) -> bool:
    lengths = set(map(len, lists))
    return len(lengths) == 1 and min(lengths) > 1 and all(as_number(tag) in (-1, 0, 1) for tag in set(chain(*lists)))


def _joined(names: Sequence[str]) -> list[str]:
    """The tags that are made of other tags."""
    every = set(names)
    parts = {name: re.split(r"\s*[|;,]\s*", name) for name in names}
    return [name for name in names if len(parts[name]) > 1 and every.issuperset(parts[name])]
