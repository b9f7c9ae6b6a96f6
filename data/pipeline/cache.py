"""Decoded images by id, before any randomness, in memory or on disk. A cache never changes a pixel."""

import hashlib
import logging
import mmap
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeGuard

import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..images.pillow import Conversion, upright_size
from ..images.scan import Tick, scan
from ..images.stores import ArrayImages
from ..io.writing import atomic_write, file_lock, make_folder
from ..source import Images, Source
from ..transforms import Transform
from ..transforms.geometry import Size

log = logging.getLogger(__name__)

LAYOUT = 1  # Part of each file's name: raise it when the layout or a decoder's pixels change.
ALIGNMENT = 64  # TensorFlow slices without copying only at multiples of this.
SAMPLES = 24
FIRST_RELEASE = Conversion(reduce_turned=False)


@dataclass(frozen=True)
class Cache:
    """Decoded images in one flat array, with a table of where each lies."""

    ids: np.ndarray  # int64 [images], sorted
    table: np.ndarray  # int64 [images, 3]: offset, height and width; a height of 0 marks an unreadable image
    pixels: np.ndarray  # uint8, flat
    size: Size | None  # If all images have it, they lie end to end, unreadable ones as black.

    def rows(self, source: Source) -> np.ndarray:
        return np.searchsorted(self.ids, source.image_ids)

    def unreadable(self, source: Source) -> np.ndarray:
        """For each example."""
        return self.table[self.rows(source), 1] == 0

    def stacked(self) -> tf.Tensor | None:
        """All images as one tensor, by row, if they are of one size."""
        rows = np.flatnonzero(self.table[:, 1])
        if not self.size and not len(rows):
            return None
        height, width = self.size or self.table[rows[0], 1:].tolist()
        step = 3 * height * width
        regular = (self.table[rows, 1:] == (height, width)).all() and (self.table[rows, 0] == rows * step).all()
        if not (self.size or regular):
            return None
        count = len(self.ids) if self.size else rows[-1] + 1
        return _shared(self.pixels[: count * step].reshape(count, height, width, 3))

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """Traced: from a row to its image. With a `size`, also from a vector of rows to a batch."""
        pixels = _shared(self.pixels.reshape(-1, *self.size, 3) if self.size else self.pixels)
        if self.size:
            return lambda rows: tf.gather(pixels, rows) if rows.shape.rank else pixels[rows]
        table = tf.constant(self.table)

        def read(row: tf.Tensor) -> tf.Tensor:
            offset, height, width = tf.unstack(tf.gather(table, row))
            return tf.reshape(tf.slice(pixels, [offset], [height * width * 3]), [height, width, 3])

        return read


def _shared(array: np.ndarray) -> tf.Tensor:
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())  # Any other way in makes a copy.


def sample_sizes(source: Source) -> list[Size]:
    """The sizes of a few images from all over the source, read from their headers."""
    sizes = []
    for image_id in source.image_ids[np.unique(np.linspace(0, len(source) - 1, SAMPLES).astype(int))]:
        try:
            sizes.append(upright_size(source.images.read(int(image_id))))
        except DataError:
            continue  # It is reported when it is decoded.
    return sizes


def estimated_bytes(source: Source, transform: Transform) -> int:
    sizes = np.array([transform.fixed_size] if transform.fixed_size else sample_sizes(source) or [(0, 0)], float)
    if transform.shrink_to and not transform.fixed_size:
        sizes *= np.minimum(1, transform.shrink_to / np.maximum(1, sizes.min(axis=1, keepdims=True)))
    return int(3 * sizes.prod(axis=1).mean() * len(np.unique(source.image_ids)))


def is_copied(images: Images, transform: Transform) -> TypeGuard[ArrayImages]:
    """Whether filling a cache takes no more than one copy of an array."""
    return isinstance(images, ArrayImages) and transform.keeps(images.pixels.shape[1:3])


