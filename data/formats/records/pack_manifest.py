"""The file that makes a folder of shards a pack: its version, its classes and its shards."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...io.files import file_size
from ...io.text import read_text

MANIFEST_NAME = "tapewright-pack.json"
PACK_FORMAT = 1


@dataclass(frozen=True)
class Manifest:
    classes: tuple[str, ...]  # A record's label is a position in these.
    shards: dict[str, int]  # The records in each file.
    targets: dict[str, tuple[str, list[int]]] = field(default_factory=dict)  # Each column's type, and a row's shape.

    def text(self) -> str:
        content = {"format": PACK_FORMAT, "classes": self.classes, "shards": self.shards}
        return json.dumps(content | ({"targets": self.targets} if self.targets else {}), indent=2) + "\n"

    def shards_in(self, folder: Path) -> list[Path]:
        shards = [folder / name for name in self.shards]
        if missing := [shard.name for shard in shards if file_size(shard) < 0]:
            raise DataError(
                f"{folder}: the pack is incomplete: {len(missing)} of its {len(shards)} shards are missing, such as "
                f"{missing[0]}; copy it again, or pack again into a new folder"
            )
        return shards


def classes_of(manifests: Iterable[Manifest | None]) -> list[str]:
    """Returns the classes of all these packs, each once."""
    return list(dict.fromkeys(name for manifest in manifests if manifest for name in manifest.classes))


def read_manifest(folder: Path) -> Manifest | None:
    """Returns the folder's manifest, or None if it is no pack."""
    path = folder / MANIFEST_NAME
    if not path.exists():
        return None
    text = read_text(path)
    try:
        content = json.loads(text)
        if (version := content["format"]) <= PACK_FORMAT:
            shards = {name: int(records) for name, records in content["shards"].items()}
            if any("/" in name for name in shards):
                raise ValueError("a shard outside the pack")
            stated = content.get("targets", {}).items()
            targets = {name: (np.dtype(kind).name, list(map(int, shape))) for name, (kind, shape) in stated}
            return Manifest(tuple(map(str, content["classes"])), shards, targets)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DataError(f"{path}: the file is damaged; copy it again, or pack again into a new folder") from None
    raise DataError(f"{path}: the pack has format {version}, and this Tapewright reads up to {PACK_FORMAT}; upgrade it")
