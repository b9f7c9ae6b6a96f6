"""What goes into the parsers of tags and numbers, and what comes out."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Cell = str | tuple[str, ...]  # A tuple is a list that the format has already cut, as a record's is.
Refusal = tuple[str, int | None, str]  # Its check, the first example that it concerns if any, and the cause.
# `(1,234.50)` is an accountant's negative number, and no tuple.
_BRACKETS = re.compile(r"""\[(.*)\]|{(.*)}|\((['"].*|.*, .*|.*,)\)|c\((.*)\)|(?:set)?\(()\)""", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(('[^']*'|[^()]*)\)")
_ITEM = re.compile(r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|([^\s,][^,]*)""")


class Column(NamedTuple):
    """A cell for each example. The title is empty if the data gives none."""

    title: str
    cells: Sequence[Cell]


@dataclass
class Matrix:
    """A row for each example, and a column for each name."""

    names: Sequence[str]
    rows: np.ndarray
    ordered: bool = True
    faults: dict[int, str] = field(default_factory=dict)  # What is wrong with each row that cannot be used.
    notes: list[str] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)


def inside_brackets(text: str) -> str | None:
    """Returns the content of a list, a set or a tuple, as pandas, R and databases write one in a cell, or None."""
    match = _BRACKETS.fullmatch(text)
    return _NUMPY_SCALAR.sub(r"\1", "".join(match.groups(""))) if match else None


def quoted_items(inside: str) -> tuple[str, ...]:
    """Returns a list's items, if any is quoted. PostgreSQL quotes only those with spaces; NumPy leaves commas out."""
    items = _ITEM.findall(inside)
    has_quotes = any(quoted for quoted, _ in items)
    return tuple(_unescaped(quoted) if quoted else bare for quoted, bare in items) if has_quotes else ()


def _unescaped(quoted: str) -> str:
    with suppress(ValueError, SyntaxError):
        return json.loads(quoted) if quoted[0] == '"' else ast.literal_eval(quoted)
    return quoted[1:-1]
