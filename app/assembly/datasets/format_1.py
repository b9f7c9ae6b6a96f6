"""The data's half of the migration. Format 1 stores only a digest of each split, so its examples are found again."""

import hashlib
import os
from collections.abc import Mapping

import numpy as np

from ...data.formats.listing.groups import GROUP_PREFIX, groups_of
from ...data.images.records import RecordImages
from ...data.images.stores import ArrayImages, FileImages
from ...data.source import Source, target_bytes
from ...data.split import assign_folds, by_strata
from ...data.synthetic import SYNTHETIC
from ...tasks import Task


def held_out(task: Task, source: Source) -> np.ndarray:
    """Marks what such a run held out, if its data reads as it did. It knew nothing of copies."""
    config, strata = task.config, task.strata(source)
    how = (config.split_seed, task.groups(source), False if strata is None else strata)
    if config.folds:
        return assign_folds(source, config.folds, *how) == config.fold
    return by_strata(source, config.val_fraction or 0.0, *how, deal=groups_of(source) is not None)


def identity(source: Source, former_sizes: Mapping[str, int]) -> dict:
    """Returns what such a run stored of these examples. `former_sizes` are those of files repaired since."""
    digest = hashlib.sha256(_of_images(source, former_sizes).encode())
    arrays = [source.image_ids, source.labels]
    if source.boxes:
        arrays += [source.boxes.offsets, source.boxes.labels, source.boxes.ignored]
        arrays += [np.round(source.boxes.corners * 1e4)] if source.labels is None else []
    for array in arrays:
        digest.update(b"" if array is None else np.asarray(array, "<i8").tobytes())
    for name, column in sorted(source.targets.items()):
        if not name.startswith(GROUP_PREFIX):
            digest.update(ascii(name).encode())
            for piece in target_bytes(column):
                digest.update(piece)
    return {"examples": len(source), "digest": digest.hexdigest()[:32]}


def _of_images(source: Source, former_sizes: Mapping[str, int]) -> str:
    images = source.images
    if isinstance(images, FileImages):
        names = [images.name(index) for index in range(len(images))]
        sizes = np.array([former_sizes.get(name, images.size(index)) for index, name in enumerate(names)], "<i8")
        return hashlib.sha256(sizes.tobytes() + b"".join(os.fsencode(name) + b"\0" for name in names)).hexdigest()
    if isinstance(images, RecordImages):
        return hashlib.sha256(images.spans["length"].tobytes() + images.spans["checksum"].tobytes()).hexdigest()
    if not isinstance(images, ArrayImages):
        return ""  # Joined data, which that format never had.
    if source.format == SYNTHETIC:
        return f"{images.name} {images.pixels.shape}"
    digest = hashlib.sha256(repr(images.pixels.shape).encode())
    digest.update(images.pixels.reshape(-1).data)
    return digest.hexdigest()
