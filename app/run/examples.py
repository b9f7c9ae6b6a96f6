"""A run's examples.npz: which images it trained and validated on, with their targets."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from ..data.fingerprint import Fingerprint
from ..data.io.writing import atomic_write

INHERITED, UNKNOWN = "inherited_", "unknown_"
QUICKLY = 1  # zlib's level.


@dataclass(frozen=True)
class Side:
    """The examples on one side of the split, with a row for each."""

    images: Fingerprint
    paths: np.ndarray  # uint8: the files' paths below their shared folder, each ended by a zero.
    targets: Mapping[str, np.ndarray]
    traits: Mapping[str, np.ndarray]  # To find their copies in other data.

    def path(self, row: int) -> str:
        """Returns the example's path or number, for a message."""
        paths = self.paths.tobytes().split(b"\0")
        return paths[row].decode(errors="replace") if self.paths.size else f"example {row:,}"


Examples = dict[str, Side]
"""By name: `train`, `val`, and `left_out`, the validation data that overlaps with training and is not scored.

A run with a teacher has its `unlabelled` images, and as `taught` the teacher's answer for each image that trains.
A name that starts with `INHERITED` has only the traits and labels of what a parent or a teacher has trained on.
One that starts with `UNKNOWN` has no rows. Its one path is the folder of such a run whose examples were not found.
"""


def write_examples(file: Path, examples: Examples) -> None:
    """Writes the file whole. Hashes are not compressed, since they would not shrink."""
    with atomic_write(file) as opened, zipfile.ZipFile(opened, "w", compresslevel=QUICKLY) as archive:
        for name, side in examples.items():
            sections = {"images": vars(side.images), "targets": side.targets, "traits": side.traits}
            arrays = {f"{section}/{key}": array for section, own in sections.items() for key, array in own.items()}
            for key, array in (arrays | {"paths": side.paths}).items():
                archive.compression = zipfile.ZIP_STORED if key == "images/names" else zipfile.ZIP_DEFLATED
                with archive.open(f"{name}/{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def read_examples(file: Path) -> Examples | None:
    """Returns the examples, or None if the file is missing or damaged."""
    try:
        with np.load(file) as archive:
            arrays = {key: archive[key] for key in archive.files}

        def section(prefix: str) -> dict[str, np.ndarray]:
            return {key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)}

        return {
            name: Side(
                Fingerprint(*(arrays[f"{name}/images/{entry.name}"] for entry in fields(Fingerprint))),
                arrays[f"{name}/paths"],
                section(f"{name}/targets/"),
                section(f"{name}/traits/"),
            )
            for name in dict.fromkeys(["train", *(key.partition("/")[0] for key in arrays)])
        }
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        return None
