"""From cells to tags: several in a cell, or a column of yes and no for each."""

import ast
import html
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
from boltons.iterutils import partition, unique

from ...errors import DataError
from ...io.files import has_image_extension
from ...labels import some, tidy_label
from ..cell_text import JSON_OBJECT, NO_LABEL, SEPARATORS, answer_in, as_number, inside_brackets, is_number
from ..checks.segmentation import segmentation_error
from ..column_words import LABEL_WORDS, word
from ..listing.lookup import number_labels
from ..options import ReadOptions
from ..parsed import Cell, Column, Matrix

TAG_WORDS = ("tags", "tag", "labels", "classes", "categories", "genres", "genre", "keywords", *LABEL_WORDS)
_ENTITY = re.compile(r"&(amp|quot|apos|lt|gt|#\d+);")  # Its semicolon separates nothing.
_MOST_CELLS = 2**30  # Of the matrix, which takes a byte for each.
_SOUND_SHARE = 0.75  # If so many of a column's cells are yes or no, the others are slips.
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|([^\s,][^,]*)""")


def read_tags(columns: Sequence[Column], where: str, options: ReadOptions, *, spaced: bool) -> Matrix:
    """Returns the columns' tags. `spaced` says whether spaces separate them where nothing else does."""
    found = Matrix((), np.zeros(0), ordered=False)
    flags, named = partition(columns, lambda column: holds_flags(column, among_others=len(columns) > 1))
    # Where names are spread over several columns, each cell holds one.
    lists = [_lists(column, found, options, spaced and len(named) == 1) for column in named]
    if not flags and len(lists) == 1 and (flags := _multi_hot(lists[0], found)):
        lists, found.notes, found.refusals = [], [], []
    count, stated = len(columns[0].cells), [column.title for column in flags]
    listed = [tag for column in lists for tags in column for tag in tags]
    if fraction := next((tag for tag in dict.fromkeys(listed) if (as_number(tag) or 0) % 1), None):
        raise DataError(f"{where}: {fraction!r} is a measurement, not a tag. --task=regression estimates numbers")
    names, positions = number_labels(stated + listed)
    if len(images := list(filter(has_image_extension, names))) > len(names) / 2:
        raise segmentation_error(where, f"its tags are images, such as {images[0]!r}")
    if count * len(names) > _MOST_CELLS:
        raise DataError(
            f"{where}: {count:,} examples × {len(names):,} tags are over the limit of {_MOST_CELLS:,}. Remove the "
            "rarest tags, or name another column with --label_column"
        )
    found.names, found.rows, found.ordered = names, np.zeros((count, len(names)), bool), not lists
    for position, marked in zip(positions, _marks(flags, found), strict=False):
        found.rows[:, position] |= marked
    examples = [example for column in lists for example, tags in enumerate(column) for _ in tags]
    found.rows[np.array(examples, np.int64), positions[len(stated) :]] = True
    if options.tag_separator is None and lists and (joined := _joined(names)):
        first = int(found.rows[:, names.index(joined[0])].argmax())
        what = f"{some(joined, 3)} each count as one tag. If they are several, use one separator throughout"
        found.refusals.append(("tags", first, f"{what}; if not, name it with --task_option=separator"))
    if len(columns) > 1 and (odd := [column.title for column in named if _has_answers(column)]):
        what = f"the cells under {some(odd)} are not just yes and no, so they are taken as the names of tags"
        found.refusals.append(("tags", None, f"{what}. If each column is a tag, write 1 and 0"))
    return found


def holds_flags(column: Column, *, among_others: bool = False) -> bool:
    """Returns whether the column's title is a tag, and its cells say which examples have it. A few may be slips."""
    if not column.title or (is_named_for_tags(column.title) and not among_others):
        return False
    stated = {cell: count for cell, count in Counter(column.cells).items() if cell not in NO_LABEL}
    sound = sum(count for cell, count in stated.items() if answer_in(cell) is not None)
    return sound >= _SOUND_SHARE * sum(stated.values())


def is_named_for_tags(title: str) -> bool:
    """Returns whether the title is one such as `Labels` or `tag_2`."""
    return word(title).rstrip("0123456789") in TAG_WORDS


def _has_answers(column: Column) -> bool:
    return not is_named_for_tags(column.title) and any(answer_in(cell) == 1 for cell in set(column.cells))


def _marks(flags: Sequence[Column], found: Matrix) -> list[np.ndarray]:
    """Returns which examples have each column's tag. CelebA writes no as -1; beside 0, that means unknown."""
    answers = {cell: answer_in(cell) for column in flags for cell in set(column.cells)}
    has_zeros = any(cell and answer == 0 for cell, answer in answers.items())
    bad = {cell for cell, answer in answers.items() if answer is None or (answer == -1 and has_zeros)}
    for title, cells in flags if bad else ():
        for example in (example for example, cell in enumerate(cells) if cell in bad):
            found.faults.setdefault(example, f"{cells[example]!r}, under {title!r}, is neither 0 nor 1")
    if has_zeros and (gappy := [column for column in flags if "" in column.cells]):
        what = f"empty cells under {some([column.title for column in gappy])} count as no"
        what += ". If they mean unknown, remove their rows; if no, write 0"
        found.refusals.append(("incomplete", gappy[0].cells.index(""), what))
    return [np.array([answers[cell] == 1 for cell in column.cells], bool) for column in flags]


