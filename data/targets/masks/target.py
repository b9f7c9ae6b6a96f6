"""Masks as a target: their classes, their reading and warping in a stream, and their place in a pack."""

import io
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf
from PIL import Image

from ...errors import DataError, Problem
from ...io.pictures import opened
from ...store import Images
from ..base import Example
from ..stackable import Stackable
from ..warp import Warp
from .census import MOST_THREADS, Census
from .coding import IGNORED, UNKNOWN, Coding
from .decoding import COLOUR, PNG_HEADER, WHITE, Way, mask_values, png_chunk, traced_values, values_named

PACKED_CODING = "tapewright"  # The keyword of a packed PNG's text.
ALIGNMENT = 32  # Pixels. TensorFlow slices without copying only at multiples of 64 bytes.
TIE = 2e-7  # Windows are float32, so a centre that lies on the edge between two pixels may come out this much short.


@dataclass(frozen=True)
class Masks(Stackable):
    """An example has `masks`: int16 [height, width], the class of each pixel or `IGNORED`.

    `images.pairs.with_masks` makes one from a store of masks. On a `canvas`, each mask is stretched to that size, and
    until it is warped takes a byte a pixel if the classes fit in one.
    """

    kind = noun = "masks"
    counted_noun = "pixels"
    needs_names = True

    store: Images
    ids: np.ndarray  # int64 [examples], into `store`
    coding: Coding
    census: Census

    @property
    def values(self) -> tuple[int, ...]:
        """The data's own id or colour of each class, or -1 for a class that it does not know."""
        return self.coding.values

    @property
    def in_colour(self) -> bool:
        """Whether `values` are colours, which `colour_of` gives."""
        return self.coding.in_colour

    # Choosing examples and classes

    @property
    def is_empty(self) -> bool:
        return not self.counts().any()

    @property
    def background(self) -> str | None:
        return self.names[self.values.index(0)] if 0 in self.values else None

    def take(self, examples: np.ndarray) -> Self:
        return replace(self, ids=self.ids[examples])

    def with_classes(self, names: tuple[str, ...]) -> Self:
        """Returns the target numbered by these names. The pixels of other classes are ignored."""
        return replace(self, names=names, coding=self.coding.renumbered(self.positions_in(names), len(names)))

    def ignoring(self, label: int | str) -> Self:
        """Returns the target without the class that has this name or value."""
        name_by_value = dict(zip(self.values, self.names, strict=True))
        ignored = {name_by_value[value] for value in values_named(str(label), name_by_value)}
        return self.with_classes(tuple(name for name in self.names if name not in ignored))

    def refuse_unlike(self, training: Self) -> None:
        """Raises if 255 was taken for the object for want of any other, though training ignores it."""
        if WHITE in self.values and WHITE not in training.values and WHITE in training.held()[1]:
            examples, values, _ = self.held()
            what = "255 would be the object here, but training ignores it. Save all masks alike, or pass"
            raise DataError(f"{self.where(examples[np.argmax(values == WHITE)])}: {what} --ignore_label=255")

    def held(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns for each value in each mask: the example, the value, and its pixels there."""
        examples, entries = self.census.entries_of(self.ids)
        return examples, entries["colour" if self.coding.by_colour else "value"], entries["pixels"]

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each class once for each mask that has it."""
        examples, values, _ = self.held()
        classes, count = self.coding.classes(values), max(1, len(self.names))
        return np.divmod(np.unique((examples * count + classes)[classes >= 0]), count)

    def counts(self) -> np.ndarray:
        """Returns each class's pixels, at the masks' own size."""
        _, values, pixels = self.held()
        classes = self.coding.classes(values)
        return np.bincount(classes[classes >= 0], pixels[classes >= 0], len(self.names)).astype(np.int64)

    def strata(self, groups: int) -> np.ndarray:
        """Returns for each example the rank of its class that the fewest masks have, counted from 1."""
        examples, classes = self.occurrences()
        ranks = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
        strata = np.zeros(len(self.ids), np.int64)
        np.maximum.at(strata, examples, 1 + ranks[classes])
        return strata

    # Training

    def where(self, example: int) -> str:
        return self.store.where(int(self.ids[example]))

    def read(self, example: int) -> np.ndarray:
        """Returns an example's mask at its own size. Raises `DataError` with the cause; the caller adds the place."""
        index = int(self.ids[example])
        classes = self.coding.classes(mask_values(self.store.read(index), self.coding.by_colour))
        if classes.shape != tuple(self.census.masks["size"][index]) or classes.min() == UNKNOWN:
            raise DataError("the mask was rewritten while in use")
        return classes

    def reader(self, cached: bool) -> Callable[[tf.Tensor], Example]:
        rows = self.census.masks[self.ids]
        if self.canvas and cached:
            held = self._stacked(self.canvas)
            return lambda at: {self.kind: tf.gather(held.value(), at) if at.shape.rank else held.value()[at]}
        sizes = tf.constant(rows["size"], tf.int64)
        read = self._from_memory(rows["size"]) if cached else self._from_store(rows)

        def mask_of(example: tf.Tensor) -> Example:
            mask = tf.reshape(read(example), sizes[example])
            if self.canvas and (rows["size"] != self.canvas).any():
                down, across = (_centres(sizes[example, n], self.canvas[n]) for n in (0, 1))
                mask = tf.gather(tf.gather(mask, down), across, axis=1)
            return {self.kind: tf.ensure_shape(tf.cast(mask, self._dtype), self.canvas or [None, None])}

        return mask_of

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(np.int8 if self.canvas and len(self.names) <= 128 else np.int16)

    def _from_store(self, rows: np.ndarray) -> Callable[[tf.Tensor], tf.Tensor]:
        read, coding, ways = self.store.reader(), self.coding, set(map(Way, np.unique(rows["way"]).tolist()))
        ids, how = tf.constant(self.ids, tf.int64), tf.constant(np.column_stack([rows["way"], rows["start"]]), tf.int32)

        def classes(example: tf.Tensor) -> tf.Tensor:
            way, start = tf.unstack(how[example])
            values = tf.reshape(traced_values(read(ids[example]), way, start, ways, coding.by_colour), [-1])
            if coding.stored[-1] < COLOUR // 256:
                found = tf.gather(coding.classes(np.arange(-1, coding.stored[-1] + 1)), values + 1)
            else:
                places = tf.searchsorted(coding.stored, values)
                is_known = tf.gather(coding.stored, places) == values
                found = tf.where(is_known, tf.gather(coding.positions, places), np.int16(UNKNOWN))
            is_sound = tf.reduce_min(found) > UNKNOWN
            with tf.control_dependencies([tf.raw_ops.Assert(condition=is_sound, data=["the mask was rewritten"])]):
                return tf.identity(found)

        return classes

    def _from_memory(self, sizes: np.ndarray) -> Callable[[tf.Tensor], tf.Tensor]:
        _, firsts, row_of = np.unique(self.ids, return_index=True, return_inverse=True)
        areas = sizes.prod(axis=1)[firsts]
        ends = np.cumsum(areas + -areas % ALIGNMENT)
        starts, flat = np.append(0, ends)[:-1], np.full(ends.max(initial=0), IGNORED, np.int16)

        def keep(row: int, mask: np.ndarray) -> None:
            flat[starts[row] : starts[row] + mask.size] = mask.ravel()

        self._read_each(firsts, keep)
        held, spans = tf.Variable(flat, False), tf.constant(np.column_stack([starts, areas])[row_of])
        return lambda example: tf.slice(held.value(), spans[example, :1], spans[example, 1:])

    def _stacked(self, size: tuple[int, int]) -> tf.Variable:
        masks = np.full((len(self.ids), *size), IGNORED, self._dtype)
        self._read_each(np.arange(len(masks)), lambda row, mask: np.copyto(masks[row], _stretched(mask, size)))
        return tf.Variable(masks, False)  # A data set would keep a copy of a tensor.

    def _read_each(self, examples: np.ndarray, keep: Callable[[int, np.ndarray], None]) -> None:
        """Hands `keep` each of these examples' masks that can be read, after its position among them."""

        def read(row: int) -> None:
            with suppress(DataError):  # `faults` names it.
                keep(row, self.read(examples[row]))

        with ThreadPoolExecutor(MOST_THREADS) as pool:
            list(pool.map(read, range(len(examples))))

    def cached_bytes(self) -> int:
        if self.canvas:
            return len(self.ids) * self.canvas[0] * self.canvas[1] * self._dtype.itemsize
        return 2 * int(self.census.masks["size"][np.unique(self.ids)].prod(axis=1).sum())

    @classmethod
    def warped_in_turn(cls, example: Example, warps: Sequence[Warp]) -> Example:
        """Gives each pixel the class under its centre, and ignores the padding. The mask is sampled only once."""
        if not warps:
            return example
        mask, size = example[cls.kind], warps[-1].size
        y, x = ((tf.range(side, dtype=tf.float64) + 0.5) / side for side in tf.unstack(tf.cast(size, tf.float64), 2))
        y = y[:, None]
        for warp in reversed(warps):
            y, x = warp.origins(y, x)
        height, width = tf.unstack(tf.shape(mask))
        rows, columns = _nearest(y, height), _nearest(x, width)
        if any(warp.matrix is not None for warp in warps):
            moved = tf.gather(tf.reshape(mask, [-1]), rows * width + columns)
        else:
            moved = tf.gather(tf.gather(mask, rows[:, 0]), columns, axis=1)
        moved = tf.where(tf.math.is_nan(y) | tf.math.is_nan(x), np.int16(IGNORED), tf.cast(moved, tf.int16))
        return example | {cls.kind: tf.ensure_shape(moved, size if isinstance(size, tuple) else (None, None))}

    def faults(self) -> dict[int, Problem]:
        """Returns the masks that cannot be read. Unless the store has changed, the census knows which to try."""
        is_same = self.store.stamp() == self.census.stamp
        faults = {}
        for example in np.flatnonzero((self.census.masks["entries"][self.ids] == 0) | (not is_same)).tolist():
            try:
                self.read(example)
            except DataError as error:
                faults[example] = Problem(self.where(example), str(error))
        return faults

    # Storing

    def arrays(self) -> dict[str, np.ndarray]:
        return {"masks/contents": self.store.fingerprint().keys[self.ids]}

    def digested(self) -> dict[str, np.ndarray]:
        """Returns the masks' contents and the classes' values, which change when a table does."""
        return self.arrays() | {"masks/values": np.array(self.values, "<i8")}

    def to_bytes(self, example: int, size: tuple[int, int]) -> bytes:
        """Returns a PNG of the classes, counted from 1, whose text has their own values."""
        try:
            mask = self.read(example)
        except DataError as error:
            raise DataError(f"its mask, {self.where(example)}: {error}") from None
        stored = (_stretched(mask, size) - IGNORED).astype(np.uint8 if len(self.names) < 256 else np.uint16)
        Image.fromarray(stored).save(file := io.BytesIO(), "PNG")
        png, text = file.getvalue(), f"{PACKED_CODING}\0{json.dumps([self.values, self.in_colour])}"
        return png[:PNG_HEADER] + png_chunk(b"tEXt", text.encode()) + png[PNG_HEADER:]

    @classmethod
    def unpack(cls, names: tuple[str, ...], stored: Images) -> Self:
        ids = np.arange(len(stored))
        census = Census.of(stored, ids)
        first = int(np.argmax(census.masks["entries"] > 0))
        try:
            with opened(bytes(stored.read(first))) as image:
                values, in_colour = json.loads(image.info[PACKED_CODING])
        except DataError as error:
            raise DataError(f"{stored.where(first)}: {error}") from None
        numbers = np.arange(len(names) + 1, dtype=np.int32)
        coding = Coding(numbers, (numbers + IGNORED).astype(np.int16), tuple(values), in_colour)
        return cls(names, stored, ids, coding, census)


def _centres(old: Any, new: int) -> Any:
    """Returns which of `old` pixels lies under the centre of each of `new` ones. `old` may be an int64 tensor."""
    return old * (2 * np.arange(new) + 1) // (2 * new)


def _stretched(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return mask if mask.shape == size else mask[_centres(len(mask), size[0])][:, _centres(mask.shape[1], size[1])]


def _nearest(fractions: tf.Tensor, pixels: tf.Tensor) -> tf.Tensor:
    """Returns the pixel that each fraction of a side lies in, or 0 for NaN."""
    known = tf.where(tf.math.is_nan(fractions), tf.zeros_like(fractions), fractions)
    return tf.minimum(tf.cast((known + TIE) * tf.cast(pixels, tf.float64), tf.int32), pixels - 1)
