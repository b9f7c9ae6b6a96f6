"""Boxes around objects: (ymin, xmin, ymax, xmax), as fractions of the upright image."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from .base import Example
from .classes import Classes, pack_labels
from .stackable import Stackable
from .warp import Warp

KEPT_SHARE = 0.4  # A box that a crop leaves less of is not learned.


@dataclass(frozen=True)
class Boxes:
    """The boxes of all examples of a `Source`, end to end: example i owns rows `offsets[i]:offsets[i + 1]`."""

    offsets: np.ndarray  # int64 [examples + 1]
    corners: np.ndarray  # float32 [boxes, 4]: ymin, xmin, ymax, xmax, as fractions of the upright image
    labels: np.ndarray  # int32 [boxes], into `Source.label_names`
    ignored: np.ndarray  # bool [boxes]: invalid, crowd or difficult; not trained on, and not scored
    # bool [boxes]: the ignored boxes that hold many objects, any number of which may be detected. Default: none.
    crowd: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))
    # float32 [boxes]: the area in pixels that the annotation gives each object, or 0. COCO's is that of its outline.
    areas: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))

    def __post_init__(self) -> None:
        areas = self.areas if len(self.areas) == len(self.ignored) else np.zeros(len(self.ignored), np.float32)
        crowd = self.crowd if self.crowd.any() else np.zeros(len(self.ignored), bool)
        vars(self).update(areas=areas, crowd=crowd, ignored=self.ignored | crowd)

    def rows(self, example: int) -> slice:
        """Returns the slice that selects this example's boxes in each of the arrays."""
        return slice(int(self.offsets[example]), int(self.offsets[example + 1]))

    def owners(self) -> np.ndarray:
        """Returns the example that each box belongs to."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def take(self, examples: np.ndarray) -> "Boxes":
        """Returns the boxes of the examples at these positions, which may repeat."""
        counts = np.diff(self.offsets)[examples]
        offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        rows = np.repeat(self.offsets[examples] - offsets[:-1], counts) + np.arange(offsets[-1])
        return self._of_rows(offsets, rows)

    def keep(self, kept: np.ndarray) -> "Boxes":
        """Returns the boxes that this mask marks. Every example stays."""
        return self._of_rows(np.concatenate([[0], np.cumsum(kept)]).astype(np.int64)[self.offsets], kept)

    def _of_rows(self, offsets: np.ndarray, rows: np.ndarray) -> "Boxes":
        columns = (self.corners, self.labels, self.ignored, self.crowd, self.areas)
        return Boxes(offsets, *(column[rows] for column in columns))


@dataclass(frozen=True)
class BoxTarget(Stackable):
    """An example has `boxes`, `box_labels` and `ignored`, with a row for each of its objects.

    On a `canvas`, all lists are as long as the longest. Their padding has no area, so `warped` drops it.
    """

    kind = noun = "boxes"

    boxes: Boxes

    def fields(self) -> dict[str, Any]:
        return {"boxes": self.boxes}

    @property
    def is_empty(self) -> bool:
        return not len(self.boxes.labels)

    def take(self, examples: np.ndarray) -> Self:
        return replace(self, boxes=self.boxes.take(examples))

    def with_classes(self, names: tuple[str, ...]) -> Self:
        labels = self.positions_in(names)[self.boxes.labels]
        return replace(self, names=names, boxes=replace(self.boxes, labels=labels).keep(labels >= 0))

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        return self.boxes.owners(), self.boxes.labels

    def counts(self) -> np.ndarray:
        return np.bincount(self.boxes.labels[~self.boxes.ignored], minlength=len(self.names))

    def reader(self, cached: bool) -> Callable[[tf.Tensor], Example]:
        offsets, most = tf.constant(self.boxes.offsets, tf.int64), self.most_objects()
        columns = {
            "boxes": _with_blank(tf.constant(self.boxes.corners, tf.float32)),
            "box_labels": _with_blank(tf.constant(self.boxes.labels, tf.int32)),
            "ignored": _with_blank(tf.constant(self.boxes.ignored, tf.bool)),
        }

        def read(example: tf.Tensor) -> Example:
            first, end = tf.gather(offsets, example), tf.gather(offsets, example + 1)
            if self.canvas:
                rows = first[..., None] + np.arange(most)
                rows = tf.where(rows < end[..., None], rows, np.int64(len(self.boxes.labels)))
            else:
                rows = tf.range(first, end)
            return {name: tf.gather(column, rows) for name, column in columns.items()}

        return read

    def most_objects(self) -> int:
        return int(np.diff(self.boxes.offsets).max(initial=1))

    @staticmethod
    def warped(example: Example, warp: Warp) -> Example:
        """Moves the boxes. One that an edge cuts to a sliver is ignored: it is neither an object nor background."""
        boxes = warp.boxes(tf.clip_by_value(example["boxes"], 0, 1))
        seen = share_inside(boxes, tf.constant([0.0, 0, 1, 1]))
        kept = (seen > 0) & (~example["ignored"] | warp.keep_ignored)
        moved = example | {"boxes": tf.clip_by_value(boxes, 0, 1), "ignored": example["ignored"] | (seen < KEPT_SHARE)}
        return moved | padded_boxes(moved, kept, warp.max_objects) if warp.max_objects else moved

    def arrays(self) -> dict[str, np.ndarray]:
        names = ("offsets", "corners", "labels", "ignored", "crowd")
        return {f"boxes/{name}": getattr(self.boxes, name) for name in names}

    def digested(self) -> dict[str, np.ndarray]:
        """Returns the arrays with coarse corners, since another CPU may round them differently."""
        return self.arrays() | {"boxes/corners": np.round(self.boxes.corners * 1e4).astype("<i8")}

    def pack(self, features: Any, example: int, size: tuple[int, int]) -> None:
        boxes, rows = self.boxes, self.boxes.rows(example)
        for side, values in zip(("ymin", "xmin", "ymax", "xmax"), boxes.corners[rows].T.tolist(), strict=True):
            features[f"image/object/bbox/{side}"].float_list.value.extend(values)
        features["image/object/difficult"].int64_list.value.extend(boxes.ignored[rows].astype(int).tolist())
        features["image/object/is_crowd"].int64_list.value.extend(boxes.crowd[rows].astype(int).tolist())
        pack_labels(features, "image/object/class", boxes.labels[rows].tolist(), self.names)


@dataclass(frozen=True)
class Windows(BoxTarget):
    """An example is one box that a task cuts from an image, and has a `label` too."""

    labels: np.ndarray

    def fields(self) -> dict[str, Any]:
        return {"boxes": self.boxes, "labels": self.labels}

    def take(self, examples: np.ndarray) -> Self:
        return replace(super().take(examples), labels=self.labels[examples])

    def strata(self, groups: int) -> np.ndarray:
        return self.labels

    def reader(self, cached: bool) -> Callable[[tf.Tensor], Example]:
        label, box = Classes(self.names, self.labels).reader(cached), super().reader(cached)
        return lambda example: label(example) | box(example)

    def arrays(self) -> dict[str, np.ndarray]:
        return Classes(self.names, self.labels).arrays() | super().arrays()

    def digested(self) -> dict[str, np.ndarray]:
        """Returns the arrays without the corners, which a task worked out in floats."""
        return self.arrays() | {"boxes/corners": np.zeros(self.boxes.corners.shape, "<i8")}


def share_inside(boxes: tf.Tensor, frame: tf.Tensor) -> tf.Tensor:
    """Returns the share of each box's area that lies in the frame."""
    inside = tf.nn.relu(tf.minimum(boxes[:, 2:], frame[..., 2:]) - tf.maximum(boxes[:, :2], frame[..., :2]))
    return tf.math.divide_no_nan(tf.reduce_prod(inside, -1), tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], -1))


