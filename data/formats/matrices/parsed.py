"""What goes into the parsers of tags and numbers, and what comes out."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

Cell = str | tuple[str, ...]  # A tuple is a list that the format has already cut, as a record's is.
Refusal = tuple[str, int | None, str]  # Its check, the first example that it concerns if any, and the cause.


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
