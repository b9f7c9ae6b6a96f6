"""Notices the shards that are missing from a numbered set."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...errors import Problem, refusal
from ..splits import split_named

_NUMBERED = re.compile(r"(.*?)(\d+)-of-(\d+)")


def family_of(name: str) -> str:
    """Returns what the names of one set of shards have in common."""
    return re.sub(r"\d+", "0", name)


def missing_shards(shards: Sequence[Path], *, named: bool, training: bool) -> list[Problem]:
    """Returns a problem for each set that is read in part. `named` says that the user gave just this one file."""
    sets: dict[tuple[Path, str], list[str]] = {}
    for shard in shards:
        sets.setdefault((shard.parent, _set_of(shard.name)), []).append(shard.name)
    problems = []
    for (folder, key), names in sets.items():
        here = {name.removesuffix(".gz") for name in os.listdir(folder) if _set_of(name) == key}
        total = int(match[3]) if (match := _NUMBERED.match(names[0])) else _counted_up_to(here)
        if len(names) >= total or (not match and len(here) >= total):
            continue
        what = f"only {len(names)} of the {total} shards named like {names[0]} are read"
        # Who names one file, narrows a glob, or trains on shards of validation data, means to try a sample.
        if named or len(here) >= total or (training and split_named(names[0]) in ("val", "test")):
            problems.append(Problem(str(folder), what, fatal=False))
        else:
            problems.append(refusal("incomplete", str(folder), f"{what}, since others are missing. Copy them again"))
    return problems


def _set_of(name: str) -> str:
    return f"{match[1]}*-of-{match[3]}" if (match := _NUMBERED.match(name)) else family_of(name.removesuffix(".gz"))


def _counted_up_to(names: set[str]) -> int:
    """Returns how many shards there would be without gaps, if a number in their names counts them from 0 or 1."""
    for field in zip(*(re.findall(r"\d{1,9}", name) for name in names), strict=False):
        numbers = set(map(int, field))
        if len(numbers) == len(names) > 1:
            first, last = min(numbers), max(numbers)
            return last - first + 1 if first <= 1 and last < 2 * len(numbers) else 0
    return 0
