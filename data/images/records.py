"""Images inside TFRecord shards, read by their offsets."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import google_crc32c
import numpy as np
import tensorflow as tf

from ..errors import DataError
from .stores import stamp_files

SPAN = np.dtype(
    [
        ("shard", "<i4"),
        ("record", "<i8"),
        ("offset", "<i8"),  # Of the image's own bytes, so that reading it parses nothing.
        ("length", "<i4"),
        ("checksum", "<u4"),
        ("shape", "<i4", 3),  # As raw pixels; zeros if the bytes cannot be those.
    ]
)


def record_place(shard: Path, record: int) -> str:
    return f"{shard}, record {record}"


class RecordImages:
    def __init__(self, shards: Sequence[Path], plain_files: Sequence[Path], spans: np.ndarray, encoded: bool) -> None:
        """`plain_files` are the shards, or their inflated copies; `spans` has a `SPAN` for each image."""
        self.shards = shards
        self.encoded = encoded
        self._plain_files = plain_files
        self._spans = spans

    def __len__(self) -> int:
        return len(self._spans)

    def where(self, index: int) -> str:
        shard, record, *_ = self._spans.item(index)
        return record_place(self.shards[shard], record)

    def extent(self, index: int) -> tuple[str, int, int]:
        """The file that holds the image, and its offset and length there."""
        shard, _, offset, length, _, _ = self._spans.item(index)
        return str(self._plain_files[shard]), offset, length

    def read(self, index: int) -> bytes | np.ndarray:
        shard, _, offset, length, checksum, shape = self._spans.item(index)
        try:
            # Opened for each read: a thousand shards would use up the process's descriptors.
            descriptor = os.open(self._plain_files[shard], os.O_RDONLY)
            try:
                content = os.pread(descriptor, length, offset)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise DataError(f"cannot read {self._plain_files[shard]}: {error.strerror}") from None
        if len(content) != length or google_crc32c.value(content) != checksum:
            raise DataError("the record is damaged, or the shard was rewritten while in use")
        return content if self.encoded else np.frombuffer(content, np.uint8).reshape(shape)

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        dtype, shape = (tf.string, []) if self.encoded else (tf.uint8, self._common_shape())

        def picture_or_nothing(index: np.ndarray) -> np.ndarray:
            try:
                return np.asarray(self.read(int(index)), dtype.as_numpy_dtype)
            except DataError:  # Raised from here, TensorFlow would print its traceback.
                return np.zeros(0, dtype.as_numpy_dtype)

        def read(index: tf.Tensor) -> tf.Tensor:
            image = tf.numpy_function(picture_or_nothing, [index], dtype, stateful=False)
            return tf.ensure_shape(image, shape)  # Fails on nothing.

        return read

    def identity(self) -> str:
        digest = hashlib.sha256(self._spans["length"].tobytes())
        digest.update(self._spans["checksum"].tobytes())
        return digest.hexdigest()

    def stamp(self) -> str:
        return stamp_files([str(shard) for shard in self.shards])

    def _common_shape(self) -> list[int | None]:
        shapes = self._spans["shape"]
        sides = [np.unique(side) for side in shapes[shapes[:, 0] > 0].T]
        return [int(side[0]) if len(side) == 1 else None for side in sides]
