"""Reads a JPEG's EXIF orientation inside a graph, and turns pixels and windows by it."""

import numpy as np
import tensorflow as tf

from .branches import whole_branches

UNKNOWN, UPRIGHT = 0, 1
METADATA_BYTES = 2**20

# `\C` is any byte; the EXIF entry is big- or little-endian, a short or a long.
_MAY_BE_TURNED = (
    r"\C*(\x01\x12\x00[\x03\x04]\x00\x00\x00\x01\x00(\x00\x00)?[\x02-\x08]"
    r"|\x12\x01[\x03\x04]\x00\x01\x00\x00\x00[\x02-\x08]"
    r"|tiff:Orientation(=\"|>)[2-8]|Raw profile type exif)\C*"
)
_MOST_SEGMENTS = 64
_TABLE_BYTES = 4096  # Well over what a JPEG's tables take: a few writers put metadata between or after them.
_EXIF_START = b"Exif\0\0"
JPEG_END = b"\xff\xd9"
_ORIENTATION_TAG, _SHORT, _LONG = 0x0112, 3, 4
_TYPE_BYTES = (8, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 8)  # By TIFF type. Unknown ones count as the widest.
# An entry's tag, type, count and long value, and the short that may stand in its place: (first byte, bytes).
_FIELDS = ((0, 2), (2, 2), (4, 4), (8, 4), (8, 2))
_ENTRY_BYTES = 12
# By orientation: whether the upright image runs against the stored one from top to bottom, and from left to right.
_REVERSED = np.array([[turn in (3, 4, 7, 8), turn in (2, 3, 6, 7)] for turn in range(9)])


def may_be_turned(data: tf.Tensor, length: tf.Tensor | int = METADATA_BYTES) -> tf.Tensor:
    """Returns whether anything in the first `length` bytes of a file looks like an orientation other than upright."""
    return tf.strings.regex_full_match(tf.strings.substr(data, 0, length), _MAY_BE_TURNED)


# Traced once, for all the streams of a process.
@tf.function(input_signature=[tf.TensorSpec([], tf.string)], autograph=False)
def jpeg_orientation(jpeg: tf.Tensor) -> tf.Tensor:
    """Returns the EXIF orientation as Pillow reads it, from 1 to 8.

    It is `UNKNOWN` if only XMP, or damaged or misplaced EXIF data, may state a turn. So it is if the file may be turned
    and has no end marker: Pillow reads some of those, and TensorFlow none.
    """

    def from_metadata() -> tf.Tensor:
        exif, end, searched = _find_exif(jpeg)
        stated = tf.cond(exif != b"", lambda: _stated_orientation(exif), lambda: tf.constant(UNKNOWN))
        unsure = may_be_turned(jpeg, tf.where((stated == UNKNOWN) | _lacks_end(jpeg, end), searched, 0))
        return tf.where(unsure, UNKNOWN, tf.maximum(stated, UPRIGHT))

    is_bare = tf.strings.substr(jpeg, 20, 2) == b"\xff\xdb"  # The tables follow a JFIF header, with no metadata.
    with whole_branches():
        return tf.cond(is_bare, lambda: tf.constant(UPRIGHT), from_metadata)


