"""FaceBoxes's transforms: whole images at their own size, and crops that are chosen by the boxes in them."""

from dataclasses import dataclass

import tensorflow as tf

from ..targets import Example, Warp, warped
from ..targets.boxes import KEPT_SHARE, padded_boxes, share_inside
from .base import Transform
from .geometry import Size, as_box, between, cut, first_allowed, mirror, pad_to_multiple, random_windows, to_bytes
from .resampling import resize

TRIES = 100
ASPECTS = (0.93, 1.07)
HELD_SHARE = 0.9  # A crop must hold this much of some box.


@dataclass(frozen=True)
class NativeSize(Transform):
    """The whole image, padded with black to a multiple of `multiple`. `extent` is the share that it fills."""

    multiple: int
    max_boxes: int = 0

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        image = pad_to_multiple(pixels[None], self.multiple)[0]
        extent = tf.cast(tf.shape(pixels)[:2] / tf.shape(image)[:2], tf.float32)
        moved = warped(notes, Warp(tf.shape(image)[:2], extent=extent, max_objects=self.max_boxes))
        return moved | {"image": tf.ensure_shape(image, [None, None, 3]), "extent": extent}


@dataclass(frozen=True)
class BoxCrop(Transform):
    """FaceBoxes's augmentation: `crop` adds the crop, colour, grey, noise and box jitter to a plain resize."""

    size: Size
    max_boxes: int
    flip: bool = True
    crop: bool = True
    areas: tuple[float, float] = (0.4, 0.9)
    keep_ignored: bool = False  # What is in view of each ignored box stays, with its mark.

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        boxes, kept = tf.clip_by_value(notes["boxes"], 0, 1), ~notes["ignored"]
        if self.crop:
            seeds = tf.cast(tf.reshape(draws[-6:], [3, 2]) * 2**24, tf.int64)
            size = tf.shape(pixels)[:2]
            window = self._window(size, tf.boolean_mask(boxes, kept), draws[1] < 0.9, seeds[0])
            frame = as_box(window, size)
            kept &= share_inside(boxes, frame) >= KEPT_SHARE
            boxes = _jittered(tf.clip_by_value(Warp(self.size, frame).boxes(boxes), 0, 1), seeds[1])
            values = _recoloured(resize(cut(pixels, window), self.size, self.resampling), draws[2:9], seeds[2])
        else:
            values = resize(pixels, self.size, self.resampling)
        if self.keep_ignored:
            kept |= notes["ignored"] & tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1)
        flipped = draws[0] < (0.5 if self.flip else 0.0)
        boxes = Warp(self.size, flipped=flipped).boxes(boxes)
        image = mirror(to_bytes(values), flipped)
        return {**padded_boxes({**notes, "boxes": boxes}, kept, self.max_boxes), "image": image}

    def _window(self, size: tf.Tensor, boxes: tf.Tensor, wanted: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        windows, fits = random_windows(size, tf.random.stateless_uniform([TRIES, 4], seed), self.areas, ASPECTS)
        holds = tf.reduce_any(share_inside(boxes, as_box(windows, size)[:, None]) >= HELD_SHARE, axis=1)
        return first_allowed(windows, wanted & fits & (holds | (tf.size(boxes) == 0)), size)


def _jittered(boxes: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    moves = tf.random.stateless_uniform(tf.shape(boxes), seed, -0.01, 0.01)
    return tf.clip_by_value(boxes + moves * tf.tile(boxes[:, 2:] - boxes[:, :2], [1, 2]), 0, 1)


def _recoloured(values: tf.Tensor, draws: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    def colour() -> tf.Tensor:
        changed = tf.image.adjust_contrast(values / 255 + between(draws[3], -0.1, 0.1), between(draws[4], 0.8, 1.2))
        changed = tf.image.adjust_hue(changed, between(draws[5], -0.1, 0.1))
        return 255 * tf.clip_by_value(tf.image.adjust_saturation(changed, between(draws[6], 0.8, 1.2)), 0, 1)

    coloured = tf.cond(draws[0] < 0.45, colour, lambda: values)
    greyed = tf.cond(draws[1] < 0.05, lambda: tf.tile(tf.image.rgb_to_grayscale(coloured), [1, 1, 3]), lambda: coloured)

    def noise() -> tf.Tensor:
        return tf.minimum(greyed * tf.random.stateless_uniform(values.shape, seed, 0.85, 1.15), 255)

    return tf.ensure_shape(tf.cond(draws[2] < 0.2, noise, lambda: greyed), values.shape)
