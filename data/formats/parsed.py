"""What the parsers give: file names with labels or boxes, before any image is looked for, and tags or numbers."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from boltons.iterutils import unique

from ..errors import DataError, Problem, refusal
from ..io.text import place
from ..source import Source
from .cell_text import NO_LABEL
from .splits import NO_VAL_PART, ValPart, wanted_split

Cell = str | tuple[str, ...]  # A tuple is a list that the format has already cut, as a record's is.
Runs = dict[str, Any]  # Some pixels of an image, as the COCO library holds them.
Refusal = tuple[str, int | None, str]  # Its check, the first example that it concerns if any, and the cause.


@dataclass(kw_only=True)
class Findings:
    """What a reader has to say beside its examples."""

    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    val_part: ValPart = NO_VAL_PART
    groups: dict[str, dict[int, str]] = field(default_factory=dict)  # The columns that may hold groups, each by line.

    @staticmethod
    def joined(parts: Sequence["Findings"]) -> "Findings":
        """Returns the notes and the problems of several files, with the first one's validation part."""
        notes = [note for part in parts for note in part.notes]
        problems = [problem for part in parts for problem in part.problems]
        return Findings(notes=notes, problems=problems, val_part=parts[0].val_part)

    def reject(self, where: object, what: object) -> None:
        """Records an entry that cannot be used."""
        self.problems.append(Problem(str(where), str(what)))

    def reject_file(self, path: Path, error: DataError) -> None:
        self.reject(path, str(error).removeprefix(str(path)).lstrip(":, "))

    def warn(self, where: object, what: str) -> None:
        self.problems.append(Problem(str(where), what, fatal=False))

    def add_refusal(self, check: str, where: object, what: str) -> None:
        """Records what stops a run unless --accept names the check."""
        self.problems.append(refusal(check, str(where), what))

    def take_split(self, present: set[str | None], name: Callable[[str | None], str], purpose: str) -> str | None:
        """Returns the wanted one of these splits, and records it and validation's. `name` words one for a message."""
        wanted, for_val = wanted_split(present, purpose), wanted_split(present, "val")
        self.notes.append(f"took {name(wanted)}")
        if for_val != wanted:
            self.val_part = ValPart(name(for_val), for_val == "test")
        return wanted

    def added_to(self, source: Source) -> Source:
        """Returns the source with these findings before its own."""
        notes, problems = (*unique(self.notes), *source.notes), (*self.problems, *source.problems)
        return replace(self.val_part.given_to(source), notes=notes, problems=problems)


@dataclass
class Listing(Findings):
    """Images named in one place, with a label each or with none."""

    origin: Path
    folders: list[Path]  # Where the names may start from, if the user gives no root.
    names: list[str] = field(default_factory=list)
    lines: "array[int]" = field(default_factory=lambda: array("q"))  # 0 where the origin has no lines.
    labels: list[str] = field(default_factory=list)
    label_title: str = ""
    _spellings: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, label: str | None, line: int = 0) -> None:
        """Adds an entry, or rejects one that lacks its name or its label. The label is None where none is read."""
        if not name:
            self.reject(self.where(line), "no image is named")
        elif label == "" or (line and label in NO_LABEL):
            cause = f": {label!r} marks a missing value" if label else ""
            self.reject(self.where(line), f"{name} has no label{cause}")
        else:
            self.names.append(name)
            self.lines.append(line)
            if label is not None:
                self.labels.append(self._spellings.setdefault(label, label))  # A million labels share a few strings.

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
    """Returns the left, top, right and bottom of a box whose four numbers are in this --box_format."""
    x, y, third, fourth = numbers
    if box_format == "cxcywh":
        return x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2
    return (x, y, third, fourth) if box_format == "xyxy" else (x, y, x + third, y + fourth)


class Shape(NamedTuple):
    """One outlined object. Its pixels are ignored if it has no label."""

    label: str | None
    runs: Callable[[tuple[int, int]], Runs]  # Its pixels, in an image of this height and width.
    where: str


@dataclass
class AnnotatedPicture:
    """An image as an annotation file names it, with its boxes or shapes. `where` is its place in that file."""

    name: str
    where: str
    boxes: list[Box] = field(default_factory=list)
    stated_size: tuple[int, int] | None = None  # Height and width, where the annotation gives them.
    other_names: tuple[str, ...] = ()  # Tried in turn if `name` is not found.
    groups: dict[str, str] = field(default_factory=dict)  # Its cell in each column that may hold groups.
    id: Any = None  # As COCO's file has it.
    shapes: list[Shape] = field(default_factory=list)


@dataclass
class Annotations(Findings):
    """Images with boxes, in pixels unless `fractions`."""

    folders: list[Path]  # Where the format customarily keeps its images.
    pictures: list[AnnotatedPicture] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # In order, where the data states them.
    fractions: bool = False
    located: bool = False  # The names are paths that have been looked for already.
    corner_assumed: bool = False  # The data gives a size and a point, and does not say which point.
    categories: dict[str, Any] = field(default_factory=dict)  # The data's own ids, by class name.


def with_findings(source: Source, notes: Iterable[str] = (), problems: Iterable[Problem] = ()) -> Source:
    """Returns the source with these notes and problems after its own."""
    return replace(source, notes=(*source.notes, *notes), problems=(*source.problems, *problems))


class Column(NamedTuple):
    """A column of tags or numbers, with a cell for each example. The title is empty if the data gives none."""

    title: str
    cells: Sequence[Cell]


@dataclass
class Matrix:
    """Parsed tags or numbers: a row for each example, and a column for each name."""

    names: Sequence[str]
    rows: np.ndarray
    ordered: bool = True
    faults: dict[int, str] = field(default_factory=dict)  # What is wrong with each row that cannot be used.
    notes: list[str] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
