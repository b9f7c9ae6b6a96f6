"""Targets in records, other than labels and boxes: tags, numbers, a kind's own bytes, and further columns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...errors import DataError
from ...labels import some
from ...source import TEXT, Source
from ...store import Images
from ...targets import KINDS
from ...targets.masks import Masks
from ...targets.numbers import PACKED_VALUE
from ...targets.tags import PACKED_TAGS, Tags
from ..matrices.cells import with_cells
from ..options import ReadOptions
from ..parsed import Cell, Column
from .features import CLASS_TEXT, Label
from .pack_manifest import Manifest, classes_of


def packed_kind(keys: Sequence[str]) -> str | None:
    """Returns "tags" or "values" if a pack with these features holds those, and else None."""
    return "tags" if PACKED_TAGS in keys else "values" if any(key.startswith(PACKED_VALUE) for key in keys) else None


def with_record_lists(
    source: Source, labels: Sequence[Label], manifests: Sequence[Manifest | None], where: str, options: ReadOptions
) -> Source:
    """Returns the source with tags or numbers. Its labels point into `labels`, each a record's lists as JSON."""
    assert source.labels is not None
    lists: list[dict[str, list[str]]] = [json.loads(label.value) for label in labels]
    keys = list(dict.fromkeys(key for record in lists for key in record))
    classes = classes_of(manifests)
    kind = packed_kind(keys)
    if kind and len(keys) > 1 and not all(key.startswith(PACKED_VALUE) for key in keys):
        raise DataError(f"{where}: the records hold different kinds of labels, {some(keys)}; read them apart")
    if kind == "tags":
        names = tuple(dict.fromkeys([*classes, *(name for record in lists for name in record[PACKED_TAGS])]))
        rows, position_of = np.zeros((len(lists), len(names)), bool), {name: at for at, name in enumerate(names)}
        for row, record in zip(rows, lists, strict=True):
            row[[position_of[name] for name in record[PACKED_TAGS]]] = True
        return source.with_target(Tags(names, rows[source.labels]), ordered=len(manifests) == 1)
    if kind == "values" and not options.label_column:
        keys = list(dict.fromkeys([*(PACKED_VALUE + name for name in classes), *keys]))
    columns = []
    for key in keys:
        cells = _cells([record.get(key, []) for record in lists], whole=key == CLASS_TEXT)
        title = key.removeprefix(PACKED_VALUE) if kind or options.label_column else ""
        columns.append(Column(title, [cells[label] for label in source.labels.tolist()]))
    return with_cells(source, columns, where, replace(options, wanted="values", decimal_mark=".") if kind else options)


def _cells(lists: list[list[str]], whole: bool) -> list[Cell]:
    """Returns a cell for each list. A feature that never has several values may list them in its text."""
    is_text = not whole and max(map(len, lists)) <= 1
    return ["".join(values) if is_text else tuple(values) for values in lists]


def with_unpacked(source: Source, kinds: Sequence[str], stored: Images, manifests: Sequence[Manifest | None]) -> Source:
    """Returns the source with the target whose own bytes a pack holds for each example."""
    if len(kinds) > 1 or len(stored) != len(source) or len({each and each.classes for each in manifests}) > 1:
        raise DataError(f"{source.where(0)}: the packs differ in their targets or classes; read them apart")
    if kinds[0] not in KINDS:
        raise DataError(f"{source.where(0)}: the pack holds {kinds[0]}, which this Tapewright cannot read; upgrade it")
    return source.with_target(KINDS[kinds[0]].unpack(source.label_names, stored))


def without_ignored(source: Source, options: ReadOptions) -> Source:
    """Returns a pack's source without the class of --ignore_label, if it holds masks."""
    target, label = source.target, options.ignore_label
    return source.with_target(target.ignoring(label)) if isinstance(target, Masks) and label is not None else source


def join_columns(
    shards: Sequence[Mapping[str, np.ndarray]], examples: int, manifests: Sequence[Manifest | None]
) -> dict[str, np.ndarray]:
    """Returns the columns that the manifests state, from each shard's flat values."""
    stated = {name: form for manifest in manifests if manifest for name, form in manifest.targets.items()}
    targets = {}
    for name, (kind, shape) in stated.items():
        try:
            values = np.concatenate([shard[name] for shard in shards if name in shard]).reshape(examples, *shape)
            targets[name] = values.astype(TEXT if kind == "str" else kind)
        except ValueError:
            raise DataError(f"not every record has the target {name!r}; read these packs apart") from None
    return targets
