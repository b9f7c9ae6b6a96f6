"""From cells to tags: several in a cell, or a column of yes and no for each."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from ...errors import DataError
from ...labels import some, tidy_label
from ..lookup import number_labels
from ..numbers import answer_in, as_number
from ..options import ReadOptions
from ..parsed import NO_LABEL
from ..tables.column_words import LABEL_WORDS, word
from .parsed import Cell, Column, Matrix, inside_brackets, quoted_items

TAG_WORDS = ("tags", "tag", "labels", "classes", "categories", "genres", "genre", "keywords", *LABEL_WORDS)
SEPARATORS = ("|", ";", ",")  # Earlier ones win, since a name holds a comma more often than a bar.
MOST_CELLS = 2**30  # Of the matrix, which takes a byte for each.
SOUND_SHARE = 0.75  # If so many of a column's cells are yes or no, the others are slips.


def read_tags(columns: Sequence[Column], where: str, options: ReadOptions, *, spaced: bool) -> Matrix:
    """`spaced` says whether spaces separate tags in a column that has no other separator."""
    found = Matrix((), np.zeros(0), ordered=False)
    flags = [column for column in columns if holds_flags(column, among_others=len(columns) > 1)]
    named = [column for column in columns if column not in flags]
    # Where names are spread over several columns, each cell holds one.
    lists = [_lists(column, found, options, spaced and len(named) == 1) for column in named]
    if not flags and len(lists) == 1 and (flags := _multi_hot(lists[0], found)):
        lists, found.notes, found.doubts = [], [], []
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
    if len(columns) > 1 and (odd := [column.title for column in named if _has_answers(column)]):
        found.doubts.append(
            f"the cells under {some(odd)} are not just yes and no, so they are taken as the names of tags. If each "
            "column is a tag, write 1 and 0"
        )
    if not lists and (absent := [name for name in options.known_labels if name not in names]):
        found.doubts.append(f"it has no column for the tags {some(absent)}, so no image counts as having them")
    return found


def holds_flags(column: Column, *, among_others: bool = False) -> bool:
    """Whether the column's title is a tag, and its cells say which examples have it. A few may be slips."""
    if not column.title or (is_named_for_tags(column.title) and not among_others):
        return False
    filled = {cell: count for cell, count in Counter(column.cells).items() if cell not in NO_LABEL}
    sound = sum(count for cell, count in filled.items() if answer_in(cell) is not None)
    return sound >= SOUND_SHARE * sum(filled.values())


def is_named_for_tags(title: str) -> bool:
    """As `Labels` and `tag_2` are."""
    return word(title).rstrip("0123456789") in TAG_WORDS


def _has_answers(column: Column) -> bool:
    return not is_named_for_tags(column.title) and any(answer_in(cell) == 1 for cell in set(column.cells))


def _marks(flags: Sequence[Column], found: Matrix) -> list[np.ndarray]:
    """For each column, which examples have its tag. CelebA writes no as -1; beside 0, that means unknown."""
    answers = {cell: answer_in(cell) for column in flags for cell in set(column.cells)}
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
        if separator == " " and _words_recombine([*texts, *options.known_labels]):
            found.notes.append("spaces separate the tags; --task_option=separator=none takes each cell as one tag")
        elif separator == " ":
            found.doubts.append(
                f"cells such as {next(text for text in texts if ' ' in text)[:60]!r} are cut into tags at their "
                "spaces. Pass --task_option=separator=none if each is one tag, or separator=space if not"
            )
    tags_of = {cell: _split(content, separator, options.known_labels) for cell, content in opened.items()}
    for example, cell in enumerate(column.cells):
        if cell and cell in NO_LABEL:
            found.faults.setdefault(example, f"{cell!r} marks a missing value; leave the cell empty for no tags")
    return [() if cell in NO_LABEL else tags_of[cell] for cell in column.cells]


def _words_recombine(texts: Sequence[str]) -> bool:
    """Whether the words are numbers, or one text is another with a word added, as `cat dog` is beside `dog`."""
    sets = {frozenset(text.split()) for text in texts if text}
    are_numbers = all(as_number(one) is not None for words in sets for one in words)
    return are_numbers or any(words - {one} in sets for words in sets for one in words)


def _opened(cell: Cell) -> Cell:
    """The names in `['a', 'b']`, or the text inside other brackets."""
    if not isinstance(cell, str):
        return cell
    if (inside := inside_brackets(cell)) is None:
        return tidy_label(cell)
    return quoted_items(inside) or tidy_label(inside)


def _split(content: Cell, separator: str, known: Collection[str]) -> tuple[str, ...]:
    if isinstance(content, str):
        content = tuple(content.split(separator)) if separator and content not in known else (content,)
    return tuple(filter(None, map(str.strip, content)))


def _multi_hot(lists: Sequence[tuple[str, ...]], found: Matrix) -> list[Column]:
    """A column for each place in the lists, if they hold a yes or no for each tag. Otherwise none."""
    counts = Counter(lists)
    sound = Counter(len(row) for row in lists if _are_answers(row))
    width = max(sound, key=sound.__getitem__, default=0)
    # The numbers of two tags, 0 and 1, look the same, but such a list names none twice.
    repeats = any(len(set(row)) < len(row) == width for row in counts)
    if width < 2 or sound[width] < (len(lists) / 2 if repeats else len(lists)):
        return []
    usual = next(row for row in counts if len(row) == width and _are_answers(row))
    for example, row in enumerate(lists):
        if len(row) != width:
            found.faults.setdefault(example, f"it has {len(row)} cell(s) of yes or no where most examples have {width}")
    rows = [row if len(row) == width else usual for row in lists]
    return [Column(str(at), cells) for at, cells in enumerate(zip(*rows, strict=True))]


def _are_answers(row: tuple[str, ...]) -> bool:
    """Single letters may as well be the names of tags."""
    return all(cell.lower() in ("true", "false") or as_number(cell) in (-1, 0, 1) for cell in set(row))


def _joined(names: Sequence[str]) -> list[str]:
    """The tags that are made of other tags."""
    every = set(names)

    def is_cut_by(marks: str, name: str) -> bool:
        return len(parts := re.split(marks, name)) > 1 and every.issuperset(parts)

    return [name for name in names if is_cut_by(r"\s*[|;,]\s*", name) or is_cut_by(r"[|;,\s]+", name)]
