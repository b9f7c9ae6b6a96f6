"""From an image and the model to the mask at the image's own size, for evaluation, `predict` and the exports.

One image on its own, as `predict` gives, goes through in tiles or bands, so that its logits are never all held. A batch
takes the same arithmetic without loops, which not every format has.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops
from PIL import Image

from ...data.source import Source
from ...data.targets.masks import Masks, colour_of
from ...data.transforms.resampling import Size, Tensor, is_symbolic, places_along, take
from ...models.surgery.graph import tensors_of
from ..base import Task
from ..drawing import painted
from ..presentation import Line, Overlay, Prediction, Rows
from ..serving.hooks import Framing
from ..serving.preprocessing import FIXED_SHAPES, is_fitted, is_single, length
from . import tiles

BAND = 2**21  # Logits or pixels at a time.
LARGEST_EXAMPLE = 1024  # Pixels along a side.
TIES, SMALLEST_SHARE = 2, 0.01  # See `difference`.
Network = Callable[[Any], Any]


class MaskServing(Task):
    """The hooks of segmentation that follow training. Its `mask` holds the data's own ids."""

    framing = Framing("stretch", whole_images=True, own_size=True)
    flip_invariant = True
    gives_masks = True
    _values: Sequence[int] = ()  # Each class's own id or colour in the training data.
    _in_colour = False

    @property
    def tiled(self) -> bool:
        """Whether the model sees tiles of --image_size at the image's own scale, in place of the whole, stretched."""
        return bool(self.options.tiles)

    @property
    def ids(self) -> np.ndarray:
        """What stands for each class in a mask: the data's own id, or for colours, the class's position."""
        if self._in_colour or not self._values:
            return _smallest(range(len(self.classes)))
        unused = (value for value in itertools.count() if value not in self._values)  # For a class that the data lacks.
        return _smallest([value if value >= 0 else next(unused) for value in self._values])

    @property
    def colours(self) -> list[list[int]] | None:
        """Each class's red, green and blue, if the data's masks have a colour a class."""
        return [list(colour_of(max(0, value))) for value in self._values] if self._in_colour else None

    def observe(self, train: Source) -> None:
        if isinstance(train.target, Masks):
            self._values, self._in_colour = list(map(int, train.target.values)), train.target.in_colour

    def to_remember(self) -> dict[str, Any]:
        return {"mask_values": self._values, "in_colour": self._in_colour}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        if not self._values:  # The data of --init_from's run may have had other ids.
            self._values, self._in_colour = memory.get("mask_values", ()), memory.get("in_colour", False)

    def find_mask(self, network: Network, image: tf.Tensor, values: np.ndarray | None = None) -> tiles.Checked:
        """Returns each pixel's class for one uint8 image, as its position or its entry in `values`, and any flaws."""
        values = _smallest(range(len(self.classes))) if values is None else values

        def at(height: Tensor, width: Tensor, seen: tf.Tensor) -> tiles.Checked:
            logits = tensors_of(network(self.model_inputs(seen)))[0]
            flaws = tf.cast(~tf.reduce_all(tf.math.is_finite(logits)), tf.float32)
            return masks_of(logits, height, width, values), flaws

        if self.tiled:
            return tiles.in_batches(partial(at, *self.config.size), image, self.config.size, values.dtype.name)
        masks, flaws = at(tf.shape(image)[0], tf.shape(image)[1], self.preprocess(image[None]))
        return masks[0], flaws

    def answers(self, network: Network, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """A mask cannot hold a NaN, so `predict` gets an empty one for an image whose logits are not finite."""
        if not is_single(images):
            return super().answers(network, images)
        mask, flaws = self.find_mask(network, images[0], self.ids)
        return {"mask": mask[None, : tf.where(flaws > 0, 0, tf.shape(mask)[0])]}

    def is_sound(self, found: Rows) -> bool:
        return super().is_sound(found) and all(rows.size for rows in found.values())

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        return tiles.cut(images, self.config.size) if self._cuts(images) else super().preprocess(images)

    def _cuts(self, images: Tensor) -> bool:
        return self.tiled and not is_fitted(images, self.config.size)

    def input_steps(self, size: Size) -> tuple[str, Size]:
        return ("cut", size) if self.tiled else super().input_steps(size)

    def merge_views(self, outputs: Any) -> Any:
        logits = tensors_of(outputs)[0]
        return (logits[:, 0] + ops.flip(logits[:, 1], 2)) / 2

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        ids = take(self.ids.astype(np.int32), self.masks_from(tensors_of(outputs)[0], images), 0)
        return {"mask": ops.cast(ids, self.ids.dtype.name)}

    def masks_from(self, logits: Tensor, images: Tensor) -> Tensor:
        """Returns each pixel's class position, from the logits of all that `preprocess` made of the images."""
        if self._cuts(images):
            masks = _best(logits, *((np.arange(side, dtype=np.int32), side) for side in self.config.size))
            return tiles.join(masks, images, self.config.size)
        if FIXED_SHAPES.get() and not is_symbolic(logits):  # One op, which has an integer kernel.
            return tf.argmax(tf.image.resize(logits, images.shape[1:3]), 3, tf.int32)
        return _best(logits, *((places_along(images, axis), length(images, axis)) for axis in (1, 2)))

    def export_facts(self) -> dict[str, Any]:
        """Returns what the mask's values mean, and any tiles, which the export cuts itself and holds all at once."""
        cutting = {"size": list(self.config.size), "overlap": tiles.OVERLAP} if self.tiled else None
        return {"class_ids": self.ids.tolist(), "class_colours": self.colours, "tiles": cutting}

    def export_example(self, image: np.ndarray) -> np.ndarray:
        """Returns a few tiles from the middle of a large image, or every few pixels: an export holds all logits."""
        if self.tiled:
            height, width = (min(side, 2 * tile) for side, tile in zip(image.shape, self.config.size, strict=False))
            top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
            return image[top : top + height, left : left + width].copy()
        step = math.ceil(max(image.shape) / max(LARGEST_EXAMPLE, 2 * max(self.config.size)))
        return image[::step, ::step].copy()

    def difference(self, expected: Rows, actual: Rows) -> float:
        """Returns 1 - IoU, in the mean over the two masks' classes: a share of all pixels would miss a small object.

        A few pixels may be ties, and a speck counts as if it had `SMALLEST_SHARE` of the image.
        """
        masks = expected["mask"], actual["mask"]
        gaps = []
        for value in np.union1d(*masks):
            one, other = (mask == value for mask in masks)
            gaps.append(max(0, (one ^ other).sum() - TIES) / max((one | other).sum(), SMALLEST_SHARE * one.size))
        return float(np.mean(gaps))

    def line(self, prediction: Prediction) -> Line:
        mask, ids = prediction.found["mask"][0], self.ids
        pixels = sum(np.bincount(band.ravel(), minlength=int(ids.max()) + 1)[ids] for band in _bands(mask))
        return {"shares": dict(zip(self.class_names, np.divide(pixels, mask.size).tolist(), strict=True))}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        return [line["shares"]]

    def overlay(self, line: Line) -> Overlay:
        return Overlay()

    def mask_image(self, prediction: Prediction) -> Image.Image:
        mask = prediction.found["mask"][0]
        if self.colours and mask.dtype != np.uint8:  # Too many for a palette.
            return Image.fromarray(np.array(self.colours, np.uint8)[mask])
        image = Image.fromarray(mask if mask.dtype == np.uint8 else mask.astype(np.uint16))
        if self.colours:
            image.putpalette(np.array(self.colours, np.uint8).tobytes())
        return image

    def painted(self, pixels: np.ndarray, prediction: Prediction) -> np.ndarray:
        positions = np.zeros(int(self.ids.max()) + 1, np.int16)
        positions[self.ids] = range(len(self.ids))
        bands = zip(_bands(pixels), _bands(prediction.found["mask"][0]), strict=True)
        return np.concatenate([painted(band, positions[mask]) for band, mask in bands])


def masks_of(logits: tf.Tensor, height: Tensor, width: Tensor, values: np.ndarray | None = None) -> tf.Tensor:
    """Resizes a batch's logits bilinearly, and returns each pixel's best class, or its entry in `values`."""
    images, classes = tf.shape(logits)[0], logits.shape[-1]
    table = np.arange(classes, dtype=np.int32) if values is None else values
    bands = (height - 1) // tf.maximum(BAND // (images * width * classes), 1) + 1
    rows = tf.reshape(tf.range(((height - 1) // bands + 1) * bands), [bands, -1])

    def band(places: tf.Tensor) -> tf.Tensor:
        return tf.gather(table, _best(logits, (places, height), (tf.range(width), width)))

    [masks] = tiles.each(band, rows, table.dtype)
    return tf.reshape(tf.transpose(masks, [1, 0, 2, 3]), [images, -1, width])[:, :height]


def _best(logits: Tensor, *sides: tuple[Tensor, Tensor]) -> Tensor:
    """Returns the best class at some rows and columns of the resized logits. A side is (those places, its length)."""
    for axis, (places, resized) in enumerate(sides, 1):
        first, after, shares = _taps(places, resized, logits.shape[axis])
        near, far = take(logits, first, axis), take(logits, after, axis)
        logits = near + (far - near) * ops.reshape(shares, [-1, *[1] * (3 - axis)])
    # ONNX cannot take the way in which Keras's treats a negative zero.
    return ops.argmax(logits, -1) if is_symbolic(logits) else tf.argmax(logits, 3, tf.int32)


def _taps(places: Tensor, resized: Tensor, extent: int) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the two logits that each place lies between, and the second's share."""
    centres = (ops.cast(places, "float32") + 0.5) * float(extent) / ops.cast(resized, "float32") - 0.5
    centres = ops.minimum(ops.relu(centres), extent - 1.0)
    first = ops.cast(ops.floor(centres), "int32")
    return first, ops.minimum(first + 1, extent - 1), centres - ops.floor(centres)


def _bands(image: np.ndarray) -> list[np.ndarray]:
    """Returns views of some rows each, since counting and indexing make copies in 64 bits."""
    rows = max(1, BAND // image.shape[1])
    return [image[top : top + rows] for top in range(0, len(image), rows)]


def _smallest(ids: Any) -> np.ndarray:
    return np.array(ids, np.uint8 if max(ids) < 256 else np.int32)
