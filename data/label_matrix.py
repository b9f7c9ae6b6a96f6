"""Labels that are a row for each example: a yes or no for each tag, or a number for each column.

A source carries them as the target `tags` or `values`, with a column for each of its `label_names`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .source import Source

TAGS, VALUES = "tags", "values"
KINDS = {TAGS: np.dtype(bool), VALUES: np.dtype(np.float32)}


def matrix_kind(source: Source) -> str | None:
    """`TAGS` or `VALUES`, or None if the source has one label an example, boxes or nothing."""
    if source.labels is None and source.boxes is None:
        for kind, dtype in KINDS.items():
            rows = source.targets.get(kind)
            if rows is not None and (rows.dtype, rows.shape[1:]) == (dtype, (len(source.label_names),)):
                return kind
    return None


def with_matrix(source: Source, kind: str, names: Sequence[str], rows: np.ndarray, *, ordered: bool = True) -> Source:
    """The source with these rows in place of whatever labels or boxes it had."""
    targets = {**source.targets, kind: np.asarray(rows, KINDS[kind])}
    return replace(
        source, labels=None, boxes=None, sizes=None, label_names=tuple(names), ordered=ordered, targets=targets
    )


def with_columns(source: Source, positions: Sequence[int], names: Sequence[str]) -> Source:
    """The matrix's columns at these positions, under these names. At -1 is a tag that no example has."""
    kind = matrix_kind(source)
    assert kind is not None
    return with_matrix(source, kind, names, np.pad(source.targets[kind], ((0, 0), (0, 1)))[:, list(positions)])