def _lists(column: Column, found: Matrix, options: ReadOptions, spaced: bool) -> list[tuple[str, ...]]:
    """Returns each example's tags in one column."""
    known = set(options.known_labels)
    opened = {cell: _opened(cell) for cell in dict.fromkeys(column.cells)}
    texts = [text for text in opened.values() if isinstance(text, str) and text not in known]
    separator = options.tag_separator
    if separator is None:
        has_lists = any(isinstance(content, tuple) for content in opened.values())  # Then a bare name is one tag.
        separator = _separator(texts) or (" " if spaced and not has_lists else "")
        cut = next((cell for cell, text in opened.items() if " " in text and text not in known), None)
        if separator == " " and cut and _words_recombine([*texts, *known]):
            found.notes.append("spaces separate the tags; --task_option=separator=none takes each cell as one tag")
        elif separator == " " and cut:
            what = f"cells such as {cut[:60]!r} are cut into tags at their spaces"
            what += ". Pass --task_option=separator=none if each is one tag, or separator=space if not"
            found.refusals.append(("tags", column.cells.index(cut), what))
    tags_of = {cell: _split(content, separator, known) for cell, content in opened.items()}
    unread = {cell for cell, content in opened.items() if any(map(JSON_OBJECT.search, _split(content, "", ())))}
    for example, cell in enumerate(column.cells):
        if cell and cell in NO_LABEL:
            found.faults.setdefault(example, f"{cell!r} marks a missing value; leave the cell empty for no tags")
        elif cell in unread:
            found.faults.setdefault(example, f"{str(cell)[:60]!r} is JSON, but no list of tags")
    return [() if cell in NO_LABEL or cell in unread else tags_of[cell] for cell in column.cells]


def _separator(texts: Sequence[str]) -> str:
    """Returns the mark that leaves the fewest different tags, since a wrong one leaves their combinations."""
    marks = [mark for mark in SEPARATORS if any(mark in text for text in texts)]
    return min(marks, key=lambda mark: len({tag for text in texts for tag in _split(text, mark, ())}), default="")


def _words_recombine(texts: Sequence[str]) -> bool:
    """Returns whether the words are numbers, or one text is another with a word added, as `cat dog` is."""
    sets = {frozenset(text.split()) for text in texts if text}
    are_numbers = all(is_number(one) for words in sets for one in words)
    return are_numbers or any(words - {one} in sets for words in sets for one in words)


def _opened(cell: Cell) -> Cell:
    """Returns the names in `['a', 'b']` or in a JSON object, or the text inside other brackets."""
    if not isinstance(cell, str):
        return _opened(cell[0]) if len(cell) == 1 and JSON_OBJECT.search(cell[0]) else cell
    if JSON_OBJECT.search(cell):
        return _of_object(cell)
    if (inside := inside_brackets(cell)) is None:
        return tidy_label(_ENTITY.sub(lambda match: html.unescape(match[0]), cell))
    items = _ITEM.findall(inside)  # PostgreSQL quotes only those with spaces, and NumPy leaves the commas out.
    if any(quoted for quoted, _ in items):
        return tuple(_unescaped(quoted) if quoted else bare for quoted, bare in items)
    return tidy_label(inside)


def _unescaped(quoted: str) -> str:
    with suppress(ValueError, SyntaxError):
        return json.loads(quoted) if quoted[0] == '"' else ast.literal_eval(quoted)
    return quoted[1:-1]


def _of_object(text: str) -> tuple[str, ...]:
    """Returns the tags of Label Studio's `{"choices": ["a"]}`, or of `{"a": 1, "b": 0}`. Other JSON stays whole."""
    with suppress(ValueError, AttributeError, RecursionError):
        fields = json.loads(text)
        match list(fields.values()):
            case [list(names)] if all(isinstance(name, str) for name in names):
                return tuple(names)
            case answers if all(answer in (0, 1) for answer in answers):
                return tuple(name for name, answer in fields.items() if answer)
    return (text,)


def _split(content: Cell, separator: str, known: Collection[str]) -> tuple[str, ...]:
    if isinstance(content, str):
        content = tuple(content.split(separator)) if separator and content not in known else (content,)
    return tuple(filter(None, map(str.strip, content)))


def _multi_hot(lists: Sequence[tuple[str, ...]], found: Matrix) -> list[Column]:
    """Returns a column for each place in the lists, if they hold a yes or no for each tag. Otherwise none."""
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
    """Returns whether all are 0, 1, -1, true or false. Single letters may as well be the names of tags."""
    return all(cell.lower() in ("true", "false") or as_number(cell) in (-1, 0, 1) for cell in set(row))


def _joined(names: Sequence[str]) -> list[str]:
    """Returns the tags that are made of other tags. Beside a bar or a semicolon, one other tag is enough."""
    every = set(names)
    rules = ((r"\s*[|;]\s*", any), (r"\s*[,/+&]\s*", all), (r"[|;,\s]+", all))
    cuts = ((name, re.split(marks, name), enough) for name in names for marks, enough in rules)
    return unique(name for name, parts, enough in cuts if len(parts) > 1 and enough(part in every for part in parts))