def padded_boxes(notes: Example, kept: tf.Tensor, length: int) -> Example:
    """Returns the kept boxes in tensors of one length, so that a step is traced once.

    If they are too many, an even sample stays, and the last place holds an ignored box around them all, so that the
    others are not learned as background.
    """
    blank, count = tf.size(kept), tf.reduce_sum(tf.cast(kept, tf.int64))
    # A sort brings the kept rows to the front, at a length that XLA knows.
    rows = tf.sort(tf.concat([tf.where(kept, tf.range(blank), blank), tf.fill([length], blank)], 0))
    sample = tf.gather(rows, tf.range(length, dtype=tf.int64) * tf.maximum(count, length) // length)
    padded = {name: tf.gather(_with_blank(notes[name]), sample) for name in ("boxes", "box_labels", "ignored")}
    outwards = tf.constant([-1.0, -1, 1, 1])
    around = outwards * tf.reduce_max(tf.where(kept[:, None], notes["boxes"] * outwards, -np.inf), 0)
    is_crowd = (count > length) & (np.arange(length) == length - 1)
    return {
        "boxes": tf.where(is_crowd[:, None], around, padded["boxes"]),
        "box_labels": padded["box_labels"],
        "ignored": padded["ignored"] | is_crowd,
        "valid": count > np.arange(length),
    }


def _with_blank(column: tf.Tensor) -> tf.Tensor:
    """Appends a row of zeros, for padding to point at."""
    return tf.concat([column, tf.zeros([1, *column.shape[1:]], column.dtype)], 0)
