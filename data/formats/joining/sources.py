"""Lays sources end to end, with their classes joined by name."""

from collections.abc import Sequence
from dataclasses import fields
from itertools import accumulate
from typing import Any

import numpy as np
from boltons.iterutils import unique

from ...errors import DataError
from ...images.joined import joined_images
from ...images.joined_masks import JoinedMasks
from ...labels import label_key, sort_labels
from ...source import TEXT, Source
from ...targets.boxes import Boxes
from ...targets.masks import Masks
from ..listing.groups import GROUP_PREFIX, group_column_of, groups_of


def joined(sources: Sequence[Source]) -> Source:
    """Returns every example of these sources, in order. They must hold one kind of target.

    A further column stays if all have it. Groups of the same name are one group, whatever their columns are called.
    """
    if len(sources) == 1:
        return sources[0]
    parts = with_joined_classes(sources)
    starts = accumulate((len(part.images) for part in parts), initial=0)
    return Source(
        " + ".join(unique(part.format for part in parts)),
        joined_images([part.images for part in parts]),
        np.concatenate([part.image_ids + start for part, start in zip(parts, starts, strict=False)]),
        label_names=parts[0].label_names,
        labels=_rows([part.labels for part in parts]),
        boxes=None if parts[0].boxes is None else _boxes([part.boxes for part in parts if part.boxes]),
        sizes=_rows([part.sizes for part in parts]),
        ordered=any(part.ordered for part in parts),
        notes=tuple(note for part in parts for note in part.notes),
        problems=tuple(unique(problem for part in parts for problem in part.problems)),
        label_title=next(filter(None, (part.label_title for part in parts)), ""),
        targets=_columns(parts),
        annotated_sizes=_annotated_sizes(parts),
        units={name: unit for part in reversed(parts) for name, unit in part.units.items() if unit},
        annotations=_annotations(parts),
    )


def with_joined_classes(sources: Sequence[Source]) -> list[Source]:
    """Returns the sources numbered by the classes of them all: sorted, unless a source states another order."""
    if len(kinds := unique(source.target.kind for source in sources)) > 1:
        raise DataError(f"data with {kinds[0]} cannot be joined with data that has {kinds[1]}")
    stated_first = sorted(sources, key=lambda source: not source.ordered)
    own = (source.label_names if source.ordered else sort_labels(source.label_names) for source in stated_first)
    names = unique((name for each in own for name in each), label_key)
    has_own_order = any(s.ordered and list(s.label_names) != sort_labels(s.label_names) for s in sources)
    names = tuple(names if has_own_order else sort_labels(names))
    return [
        each if each.label_names == names else each.with_target(each.target.with_classes(names)) for each in sources
    ]


def _rows(columns: Sequence[Any]) -> Any:
    """Returns the columns end to end, or None if any is missing or has rows of another shape."""
    is_alike = all(column is not None for column in columns) and len({column.shape[1:] for column in columns}) == 1
    return np.concatenate(columns) if is_alike else None


def _boxes(parts: Sequence[Boxes]) -> Boxes:
    offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
    return Boxes(offsets, *(_rows([getattr(part, column.name) for part in parts]) for column in fields(Boxes)[1:]))


def _annotated_sizes(parts: Sequence[Source]) -> np.ndarray | None:
    if all(part.annotated_sizes is None for part in parts):
        return None
    return _rows([part.sizes if part.annotated_sizes is None else part.annotated_sizes for part in parts])


def _columns(parts: Sequence[Source]) -> dict[str, np.ndarray]:
    names = [name for name in parts[0].targets if not name.startswith(GROUP_PREFIX)]
    columns = {name: rows for name in names if (rows := _rows([part.targets.get(name) for part in parts])) is not None}
    if grouped := [part for part in parts if groups_of(part) is not None]:
        groups = [np.full(len(part), "", TEXT) if (own := groups_of(part)) is None else own for part in parts]
        columns[GROUP_PREFIX + group_column_of(grouped[0])] = _rows(groups)
    return columns


def _annotations(parts: Sequence[Source]) -> Masks | None:
    if parts[0].annotations is None:
        return None
    if not (masks := [part.target for part in parts if isinstance(part.target, Masks)]):
        raise DataError(f"data with {parts[0].target.noun} cannot be joined")
    return JoinedMasks.of(masks)
