"""`Source.targets` in a pack: a flat feature for each column, whose type and shape the manifest gives."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import DataError
from ...label_matrix import matrix_kind
from ...source import TEXT, Source
from .pack_manifest import Manifest

TARGET_PREFIX = "image/target/"


def describe_targets(source: Source) -> dict[str, tuple[str, list[int]]]:
    return {
        name: ("str" if column.dtype.kind in "UT" else column.dtype.name, list(column.shape[1:]))
        for name, column in _further(source).items()
    }


def write_targets(features: Any, source: Source, example: int) -> None:
    for name, column in _further(source).items():
        feature, values = features[TARGET_PREFIX + name], np.ravel(column[example]).tolist()
        if column.dtype.kind in "UT":
            feature.bytes_list.value.extend(value.encode(errors="replace") for value in values)
        elif column.dtype.kind == "f":
            feature.float_list.value.extend(values)
        else:
            feature.int64_list.value.extend(map(int, values))


def _further(source: Source) -> dict[str, np.ndarray]:
    """Tags and numbers that are the labels have features of their own."""
    return {name: column for name, column in source.targets.items() if name != matrix_kind(source)}


def join_targets(
    shards: Sequence[Mapping[str, np.ndarray]], examples: int, manifests: Sequence[Manifest | None]
) -> dict[str, np.ndarray]:
    """From each shard's flat values to the columns that the manifests state."""
    stated = {name: form for manifest in manifests if manifest for name, form in manifest.targets.items()}
    targets = {}
    for name, (kind, shape) in stated.items():
        try:
            values = np.concatenate([shard[name] for shard in shards if name in shard]).reshape(examples, *shape)
            targets[name] = values.astype(TEXT if kind == "str" else kind)
        except ValueError:
            raise DataError(f"not every record has the target {name!r}; read these packs apart") from None
    return targets
