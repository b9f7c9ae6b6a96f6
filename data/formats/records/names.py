"""Names the numbered labels of TFRecords, from their text features or from a file beside them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...errors import DataError, Problem
from ...io.files import Walk
from ...labels import sort_labels, tidy_label, whole_number
from ..listing.class_names import read_class_names
from ..listing.lookup import number_labels
from .features import Label

_NAMES_FILE = re.compile(r"(labels?|label\.labels|classes|class_?names)\.(txt|names)|.*label_?map.*\.pbtxt", re.I)


@dataclass
class Naming:
    names: tuple[str, ...]
    positions: np.ndarray  # Of each label, in `names`.
    ordered: bool = False
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def as_written(labels: Sequence[Label]) -> Naming:
    return Naming(*number_labels([label.value for label in labels]))


def name_labels(labels: Sequence[Label], folder: Path) -> Naming:
    """Names numeric labels where it can. Named classes keep the order of their numbers."""
    plain = as_written(labels)
    if not labels or any(whole_number(value) is None for value in plain.names):
        return plain
    values = [plain.names[position] for position in plain.positions]
    numbers = sort_labels(plain.names)
    origin = "the records' text features"
    names = _from_features(labels, values, numbers)
    if names is None and (files := [file for file in Walk().entries(folder)[1] if _is_names_file(file)]):
        origin = files[0]
        try:
            names = read_class_names(origin, numbers, partial=True)
        except DataError as error:
            plain.problems.append(Problem(origin, f"not used, so the classes are numbers: {error}", fatal=False))
    if names is None:
        return plain
    position_of = {number: position for position, number in enumerate(numbers)}
    positions = np.array([position_of[value] for value in values], np.int32)
    return Naming(tuple(names), positions, ordered=True, notes=[f"class names are from {origin}"])


def _is_names_file(path: str) -> bool:
    return _NAMES_FILE.fullmatch(Path(path).name) is not None


def _from_features(labels: Sequence[Label], values: list[str], numbers: list[str]) -> Sequence[str] | None:
    """Returns the names from the first text feature that gives each number a name of its own."""
    for feature in range(min(len(label.names) for label in labels)):
        pairs = {(value, tidy_label(label.names[feature])) for value, label in zip(values, labels, strict=True)}
        name_of = dict(pairs)
        names = [name_of[number] for number in numbers]
        if len(pairs) == len(set(names)) == len(numbers) and all(names) and names != numbers:
            return names
    return None
