"""Transforms that leave an image's label as it is."""

from dataclasses import dataclass, field

import tensorflow as tf

from ..images.decode import decode_window
from .base import Example, Transform
from .geometry import Size, centre, cut, first_allowed, fit, mirror, random_windows, to_bytes, with_margin
from .randaugment import rand_augment
from .sampling import cut_batch, resize_windows

PADDED_SHARE = 8  # Without a margin to move in, an image shifts by up to an eighth, over black.
ASPECTS = (3 / 4, 4 / 3)
TRIES = 10


@dataclass(frozen=True)
class Fitted(Transform):
    """An image, resized by `mode` so that `size` is the centred share `crop` of it. It may be mirrored and shifted."""

    size: Size
    crop: float = 1.0
    flip: bool = False
    shift: bool = False
    mode: str = field(default="crop", kw_only=True)  # As --resize.

    @property
    def fixed_size(self) -> Size:
        return with_margin(self.size, self.crop)

    @property
    def cache_key(self) -> str:
        return _fitted_key(super().cache_key, self)

    @property
    def varies_batches(self) -> bool:
        return not self.shift

    @property
    def varies_on_device(self) -> bool:
        return type(self).vary is Fitted.vary  # A subclass's own may take only one image.

    def keeps(self, size: Size) -> bool:
        return size == self.fixed_size and not self.shrink_to

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        return fit(super().fix(data), self.fixed_size, self.mode, self.resampling)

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

    Where `mode` keeps the whole image, the window has about the image's shape, and is stretched or padded as it is.
    With a `canvas`, the window is taken from the image once it has been brought to that side.
    """

    size: Size
    min_area: float = 0.08
    randaugment: bool = False
    canvas: int = field(default=0, kw_only=True)
    mode: str = field(default="crop", kw_only=True)  # As --resize.
    flip: bool = field(default=True, kw_only=True)

    @property
    def fixed_size(self) -> Size | None:
        if not self.canvas:
            return None
        if self.mode == "crop":
            return self.canvas, self.canvas
        height, width = (max(1, round(side * self.canvas / max(self.size))) for side in self.size)
        return height, width

    @property
    def cache_key(self) -> str:
        return _fitted_key(super().cache_key, self) if self.canvas else super().cache_key

    @property
    def varies_on_device(self) -> bool:
        # A subclass's own may take only one image.
        return type(self).vary is ResizedCrop.vary and self._window_mode != "pad"

    def keeps(self, size: Size) -> bool:
        return size == self.fixed_size and not self.shrink_to

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        pixels = super().fix(data)
        return fit(pixels, self.fixed_size, self.mode, self.resampling) if self.fixed_size else pixels

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        window = self._window(tf.shape(pixels)[-3:-1], draws)
        if window.shape.rank == 1:
            return self._finish(self._resized(cut(pixels, window)), notes, draws)
        return self._finish(to_bytes(resize_windows(pixels, window, self.size, self.resampling)), notes, draws)

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        if self.shrink_to or self.canvas:
            return super().__call__(data, notes, draws)
        window = decode_window(data, lambda size: self._window(size, draws), conversion=self.conversion)
        return self._finish(self._resized(window), notes, draws)

    @property
    def _window_mode(self) -> str:
        return "pad" if self.mode == "pad" and not self.canvas else "stretch"

    def _window(self, size: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        relative = self.mode != "crop"
        aspect = 1 if relative else self.size[1] / self.size[0]
        aspects = (aspect * ASPECTS[0], aspect * ASPECTS[1])
        tries = tf.reshape(draws[..., -4 * TRIES :], [*draws.shape[:-1], TRIES, 4])
        return first_allowed(*random_windows(size, tries, (self.min_area, 1.0), aspects, relative), size)

    def _resized(self, window: tf.Tensor) -> tf.Tensor:
        return fit(window, self.size, self._window_mode, self.resampling)

    def _finish(self, image: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        image = mirror(image, draws[..., 0] < 0.5) if self.flip else image
        return {**notes, "image": rand_augment(image, draws[..., 1:5]) if self.randaugment else image}


def _fitted_key(decoded: str, transform: Fitted | ResizedCrop) -> str:
    """Both share a cache where their fixed stages are the same."""
    return f"{decoded} {transform.mode} {transform.fixed_size} {transform.resampling}"
