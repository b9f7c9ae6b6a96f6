"""RandAugment (Cubuk et al., 2020): two of fourteen operations, at magnitude 9 of 30, with torchvision's ranges.

Keras's layer draws from a generator that it keeps, so its result would not be a function of the example's place.
Every operation takes one image, or a batch with an amount for each.
"""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from ..targets.warp import Affine, Warp
from .geometry import GREY, Size, affine, rotation, to_bytes

STRENGTH = 9 / 30
PLANE = (-3, -2)  # The axes of an image's rows and columns.
Operation = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # From uint8 pixels and ±STRENGTH to uint8 pixels.


def rand_augment(image: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """Augments an image or a batch. Each operation takes two draws: which one, and which way."""
    rounds = draws.shape[-1] // 2

    def apply(done: tf.Tensor | int, pixels: tf.Tensor) -> tf.Tensor:
        chosen, amount = _choice(draws, done)
        return tf.ensure_shape((_on_batch if chosen.shape.rank else _on_image)(pixels, chosen, amount), image.shape)

    if draws.shape.rank == 1:  # A loop is traced only once.
        return tf.while_loop(lambda n, _: n < rounds, lambda n, pixels: (n + 1, apply(n, pixels)), (0, image))[1]
    for done in range(rounds):
        image = apply(done, image)
    return image


def rand_warps(size: Size, draws: tf.Tensor) -> list[Warp]:
    """Returns how `rand_augment` moves one image of this size, with these draws."""
    return [Warp(size, matrix=_matrix(*_choice(draws, done), size)) for done in range(draws.shape[-1] // 2)]


def _choice(draws: tf.Tensor, done: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the next operation's number and its amount."""
    chosen = tf.cast(draws[..., 2 * done] * len(OPERATIONS), tf.int32)
    return chosen, tf.where(draws[..., 2 * done + 1] < 0.5, -STRENGTH, STRENGTH)


def _on_image(image: tf.Tensor, chosen: tf.Tensor, amount: tf.Tensor) -> tf.Tensor:
    return tf.switch_case(chosen, [partial(operation, image, amount) for operation in OPERATIONS.values()])


def _on_batch(images: tf.Tensor, chosen: tf.Tensor, amounts: tf.Tensor) -> tf.Tensor:
    """Computes all operations and picks one for each image, since a branch would make the host wait."""
    result = _warp(images, _matrix(chosen, amounts, images.shape[-3:-1]))
    for name, operation in RECOLOURINGS.items():
        is_chosen = chosen == list(OPERATIONS).index(name)
        result = tf.where(is_chosen[:, None, None, None], operation(images, amounts[:, None, None, None]), result)
    return result


def _matrix(chosen: tf.Tensor, amount: tf.Tensor, size: Size) -> Affine:
    """Returns the chosen operation's matrix, which is the identity for a recolouring."""
    matrix: Affine = [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    for name, matrix_of in WARPS.items():
        is_chosen = chosen == list(OPERATIONS).index(name)
        matrix = [tf.where(is_chosen, new, old) for new, old in zip(matrix_of(amount, *size), matrix, strict=True)]
    return matrix


def _warp(image: tf.Tensor, matrix: Affine) -> tf.Tensor:
    return affine(image, matrix, tuple(image.shape[-3:-1]), "CONSTANT", GREY)


def _warping(matrix_of: Callable[[tf.Tensor, int, int], Affine]) -> Operation:
    return lambda image, amount: _warp(image, matrix_of(amount, *image.shape[-3:-1]))


def _away_from(plain: Callable[[tf.Tensor], tf.Tensor]) -> Operation:
    def enhance(image: tf.Tensor, amount: tf.Tensor) -> tf.Tensor:
        values = tf.cast(image, tf.float32)
        return to_bytes(tf.clip_by_value(values + 0.9 * amount * (values - plain(values)), 0, 255))

    return enhance


def _smoothed(values: tf.Tensor) -> tf.Tensor:
    padded = tf.pad(values, [[0, 0]] * (values.shape.rank - 3) + [[1, 1], [1, 1], [0, 0]], "SYMMETRIC")
    rows = padded[..., :-2, :, :] + padded[..., 1:-1, :, :] + padded[..., 2:, :, :]
    return (rows[..., :-2, :] + rows[..., 1:-1, :] + rows[..., 2:, :] + 4 * values) / 13


def _auto_contrast(image: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    values = tf.cast(image, tf.float32)
    low, high = tf.reduce_min(values, PLANE, keepdims=True), tf.reduce_max(values, PLANE, keepdims=True)
    return to_bytes(tf.where(high > low, tf.math.divide_no_nan(255 * (values - low), high - low), values))


def _equalize(image: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    """Equalises the histogram of each channel of each image."""
    images = image.shape[:-3]
    channels = 3 * images.num_elements()
    bins = tf.cast(image, tf.int32) + tf.reshape(256 * tf.range(channels), [*images, 1, 1, 3])
    if images.rank:  # XLA has no deterministic bincount.
        counts = tf.math.unsorted_segment_sum(tf.ones_like(bins), bins, 256 * channels)
    else:
        counts = tf.math.bincount(tf.reshape(bins, [-1]), minlength=768, maxlength=768)
    counts = tf.reshape(counts, [channels, 256])
    below = tf.cumsum(counts, 1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), 1, keepdims=True) // 255
    table = tf.where(step > 0, tf.minimum((below + step // 2) // tf.maximum(step, 1), 255), tf.range(256))
    return tf.gather(tf.cast(tf.reshape(table, [-1]), tf.uint8), bins)


WARPS: dict[str, Callable[[tf.Tensor, int, int], Affine]] = {
    "shear_x": lambda amount, height, width: [1.0, 0.3 * amount, 0.0, 0.0, 1.0, 0.0],
    "shear_y": lambda amount, height, width: [1.0, 0.0, 0.0, 0.3 * amount, 1.0, 0.0],
    "shift_x": lambda amount, height, width: [1.0, 0.0, 0.45 * amount * width, 0.0, 1.0, 0.0],
    "shift_y": lambda amount, height, width: [1.0, 0.0, 0.0, 0.0, 1.0, 0.45 * amount * height],
    "rotate": lambda amount, height, width: rotation(30 * amount),
}
RECOLOURINGS: dict[str, Operation] = {
    "brightness": _away_from(tf.zeros_like),
    "colour": _away_from(tf.image.rgb_to_grayscale),
    "contrast": _away_from(lambda values: tf.reduce_mean(tf.image.rgb_to_grayscale(values), PLANE, keepdims=True)),
    "sharpness": _away_from(_smoothed),
    "posterize": lambda image, _: tf.bitwise.bitwise_and(image, 256 - 2 ** round(4 * STRENGTH)),
    "solarize": lambda image, _: tf.where(image < round(255 * (1 - STRENGTH)), image, 255 - image),
    "auto_contrast": _auto_contrast,
    "equalize": _equalize,
}
OPERATIONS: dict[str, Operation] = {
    "identity": lambda image, _: image,
    **{name: _warping(matrix_of) for name, matrix_of in WARPS.items()},
    **RECOLOURINGS,
}
