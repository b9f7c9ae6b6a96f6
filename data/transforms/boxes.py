"""Transforms that move boxes with the image. Boxes are (ymin, xmin, ymax, xmax), as fractions of it."""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from .base import Example, Transform
from .geometry import Size, between, cut, first_allowed, mirror, pad_to_multiple, random_windows, to_bytes
from .resampling import resize

TRIES = 100
ASPECTS = (0.93, 1.07)
HELD_SHARE, KEPT_SHARE = 0.9, 0.4  # A crop must hold this much of some box, and keeps those with this much inside.


@dataclass(frozen=True)
class NativeSize(Transform):
    """The whole image, padded with black to a multiple of `multiple`. `extent` is the share that it fills."""

    multiple: int
    max_boxes: int

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        image = pad_to_multiple(pixels[None], self.multiple)[0]
        extent = tf.cast(tf.shape(pixels)[:2] / tf.shape(image)[:2], tf.float32)
        return {**in_corner(notes, extent, self.max_boxes), "image": tf.ensure_shape(image, [None, None, 3])}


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
            frame = _as_box(window, size)
            kept &= share_inside(boxes, frame) >= KEPT_SHARE
            boxes = (boxes - tf.tile(frame[:2], [2])) / tf.tile(frame[2:] - frame[:2], [2])
            boxes = _jittered(tf.clip_by_value(boxes, 0, 1), seeds[1])
            values = _recoloured(resize(cut(pixels, window), self.size, self.resampling), draws[2:9], seeds[2])
        else:
            values = resize(pixels, self.size, self.resampling)
        if self.keep_ignored:
            kept |= notes["ignored"] & tf.reduce_all(boxes[:, 2:] > boxes[:, :2], axis=1)
        flipped = draws[0] < (0.5 if self.flip else 0.0)
        boxes = mirror_boxes(boxes, flipped)
        image = mirror(to_bytes(values), flipped)
        return {**padded_boxes({**notes, "boxes": boxes}, kept, self.max_boxes), "image": image}

    def _window(self, size: tf.Tensor, boxes: tf.Tensor, wanted: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        windows, fits = random_windows(size, tf.random.stateless_uniform([TRIES, 4], seed), self.areas, ASPECTS)
        holds = tf.reduce_any(share_inside(boxes, _as_box(windows, size)[:, None]) >= HELD_SHARE, axis=1)
        return first_allowed(windows, wanted & fits & (holds | (tf.size(boxes) == 0)), size)


def in_corner(notes: Example, extent: tf.Tensor, length: int) -> Example:
    """The targets of an image that fills the share `extent` of a larger one, from its top left corner."""
    boxes = tf.clip_by_value(notes["boxes"], 0, 1) * tf.tile(extent, [2])
    return {**padded_boxes({**notes, "boxes": boxes}, tf.ones_like(notes["ignored"]), length), "extent": extent}


def mirror_boxes(boxes: tf.Tensor, flipped: tf.Tensor) -> tf.Tensor:
    return tf.where(flipped, tf.gather(boxes, [0, 3, 2, 1], axis=1) * [1.0, -1, 1, -1] + [0.0, 1, 0, 1], boxes)


def _as_box(window: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    corner, extent = tf.split(window, 2, axis=-1)
    return tf.cast(tf.concat([corner / size, (corner + extent) / size], -1), tf.float32)


def share_inside(boxes: tf.Tensor, frame: tf.Tensor) -> tf.Tensor:
    inside = tf.nn.relu(tf.minimum(boxes[:, 2:], frame[..., 2:]) - tf.maximum(boxes[:, :2], frame[..., :2]))
    return tf.math.divide_no_nan(tf.reduce_prod(inside, -1), tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], -1))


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


def padded_boxes(notes: Example, kept: tf.Tensor, length: int) -> Example:
    """The kept boxes in tensors of one length, whatever their number, so that a step is traced once.

    If they are too many, an even sample stays, and the last place holds an ignored box around them all, so that the
    others are not learned as background.
    """
    rows = tf.where(kept)[:, 0]
    count = tf.size(rows, tf.int64)
    places = tf.range(tf.minimum(count, length))
    sample = tf.gather(rows, places * tf.maximum(count, length) // length)
    padded = {
        name: tf.scatter_nd(places[:, None], tf.gather(notes[name], sample), [length, *notes[name].shape[1:]])
        for name in ("boxes", "box_labels", "ignored")
    }
    boxes, is_crowd = tf.gather(notes["boxes"], rows), (count > length) & (np.arange(length) == length - 1)
    around = tf.concat([tf.reduce_min(boxes[:, :2], 0), tf.reduce_max(boxes[:, 2:], 0)], 0)
    return {
        "boxes": tf.where(is_crowd[:, None], around, padded["boxes"]),
        "box_labels": padded["box_labels"],
        "ignored": padded["ignored"] | is_crowd,
        "valid": count > np.arange(length),
    }
