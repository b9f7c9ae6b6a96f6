"""Decoded images by id, before any randomness, in memory or on disk. A cache never changes a pixel."""

import mmap
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..images.decode import scale_of
from ..images.pillow import upright_size
from ..images.scan import Tick, scan
from ..images.stores import ArrayImages
from ..source import Source
from ..store import Images
from ..transforms import Transform
from ..transforms.geometry import Size

ALIGNMENT = 64  # TensorFlow slices without copying only at multiples of this.
SAMPLES = 24
GROWTH = 2**24


@dataclass(frozen=True)
class Cache:
    """Decoded images in one flat array, with a table of where each lies."""

    ids: np.ndarray  # int64 [images], sorted
    table: np.ndarray  # int64 [images, 3]: offset, height and width; a height of 0 marks an unreadable image
    pixels: np.ndarray  # uint8, flat
    size: Size | None  # If all images have it, they lie end to end, unreadable ones as black.

    def rows(self, source: Source) -> np.ndarray:
        """Returns each example's row in the table."""
        return np.searchsorted(self.ids, source.image_ids)

    def unreadable(self, source: Source) -> np.ndarray:
        """Marks the examples whose image or target cannot be read."""
        return (self.table[self.rows(source), 1] == 0) | np.isin(np.arange(len(source)), list(source.target.faults()))

    def stacked(self) -> tf.Tensor | None:
        """Returns all images as one tensor, by row, or None if they differ in size."""
        if self.size:
            return _shared(self.pixels.reshape(-1, *self.size, 3))
        if not len(rows := np.flatnonzero(self.table[:, 1])):
            return None
        height, width = self.table[rows[0], 1:].tolist()
        step = 3 * height * width
        if (self.table[rows, 1:] != (height, width)).any() or (self.table[rows, 0] != rows * step).any():
            return None
        return _shared(self.pixels[: (rows[-1] + 1) * step].reshape(-1, height, width, 3))

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns a traceable function from a row to its image. With a `size`, it also takes a vector of rows."""
        # A data set would keep a copy of a tensor. A variable shares its memory, if it is only ever read whole.
        held = tf.Variable(_shared(self.pixels.reshape(-1, *self.size, 3) if self.size else self.pixels), False)
        if self.size:
            return lambda rows: tf.gather(held.value(), rows) if rows.shape.rank else held.value()[rows]
        table = tf.constant(self.table)

        def read(row: tf.Tensor) -> tf.Tensor:
            offset, height, width = tf.unstack(tf.gather(table, row))
            return tf.reshape(tf.slice(held.value(), [offset], [height * width * 3]), [height, width, 3])

        return read


def _shared(array: np.ndarray) -> tf.Tensor:
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())  # Any other way in makes a copy.


def sample_sizes(source: Source) -> list[Size]:
    """Returns the sizes of a few images from all over the source, read from their headers."""
    sizes = []
    for example in np.unique(np.linspace(0, len(source) - 1, SAMPLES).astype(int)):
        with suppress(DataError):  # It is reported when it is decoded.
            sizes.append(upright_size(source.read(example)))
    return sizes


def estimated_bytes(source: Source, transform: Transform) -> int:
    """Returns about how much memory a cache would take, with what the target then holds."""
    sizes = np.array([transform.fixed_size] if transform.fixed_size else sample_sizes(source) or [(0, 0)], float)
    if transform.shrink_to and not transform.fixed_size:
        sizes *= np.minimum(1, transform.shrink_to / np.maximum(1, sizes.min(axis=1, keepdims=True)))
    elif transform.decoded_side and not transform.fixed_size:
        # Other formats than JPEG are decoded whole. `in_memory` then stops at its limit.
        with tf.device("CPU"):
            sizes /= [[int(scale_of(size, transform.decoded_side))] for size in sizes]
    images = int(3 * sizes.prod(axis=1).mean() * len(np.unique(source.image_ids)))
    return images + transform.fix_target(source.target).cached_bytes()


def is_copied(images: Images, transform: Transform) -> TypeGuard[ArrayImages]:
    """Returns whether filling a cache takes no more than one copy of an array."""
    return isinstance(images, ArrayImages) and transform.keeps(images.pixels.shape[1:3])


def in_memory(source: Source, transform: Transform, threads: int, limit: int, tick: Tick | None = None) -> Cache | None:
    """Fills a cache in memory. Returns None if it needs more than `limit` bytes, or than the process can have."""
    ids, size = np.unique(source.image_ids), transform.fixed_size
    try:
        memory = mmap.mmap(-1, len(ids) * size[0] * size[1] * 3 if size else GROWTH, flags=mmap.MAP_PRIVATE)

        def write(offset: int, values: np.ndarray) -> None:
            if (end := offset + values.size) > len(memory):
                memory.resize(end + GROWTH)  # It moves pages, and copies none.
            if end > limit:
                raise MemoryError
            memory[offset:end] = values.reshape(-1).data

        table = fill(source.images, ids, transform, threads, write, tick)
    except (MemoryError, OSError):
        return None
    return Cache(ids, table, np.frombuffer(memory, np.uint8), size)


def fill(
    images: Images,
    ids: np.ndarray,
    transform: Transform,
    threads: int,
    write: Callable[[int, np.ndarray], None],
    tick: Tick | None,
) -> np.ndarray:
    """Decodes the images, hands each to `write` with its offset, and returns the table of where they lie."""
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
