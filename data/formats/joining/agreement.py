"""Whether several data sets mean the same by their labels, so that they can be joined."""

import re
from collections.abc import Sequence
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from ...errors import DataError, Problem, refusal
from ...images.joined import array_conversions
from ...labels import label_key, some, whole_number
from ...source import Source
from ...targets.numbers import Numbers
from ..matrices.values import UNNAMED

OTHER_UNIT = 8  # Numbers that are this many times larger, and never as small, may be in another unit.
NAME_THEM = "Give the classes names in both; `pack --class_names` writes data with names in place of its numbers"


class Part(NamedTuple):
    """A data set as the user named it, and as it was read."""

    spec: str
    source: Source

    def used_names(self) -> list[str]:
        return [label_key(self.source.label_names[at]) for at in np.unique(self.source.target.occurrences()[1])]

    def has_only_numbers(self) -> bool:
        return _coding(self.used_names()) == "numbers"


def require_one_kind(parts: Sequence[Part]) -> None:
    """Raises unless all have the same kind of target."""
    for one, other in combinations(parts, 2):
        if one.source.target.kind != other.source.target.kind:
            has = ["no labels" if p.source.target.kind == "images" else p.source.target.noun for p in (one, other)]
            raise DataError(
                f"{one.spec} has {has[0]}, but {other.spec} has {has[1]}, so they cannot be joined. Leave one out; "
                "`tapewright check` on each alone says how it is read"
            )


def require_one_range(parts: Sequence[Part]) -> None:
    """Raises if deep arrays were each stretched by a range of their own. A run has only one."""
    ranges = {c.pixel_range: p.spec for p in parts for c in array_conversions(p.source.images) if c.pixel_range}
    if len(ranges) > 1:
        found = ", and ".join(f"{low:g} to {high:g} in {spec}" for (low, high), spec in ranges.items())
        low, high = np.min(list(ranges)), np.max(list(ranges))
        raise DataError(
            f"the pixels run from {found}. Give one range for all, such as --pixel_range={low:g},{high:g}, or `pack` "
            "each first"
        )


def with_same_columns(parts: Sequence[Part]) -> list[Part]:
    """Returns data of numbers with the same columns in all. Columns without a name take the others', in order."""
    named = [part for part in parts if any(name.partition("_")[0] != UNNAMED for name in part.source.label_names)]
    first, alike = (named or parts)[0], []
    names = first.source.label_names
    for spec, source in parts:
        if len(source.label_names) == len(names) and spec not in (part.spec for part in named):
            units = {new: source.units.get(old, "") for old, new in zip(source.label_names, names, strict=True)}
            source = source.with_target(Numbers(names, source.targets[Numbers.kind]), units=units)
        if set(source.label_names) != set(names):
            raise DataError(
                f"{first.spec} has the numbers {some(names)}, but {spec} has {some(source.label_names)}. Give the "
                "columns the same names, or choose those that both have with --label_column"
            )
        alike.append(Part(spec, source.with_target(source.target.with_classes(names))))
    return alike


def unit_problems(parts: Sequence[Part]) -> list[Problem]:
    """Returns a refusal for each column of numbers that may be in two units. Raises if the data says that it is."""
    problems = []
    for small, large in permutations(parts, 2):
        for at, name in enumerate(small.source.label_names):
            units = [part.source.units.get(name, "") for part in (small, large)]
            if all(units) and units[0].casefold() != units[1].casefold():
                raise DataError(
                    f"{name!r} is in {units[0]} in {small.spec}, but in {units[1]} in {large.spec}. Convert one"
                )
            lows, highs = (np.abs(part.source.targets[Numbers.kind][:, at]) for part in (small, large))
            if lows.max() < highs.min() and 0 < OTHER_UNIT * np.median(lows) < np.median(highs):
                what = f"{name!r} is usually {np.median(highs):g} here, but {np.median(lows):g} in {small.spec}"
                problems.append(refusal("outliers", large.spec, f"{what}. Convert them to one unit"))
    return problems


def class_problems(parts: Sequence[Part]) -> list[Problem]:
    """Returns what may go wrong where classes have only a number or a colour, or a table lacks a column of tags."""
    problems, used = [], [(part, part.used_names()) for part in parts]
    for (one, ours), (other, theirs) in combinations(used, 2):
        both = f"its classes are {some(theirs, 5)}, and those of {one.spec} are {some(ours, 5)}"
        if _are_coded_apart(ours, theirs):
            what = f"{both}, so one class may have two labels, or one label two classes. {NAME_THEM}"
            problems.append(refusal("join", other.spec, what))
    every_name = dict.fromkeys(name for _, names in used for name in names)
    for (spec, source), _ in used:
        has_columns = source.target.kind == "tags" and source.ordered and source.format != "tfrecord"
        if has_columns and (absent := list(every_name.keys() - set(map(label_key, source.label_names)))):
            what = f"it has no column for the tags {some(sorted(absent))}, so none of its images counts as having them"
            problems.append(refusal("incomplete", spec, what))
    return problems


def absence_notes(parts: Sequence[Part]) -> list[str]:
    """Says which classes a part lacks, where an image that shows one unmarked would teach that it is not there."""
    used = [part.used_names() for part in parts]
    every_name = dict.fromkeys(name for names in used for name in names)
    return [
        f"{part.spec} marks no {some(absent, 5)}, so its images are taken to show none"
        for part, names in zip(parts, used, strict=True)
        if part.source.labels is None and (absent := sorted(every_name.keys() - set(names)))
    ]


def _coding(names: Sequence[str]) -> str:
    if all(whole_number(name) is not None for name in names):
        return "numbers"
    return "colours" if all(re.fullmatch("#[0-9a-f]{6}", name) for name in names) else "names"


def _are_coded_apart(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Returns whether only one side has names, or each seems to have numbered its own classes from 0 or 1."""
    fewer, more = sorted((set(ours), set(theirs)), key=len)
    if _coding(ours) != _coding(theirs):
        return not fewer <= more
    if _coding(ours) != "numbers" or fewer == more or not fewer & more:
        return False
    numbers = sorted(map(int, fewer))
    is_a_choice = fewer < more and numbers[-1] - numbers[0] >= len(numbers)
    return numbers[0] <= 1 and min(map(int, more)) <= 1 and not is_a_choice
