"""What goes into the parsers of tags and numbers, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Cell = str | tuple[str, ...]  # A tuple is a list that the format has already cut, as a record's is.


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
    doubts: list[str] = field(default_factory=list)


def is_bracketed(text: str) -> bool:
    """Whether it is a list or a set, as pandas and databases write one into a cell."""
    return text[:1] + text[-1:] in ("[]", "{}")
