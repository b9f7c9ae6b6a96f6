"""Reads several data sets as one: each in its own format, with its classes by name, and no image twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from boltons.iterutils import unique

from ...errors import DataError
from ...io.text import Decoding
from ...source import Source
from ...targets.base import Unlabelled
from ..checks.labels import spelling_problems
from ..discovery import read_source
from ..listing.groups import group_column_of
from ..options import ReadOptions
from . import agreement
from .agreement import Part
from .repeats import without_repeats
from .sources import joined

Request = tuple[str, ReadOptions]  # A path, a glob or a loader, and how to read it.
Reader = Callable[[str, ReadOptions], Source]


def read_parts(requests: Sequence[Request], read: Reader = read_source) -> list[Part]:
    """Reads each data set. A column of groups that one has is looked for in all, and need not be in all."""
    title, sources = requests[0][1].named_groups, {}
    if not title:
        sources = {at: read(*request) for at, request in enumerate(requests)}
        title = next((found for found in map(group_column_of, sources.values()) if found != "none"), None)
    failures = []
    for at, (spec, options) in enumerate(requests):
        try:
            if title and (at not in sources or group_column_of(sources[at]) != title):
                sources[at] = read(spec, replace(options, group_column=title))
        except DataError as error:
            failures.append(error)
            sources[at] = sources[at] if at in sources else read(spec, replace(options, group_column="auto"))
    parts = [Part(spec, sources[at]) for at, (spec, _) in enumerate(requests)]
    if len(failures) == len(parts) and all(group_column_of(part.source) != title for part in parts):
        raise failures[0]
    return parts


def join_parts(parts: Sequence[Part], options: ReadOptions) -> Source:
    """Returns the data sets as one, with a problem for each sign that they do not agree. All have examples."""
    if not options.needs_labels and len({part.source.target.kind for part in parts}) > 1:
        parts = [Part(spec, source.with_target(Unlabelled(()))) for spec, source in parts]
    agreement.require_one_kind(parts)
    agreement.require_one_range(parts)
    notes = []
    for spec, source in parts:
        notes += [f"{spec}: {source.format}, {len(source):,} examples", *(f"  {note}" for note in source.notes)]
    problems = []
    if parts[0].source.target.kind == "values":
        parts = agreement.with_same_columns(parts)
        problems = agreement.unit_problems(parts)
    elif options.needs_labels and not options.angles and options.split == "train":
        problems = agreement.class_problems(parts)
        notes += agreement.absence_notes(parts)
    whole = joined([part.source for part in parts])
    problems += spelling_problems(whole, options.known_labels, Decoding()) if options.needs_labels else []
    whole = replace(whole, notes=tuple(notes), problems=tuple(unique([*whole.problems, *problems])))
    part_of = np.repeat(np.arange(len(parts)), [len(part.source) for part in parts])
    return without_repeats(_with_splits(whole, parts, part_of), [part.spec for part in parts], part_of)


def has_validation(source: Source) -> bool:
    """Returns whether this is the training part of data that has a validation split, and not only a test split."""
    return bool(source.val_part) and not source.val_is_test


def _with_splits(whole: Source, parts: Sequence[Part], part_of: np.ndarray) -> Source:
    """Says what the parts set aside. If only some have a validation split, it marks the examples of the others."""
    validated = np.array([has_validation(part.source) for part in parts])
    divided = [part for part in parts if (has_validation(part.source) if validated.any() else part.source.val_part)]
    return replace(
        whole,
        val_part=" and ".join(unique(f"{source.val_part} of {spec}" for spec, source in divided)),
        val_is_test=bool(divided) and not validated.any(),
        undivided=~validated[part_of] if validated.any() and not validated.all() else None,
    )
