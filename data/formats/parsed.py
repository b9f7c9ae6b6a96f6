"""What the parsers give: file names with labels or boxes, before any image is looked for."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import Problem
from ..io.text import place
from .splits import NO_VAL_PART, ValPart

_EXCEL_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!"}
# How pandas, R, Excel and databases write a missing value. "None" and "none" are common class names.
NO_LABEL = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", "\\N"}) | _EXCEL_ERRORS
# Between the tags of a cell. Earlier ones win a tie, since a name holds a comma more often than a bar.
SEPARATORS = ("|", ";", "\N{FULLWIDTH SEMICOLON}", ",", "\N{FULLWIDTH COMMA}", "\N{IDEOGRAPHIC COMMA}")
JSON_OBJECT = re.compile(r"""^\[?\s*{\s*["'][^"']+["']\s*:""")  # The start of a cell that holds one.


@dataclass
class Listing:
    """Images named in one place, with a label each or with none."""

    origin: Path
    folders: list[Path]  # Where the names may start from, if the user gives no root.
    names: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("q"))  # 0 where the origin has no lines.
    labels: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    val_part: ValPart = NO_VAL_PART
    label_title: str = ""
    _spellings: dict[str, str] = field(default_factory=dict)
    groups: dict[str, dict[int, str]] = field(default_factory=dict)  # The columns that may hold groups, each by line.

    def add(self, name: str, label: str | None, line: int = 0) -> None:
        if not name:
            self.reject(line, "no image is named")
        elif label == "" or (line and label in NO_LABEL):
            self.reject(line, f"{name} has no label" + (f": {label!r} marks a missing value" if label else ""))
        else:
            self.names.append(name)
            self.lines.append(line)
            if label is not None:
                self.labels.append(self._spellings.setdefault(label, label))  # A million labels share a few strings.

    def reject(self, line: int, what: str) -> None:
        self.problems.append(Problem(self.where(line), what))

    def where(self, line: int) -> str:
        return place(self.origin, line) if line else str(self.origin)


class Box(NamedTuple):
    """One annotated box, by its edges, in the units of its file."""

    left: float
    top: float
    right: float
    bottom: float
    label: str
    ignored: bool = False
    crowd: bool = False
    area: float = 0.0  # The object's own, if the file gives it.
    turn: float = 0.0  # Degrees about its centre. The edges are those before the turn.


def sides_of(numbers: Sequence[float], box_format: str) -> tuple[float, float, float, float]:
    """Left, top, right and bottom."""
    x, y, third, fourth = numbers
    if box_format == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, third, fourth) if box_format == "xyxy" else (x, y, x + third, y + fourth)


@dataclass
class AnnotatedPicture:
    """An image as an annotation file names it, with its boxes. `where` is its place in that file."""

    name: str
    where: str
    boxes: list[Box] = field(default_factory=list)
    stated_size: tuple[int, int] | None = None  # Height and width, where the annotation gives them.
    other_names: tuple[str, ...] = ()  # Tried in turn if `name` is not found.
    groups: dict[str, str] = field(default_factory=dict)  # Its cell in each column that may hold groups.
    id: Any = None  # As COCO's file has it.


@dataclass
class Annotations:
    """Images with boxes, in pixels unless `fractions`."""

    folders: list[Path]  # Where the format customarily keeps its images.
    pictures: list[AnnotatedPicture] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # In order, where the data states them.
    fractions: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    val_part: ValPart = NO_VAL_PART
    located: bool = False  # The names are paths that have been looked for already.
    corner_assumed: bool = False  # The data gives a size and a point, and does not say which point.
    groups: dict[str, dict[int, str]] = field(default_factory=dict)  # The columns that may hold groups, each by line.
    class_ids: list[Any] = field(default_factory=list)  # For each of `classes`, as COCO's file has them.
