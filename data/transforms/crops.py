"""Transforms that leave an image's label as it is."""

from dataclasses import dataclass, field

import tensorflow as tf

from ..images.decode import decode_window
from .base import Example, Transform
from .geometry import (
    Size,
    centre,
    first_allowed,
    fit,
    mirror,
    random_windows,
    resize,
    resize_window,
    to_bytes,
    with_margin,
)
from .randaugment import rand_augment
from .sampling import cut_batch

PADDED_SHARE = 8  # Without a margin to move in, an image shifts by up to an eighth, over black.
ASPECTS = (3 / 4, 4 / 3)
TRIES = 10


@dataclass(frozen=True)
class Fitted(Transform):
    """The centre of an image, resized so that `size` is the share `crop` of it. It may be mirrored and shifted."""

    size: Size
    crop: float = 1.0
    flip: bool = False
    shift: bool = False

    @property
    def fixed_size(self) -> Size:
        return with_margin(self.size, self.crop)

    @property
    def cache_key(self) -> str:
        return f"fitted {self.fixed_size} {self.shrink_to}"

    @property
    def varies_batches(self) -> bool:
        return not self.shift

    @property
    def varies_on_device(self) -> bool:
        return type(self).vary is Fitted.vary  # A subclass's own may take only one image.

    def keeps(self, size: Size) -> bool:
        return size == self.fixed_size and not self.shrink_to

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        return to_bytes(fit(super().fix(data)[None], self.fixed_size)[0])

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        image = self._shifted(pixels, draws[..., 1:3]) if self.shift else centre(pixels, self.size)
        return {**notes, "image": mirror(image, draws[..., 0] < 0.5) if self.flip else image}

    def _shifted(self, pixels: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        if self.fixed_size == self.size:
            margins = [[side // PADDED_SHARE] * 2 for side in self.size]
            pixels = tf.pad(pixels, [[0, 0]] * (pixels.shape.rank - 3) + margins + [[0, 0]])
        height, width = pixels.shape[-3:-1]
        corner = tf.cast(draws * [height - self.size[0] + 1.0, width - self.size[1] + 1.0], tf.int32)
        if pixels.shape.rank == 4:
            return cut_batch(pixels, corner, self.size)
        rows = tf.slice(tf.reshape(pixels, [height, 3 * width]), corner * [1, 3], [self.size[0], 3 * self.size[1]])
        return tf.reshape(rows, [*self.size, 3])


@dataclass(frozen=True)
class ResizedCrop(Transform):
    """A window of random area and shape, resized and perhaps mirrored; then RandAugment, if asked for.

    With a `canvas`, the window is taken from the image's centred square, resized to that side.
    """

    size: Size
    min_area: float = 0.08
    randaugment: bool = False
    canvas: int = field(default=0, kw_only=True)

    @property
    def fixed_size(self) -> Size | None:
        return (self.canvas, self.canvas) if self.canvas else None

    @property
    def cache_key(self) -> str:
        return f"fitted {self.fixed_size} {self.shrink_to}" if self.canvas else super().cache_key

    @property
    def varies_on_device(self) -> bool:
        return type(self).vary is ResizedCrop.vary  # A subclass's own may take only one image.

    def keeps(self, size: Size) -> bool:
        return size == self.fixed_size and not self.shrink_to

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        pixels = super().fix(data)
        return to_bytes(fit(pixels[None], self.fixed_size)[0]) if self.fixed_size else pixels

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        window = self._window(tf.shape(pixels)[-3:-1], draws)
        return self._finish(resize_window(pixels, window, self.size), notes, draws)

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        if self.shrink_to or self.canvas:
            return super().__call__(data, notes, draws)
        window = decode_window(data, lambda size: self._window(size, draws), conversion=self.conversion)
        return self._finish(resize(window, self.size), notes, draws)

    def _window(self, size: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        aspect = self.size[1] / self.size[0]
        aspects = (aspect * ASPECTS[0], aspect * ASPECTS[1])
        tries = tf.reshape(draws[..., -4 * TRIES :], [*draws.shape[:-1], TRIES, 4])
        return first_allowed(*random_windows(size, tries, (self.min_area, 1.0), aspects), size)

    def _finish(self, resized: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        image = mirror(to_bytes(resized), draws[..., 0] < 0.5)
        return {**notes, "image": rand_augment(image, draws[..., 1:5]) if self.randaugment else image}
