"""Images inside TFRecord shards, read by their offsets."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import google_crc32c
import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..fingerprint import Fingerprint, digest, hashes
from ..io.framing import FOOTER, HEADER, frame
from ..io.memo import remembered

SPAN = np.dtype(
    [
        ("shard", "<i4"),
        ("record", "<i8"),
        ("start", "<i8"),  # Of the record's header, in the shard.
        ("record_length", "<i4"),
        ("offset", "<i4"),  # Of the image's own bytes within the record, so that reading it parses nothing.
        ("length", "<i4"),
        ("checksum", "<u4"),  # The image's CRC-32C.
        ("word_sum", "<i8"),
        ("shape", "<i4", 3),  # As raw pixels; zeros if the bytes cannot be those.
    ]
)
_ROW_WORDS = 61  # A prime, so that an image's rows seldom line up with these.
_WEIGHTS = np.arange(1, 2 * _ROW_WORDS, 2, dtype=np.int64)


def record_place(shard: Path, record: int) -> str:
    return f"{shard}, record {record}"


def word_sum(image: bytes) -> int:
    """Returns a weighted sum of the image's 64-bit words, which tells it from another that took its place.

    A graph has no op for a CRC. It has `tf.fingerprint`, but indexing with that would start TensorFlow's devices.
    """
    words = np.frombuffer(image + bytes(-len(image) % (8 * _ROW_WORDS)), "<i8")
    return int(words.reshape(-1, _ROW_WORDS).sum(axis=0) @ _WEIGHTS)


def _traced_word_sum(image: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    padded = tf.cast(length + -length % (8 * _ROW_WORDS), tf.int32)
    words = tf.raw_ops.DecodePaddedRaw(input_bytes=image, fixed_length=padded, out_type=tf.int64)
    return tf.reduce_sum(tf.reduce_sum(tf.reshape(words, [-1, _ROW_WORDS]), 0) * _WEIGHTS)


def _read_record(file: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Reads one record, and checks it against its CRC. The file is open only meanwhile.

    No other op reads from an offset. A memory map would be cheaper, but kills the process if the file is cut short.
    """
    one_string = {"output_types": [tf.string], "output_shapes": [[]]}
    records = tf.raw_ops.TFRecordDatasetV2(filenames=file, compression_type="", buffer_size=0, byte_offsets=start)
    first = tf.raw_ops.TakeDataset(input_dataset=records, count=1, **one_string)
    return tf.raw_ops.DatasetToSingleElement(dataset=first, **one_string)[0]


@dataclass(eq=False, repr=False)
class RecordImages:
    """`Images` inside TFRecord shards. Each read checks that the record is sound, and is the one that was indexed."""

    shards: Sequence[Path]
    plain_files: Sequence[Path]  # The shards, or their inflated copies.
    spans: np.ndarray  # A `SPAN` for each image.
    encoded: bool

    def __len__(self) -> int:
        return len(self.spans)

    def where(self, index: int) -> str:
        shard, record, *_ = self.spans.item(index)
        return record_place(self.shards[shard], record)

    def extent(self, index: int) -> tuple[str, int, int]:
        """Returns the file that holds the image, and its offset and length there."""
        shard, _, start, _, offset, length, *_ = self.spans.item(index)
        return str(self.plain_files[shard]), start + HEADER.size + offset, length

    def read(self, index: int) -> bytes | np.ndarray:
        shard, _, start, record_length, offset, length, checksum, _, shape = self.spans.item(index)
        try:
            # Opened for each read: a thousand shards would use up the process's descriptors.
            with open(self.plain_files[shard], "rb", buffering=0) as file:
                framed = os.pread(file.fileno(), HEADER.size + record_length + FOOTER.size, start)
        except OSError as error:
            raise DataError(f"cannot read {self.plain_files[shard]}: {error.strerror}") from None
        record = framed[HEADER.size : -FOOTER.size]
        image = record[offset : offset + length]
        # The whole record is checked, as in the graph, so that whatever fails there is explained here.
        if frame(record) != framed or google_crc32c.value(image) != checksum:
            raise DataError("the record is damaged, or the shard was rewritten while in use")
        return image if self.encoded else np.frombuffer(image, np.uint8).reshape(shape)

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        columns = [self.spans[name] for name in ("shard", "start", "offset", "length", "word_sum")]
        with tf.device("CPU"):
            # TensorFlow takes "gs:" for a scheme, and drops "link/.." from a path without following the link.
            files = tf.constant([os.fsencode(os.path.realpath(file)) for file in self.plain_files])
            table = tf.constant(np.stack(columns, axis=1))
            shapes = None if self.encoded else tf.constant(self.spans["shape"])
        common_shape = None if self.encoded else self._common_shape()

        def read(index: tf.Tensor) -> tf.Tensor:
            shard, start, offset, length, expected = tf.unstack(tf.gather(table, index))
            image = tf.strings.substr(_read_record(tf.gather(files, shard), start), offset, length)
            # A shard that was rewritten may have another sound record here.
            same = _traced_word_sum(image, length) == expected
            with tf.control_dependencies([tf.raw_ops.Assert(condition=same, data=["the shard was rewritten"])]):
                image = tf.identity(image)
            if shapes is None:
                return image
            pixels = tf.reshape(tf.io.decode_raw(image, tf.uint8), tf.gather(shapes, index))
            return tf.ensure_shape(pixels, common_shape)

        return read

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint

    def stamp(self) -> str:
        return digest(self.encoded, self.spans["shape"], self._fingerprint.contents)

    def content_hashes(self) -> np.ndarray:
        """Returns for each image the hash that it would have as a file or in an array. That reads them all, once."""

        def content(index: int) -> bytes:
            try:
                return bytes(self.read(index))
            except DataError:
                return os.fsencode(self.where(index))

        return remembered(digest("contents", self.stamp()), lambda: hashes(map(content, range(len(self)))))

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        """Builds the fingerprint from the index, which has read every image already."""
        length, checksum, words = (self.spans[name].astype(np.uint64) for name in ("length", "checksum", "word_sum"))
        return Fingerprint.of_contents((checksum << np.uint64(32) | length) ^ words)

    def _common_shape(self) -> list[int | None]:
        shapes = self.spans["shape"]
        sides = [np.unique(side) for side in shapes[shapes[:, 0] > 0].T]
        return [int(side[0]) if len(side) == 1 else None for side in sides]
