"""Tags and numbers in records. The index keeps a record's lists as one label, in JSON."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import DataError
from ...label_matrix import TAGS, VALUES, matrix_kind, with_matrix
from ...labels import some
from ...source import Source
from ..matrices.cells import with_cells
from ..matrices.parsed import Cell, Column
from ..options import ReadOptions
from .features import CLASS_TEXT, PACKED_TAGS, PACKED_VALUE, Label
from .pack_manifest import Manifest


def write_matrix(features: Any, source: Source, example: int) -> None:
    """By name, so that packs with other tags or columns can be read together."""
    if (kind := matrix_kind(source)) == TAGS:
        names = (source.label_names[tag] for tag in np.flatnonzero(source.targets[TAGS][example]))
        features[PACKED_TAGS].bytes_list.SetInParent()
        features[PACKED_TAGS].bytes_list.value.extend(name.encode(errors="replace") for name in names)
    elif kind == VALUES:
        for name, value in zip(source.label_names, source.targets[VALUES][example].tolist(), strict=True):
            features[PACKED_VALUE + name].float_list.value.append(value)


def packed_kind(keys: Sequence[str]) -> str | None:
    """What a pack with these features holds, if it is not labels or boxes."""
    return TAGS if PACKED_TAGS in keys else VALUES if any(key.startswith(PACKED_VALUE) for key in keys) else None


def with_record_lists(
    source: Source, labels: Sequence[Label], manifests: Sequence[Manifest | None], where: str, options: ReadOptions
) -> Source:
    """`source.labels` are positions in `labels`."""
    assert source.labels is not None
    lists: list[dict[str, list[str]]] = [json.loads(label.value) for label in labels]
    keys = list(dict.fromkeys(key for record in lists for key in record))
    classes = list(dict.fromkeys(name for manifest in manifests if manifest for name in manifest.classes))
    kind = packed_kind(keys)
    if kind and len(keys) > 1 and not all(key.startswith(PACKED_VALUE) for key in keys):
        raise DataError(f"{where}: the records hold different kinds of labels, {some(keys)}; read them apart")
    if kind == TAGS:
        names = list(dict.fromkeys([*classes, *(name for record in lists for name in record[PACKED_TAGS])]))
        rows, position_of = np.zeros((len(lists), len(names)), bool), {name: at for at, name in enumerate(names)}
        for row, record in zip(rows, lists, strict=True):
            row[[position_of[name] for name in record[PACKED_TAGS]]] = True
        return with_matrix(source, TAGS, names, rows[source.labels], ordered=len(manifests) == 1)
    if kind == VALUES and not options.label_column:
        keys = list(dict.fromkeys([*(PACKED_VALUE + name for name in classes), *keys]))
    columns = []
    for key in keys:
        cells = _cells([record.get(key, []) for record in lists], whole=key == CLASS_TEXT)
        title = key.removeprefix(PACKED_VALUE) if kind or options.label_column else ""
        columns.append(Column(title, [cells[label] for label in source.labels.tolist()]))
    return with_cells(source, columns, where, replace(options, wanted="values", decimal_mark=".") if kind else options)


def _cells(lists: list[list[str]], whole: bool) -> list[Cell]:
    """A feature that never has several values may list them in its text."""
    is_text = not whole and max(map(len, lists)) <= 1
    return ["".join(values) if is_text else tuple(values) for values in lists]