def swap_sides(sides: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Converts a (y, x) or a (height, width) between the stored image and the upright one."""
    return tf.where(orientation >= 5, tf.reverse(sides, [0]), sides)


def stored_window(window: tf.Tensor, size: tf.Tensor, orientation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the corner and extent, as stored, of a window (y, x, height, width) of an upright image of `size`."""
    corner, extent = tf.split(window, 2)
    corner = tf.where(tf.gather(_REVERSED, orientation), size - corner - extent, corner)
    return swap_sides(corner, orientation), swap_sides(extent, orientation)


def turn_upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns stored pixels [height, width, 3], or a window of them, upright."""

    def turned() -> tf.Tensor:
        rows, columns = tf.unstack(swap_sides(tf.gather(_REVERSED, orientation), orientation))
        size = tf.shape(pixels)[:2]
        height, width = tf.unstack(size)
        # Gathering rows is several times faster than `tf.reverse` along them.
        down = tf.gather(pixels, tf.where(rows, height - 1 - tf.range(height), tf.range(height)))
        in_line = tf.reshape(tf.cond(columns, lambda: tf.reverse(down, [1]), lambda: down), [1, -1, 3])
        # Dealing the pixels out to `width` rows transposes them, faster than `tf.transpose`. To one row, it is free.
        dealt = tf.raw_ops.SpaceToBatchND(
            input=in_line, block_shape=[tf.where(orientation >= 5, width, 1)], paddings=[[0, 0]]
        )
        return tf.reshape(dealt, [*tf.unstack(swap_sides(size, orientation)), 3])

    return tf.cond(orientation == UPRIGHT, lambda: pixels, turned)


def _lacks_end(jpeg: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    """Returns whether no end marker follows `start`. A thumbnail before it has its own, and a trailer may follow."""

    def search() -> tf.Tensor:
        rest = tf.strings.substr(jpeg, [start], [tf.strings.length(jpeg)])
        return tf.size(tf.raw_ops.StringSplitV2(input=rest, sep=JPEG_END, maxsplit=1).values) == 1

    return tf.cond(tf.strings.substr(jpeg, -2, 2) == JPEG_END, lambda: tf.constant(False), search)


def _find_exif(jpeg: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the first EXIF segment, if any; where the leading metadata ends; and how far any may reach."""

    def segment_at(position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        words = tf.io.decode_raw(tf.strings.substr(jpeg, position, 4), tf.uint16, little_endian=False)
        marker, length = tf.unstack(tf.cast(words, tf.int32), 2)
        return marker, length

    def is_metadata(_position: tf.Tensor, marker: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
        return (marker // 16 == 0xFFE) | (marker == 0xFFFE)  # An application's segment, or a comment.

    def step(position: tf.Tensor, marker: tf.Tensor, length: tf.Tensor, exif: tf.Tensor) -> tuple[tf.Tensor, ...]:
        is_exif = (marker == 0xFFE1) & (tf.strings.substr(jpeg, position + 4, len(_EXIF_START)) == _EXIF_START)
        exif = tf.where(is_exif & (exif[0] == 0), tf.stack([position + 10, tf.maximum(length - 8, 0)]), exif)
        position += 2 + length
        return position, *segment_at(position), exif

    start = tf.where(tf.strings.substr(jpeg, 2, 4) == b"\xff\xe0\0\x10", 20, 2)  # Past the usual JFIF header.
    end, marker, _, exif = tf.while_loop(
        is_metadata, step, (start, *segment_at(start), tf.zeros([2], tf.int32)), maximum_iterations=_MOST_SEGMENTS
    )
    at_tables = (marker >= 0xFFC0) & (marker <= 0xFFDD)
    return tf.strings.substr(jpeg, *tf.unstack(exif)), end, tf.where(at_tables, end + _TABLE_BYTES, METADATA_BYTES)


def _stated_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Returns the orientation in the first directory, which describes the image and not the thumbnail."""
    size = tf.cast(tf.strings.length(exif), tf.float64)
    signature = tf.strings.substr(exif, 0, 4)
    big_endian = signature == b"MM\0*"
    weights = tf.where(big_endian, _byte_weights("big"), _byte_weights("little"))

    def entries(start: tf.Tensor | float, count: tf.Tensor | float) -> list[tf.Tensor]:
        """Returns a vector for each of `_FIELDS`. What lies past the end reads as zeros."""
        length = tf.cast(_ENTRY_BYTES * tf.maximum(count, 1), tf.int32)
        content = tf.strings.substr(exif, tf.cast(tf.minimum(size, start), tf.int32), length)
        table = tf.reshape(tf.io.decode_raw(content, tf.uint8, fixed_length=length), [-1, _ENTRY_BYTES])
        return tf.unstack(tf.matmul(weights, tf.cast(table, tf.float64), transpose_b=True), len(_FIELDS))

    # The directory's offset lies where an entry has its count, and the number of entries where it has its tag.
    directory = entries(0.0, 1.0)[2][0]
    count = entries(directory, 1.0)[0][0]
    tags, types, counts, longs, shorts = entries(directory + 2, count)
    widths = tf.gather(tf.constant(_TYPE_BYTES, tf.float64), tf.cast(tf.minimum(types, len(_TYPE_BYTES) - 1), tf.int32))
    # Pillow gives up at an entry that points past the end, and then sees no orientation.
    within = tf.reduce_all((counts * widths <= 4) | (longs + counts * widths <= size))
    whole = (count > 0) & (directory + 2 + _ENTRY_BYTES * count <= size)
    chosen = tf.cast(tags == _ORIENTATION_TAG, tf.float64)
    values = tf.where(counts == 1, tf.where(types == _SHORT, shorts, tf.where(types == _LONG, longs, 0)), 0)
    value = tf.reduce_sum(chosen * values)
    sound = (big_endian | (signature == b"II*\0")) & whole & within & (tf.reduce_sum(chosen) == 1) & (value <= 8)
    return tf.cast(tf.where(sound, value, UNKNOWN), tf.int32)


def _byte_weights(order: str) -> np.ndarray:
    """Returns the matrix that makes an entry's fields of its bytes."""
    weights = np.zeros((len(_FIELDS), _ENTRY_BYTES))
    for row, (first, width) in zip(weights, _FIELDS, strict=True):
        row[first : first + width] = 256.0 ** np.arange(width)[:: -1 if order == "big" else 1]
    return weights
