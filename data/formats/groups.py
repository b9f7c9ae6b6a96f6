"""The column that --group_column names. A source carries it as a target of text, which no stream reads."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..errors import DataError, Problem
from ..labels import label_key, tidy_label
from ..source import Source
from .options import ReadOptions
from .parsed import NO_LABEL

GROUP_PREFIX = "group/"  # The column's name follows, so that a pack knows what its groups are.


def group_target(cells: Iterable[object], options: ReadOptions) -> dict[str, np.ndarray]:
    """For `Source.targets`, from each example's cell. `7`, `007` and `7.0` are one group, and a missing value is ""."""
    texts = [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]
    tidied = {text: tidy_label(text) for text in set(texts)}
    keys = {text: "" if tidy in NO_LABEL else label_key(tidy) for text, tidy in tidied.items()}
    return {f"{GROUP_PREFIX}{options.group_column}": np.array([keys[text] for text in texts], str)}


def groups_of(source: Source) -> np.ndarray | None:
    """Each example's group as text, or None if the source has no groups."""
    return next((column for name, column in source.targets.items() if name.startswith(GROUP_PREFIX)), None)


def with_checked_groups(source: Source, spec: str, options: ReadOptions) -> Source:
    """Refuses training data that lacks the groups that were asked for, and says what was found."""
    groups, flag = groups_of(source), f"--group_column={options.group_column}"
    if groups is None:
        if options.needs_groups and len(source):
            raise DataError(
                f"{spec} is read as {source.format}, which has no columns for {flag}. List the images in a CSV file "
                "with their labels and groups, or leave the flag out"
            )
        return source
    title = next(name for name in source.targets if name.startswith(GROUP_PREFIX)).removeprefix(GROUP_PREFIX)
    blank = np.flatnonzero(groups == "")
    if options.needs_groups and len(blank) == len(source) > 0:
        raise DataError(f"{spec}: no example has a value for {flag}. Name another column")
    problems = []
    if len(blank):
        what = (
            f"{len(blank):,} example(s) have no {title!r}, and each is taken as a group of its own. If some belong "
            "together, fill the column in"
        )
        problems.append(Problem(source.where(int(blank[0])), what, fatal=False))
    note = f"{len(set(groups.tolist()) - {''}):,} groups, by {title!r}"
    return replace(source, notes=(*source.notes, note), problems=(*source.problems, *problems))