def in_memory(source: Source, transform: Transform, threads: int, limit: int, tick: Tick | None = None) -> Cache | None:
    """None if the images turn out to need more than `limit` bytes."""
    ids, size = np.unique(source.image_ids), transform.fixed_size
    # Pages that are never written cost nothing, so the whole allowance can be reserved.
    length = len(ids) * size[0] * size[1] * 3 if size else limit
    pixels = np.frombuffer(mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE), np.uint8)

    def write(offset: int, values: np.ndarray) -> None:
        if offset + values.size > length:
            raise MemoryError
        pixels[offset : offset + values.size] = values.reshape(-1)

    try:
        return Cache(ids, _fill(source.images, ids, transform, threads, write, tick), pixels, size)
    except MemoryError:
        return None


def on_disk(source: Source, transform: Transform, threads: int, folder: Path, tick: Tick | None = None) -> Cache:
    """The table is written last, under its final name, so a cache that was cut short is never used."""
    ids = np.unique(source.image_ids)
    conversion = [] if transform.conversion == FIRST_RELEASE else [transform.conversion]  # Its caches keep their names.
    name = _digest(LAYOUT, source.images.where(int(ids[0])), transform.cache_key, *conversion, ids.tobytes())
    stem = folder / f"{name}-{_digest(source.images.stamp())}"
    try:
        make_folder(folder)
        with file_lock(folder / f"{name}.lock"):
            if (table := _read_table(stem)) is None:
                stale = list(folder.glob(f"*{name}-*"))  # Also the hidden files of a fill that was killed.
                log.info(
                    "%s the cache in %s.", "The data or its cache changed: rebuilding" if stale else "Filling", folder
                )
                for file in stale:
                    file.unlink()
                table = _write_files(stem, source.images, ids, transform, threads, tick)
            pixels = np.memmap(stem.with_suffix(".pixels"), np.uint8, "c")
    except OSError as error:
        raise DataError(f"--cache={folder}: {error.strerror or error}. Make room, or choose another folder.") from None
    return Cache(ids, table, pixels, transform.fixed_size)


def _read_table(stem: Path) -> np.ndarray | None:
    try:
        with np.load(stem.with_suffix(".npz")) as saved:
            return saved["table"] if saved["bytes"] == stem.with_suffix(".pixels").stat().st_size else None
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def _write_files(
    stem: Path, images: Images, ids: np.ndarray, transform: Transform, threads: int, tick: Tick | None
) -> np.ndarray:
    with atomic_write(stem.with_suffix(".pixels")) as file:

        def write(offset: int, values: np.ndarray) -> None:
            file.seek(offset)
            file.write(values.reshape(-1).data)

        table = _fill(images, ids, transform, threads, write, tick)
        size = transform.fixed_size
        length = len(ids) * size[0] * size[1] * 3 if size else max(1, file.tell())
        file.truncate(length)
    with atomic_write(stem.with_suffix(".npz")) as file:
        np.savez(file, table=table, bytes=length)
    return table


def _fill(
    images: Images,
    ids: np.ndarray,
    transform: Transform,
    threads: int,
    write: Callable[[int, np.ndarray], None],
    tick: Tick | None,
) -> np.ndarray:
    table, end, shapes = np.zeros((len(ids), 3), np.int64), 0, set()
    if is_copied(images, transform):
        write(0, np.repeat(images.pixels[ids], 3 // images.pixels.shape[3], axis=3))
        table[:, 1:] = images.pixels.shape[1:3]
        return table
    for rows, batch in scan(images, ids, transform.fix, threads, tick):
        for row, image in zip(rows.tolist(), batch, strict=True):
            shapes.add(image.shape)
            offset = row * image.size if len(shapes) == 1 else end + -end % ALIGNMENT
            write(offset, image)
            table[row], end = (offset, *image.shape[:2]), offset + image.size
    return table


def _digest(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
