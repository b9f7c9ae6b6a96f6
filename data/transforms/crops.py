"""The usual transforms of a classifier: a resize or a random crop, and a mirror."""

import math
from dataclasses import dataclass, field

import tensorflow as tf

from ..images.decode import decode_window
from ..targets import IMAGE_SIZE, Example, Warp, warped
from .base import SPARE, Transform
from .geometry import as_box, centre, cut, first_allowed, fit, fit_warp, mirror, random_windows, to_bytes, with_margin
from .randaugment import rand_augment, rand_warps
from .resampling import Size
from .sampling import cut_batch, resize_windows

PADDED_SHARE = 8  # Without a margin to move in, an image shifts by up to an eighth, over black.
ASPECTS = (3 / 4, 4 / 3)
TRIES = 10


@dataclass(frozen=True)
class _Resizing(Transform):
    """A transform whose fixed stage fits the image to `fixed_size`, if it has one. Equal stages share a cache."""

    size: Size
    mode: str = field(default="crop", kw_only=True)  # As --resize.
    max_objects: int = field(default=0, kw_only=True)  # As in `Warp`.

    @property
    def needed_side(self) -> int:
        return SPARE * max(self.fixed_size or self.size)

    @property
    def cache_key(self) -> str:
        return super().cache_key + (f" {self.mode} {self.fixed_size} {self.resampling}" if self.fixed_size else "")

    def keeps(self, size: Size) -> bool:
        return size == self.fixed_size and not self.shrink_to

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        pixels = super().fix(data)
        return fit(pixels, self.fixed_size, self.mode, self.resampling) if self.fixed_size else pixels

    def _warped(self, notes: Example, *warps: Warp) -> Example:
        """Moves a spatial target as `fix` moved its image, and then by these warps."""
        fixed = [fit_warp(notes[IMAGE_SIZE], self.fixed_size, self.mode)] if self.fixed_size else []
        padding = [Warp(self.size, max_objects=self.max_objects)] if self.max_objects else []
        return warped(notes, *fixed, *warps, *padding)


@dataclass(frozen=True)
class Fitted(_Resizing):
    """An image, resized by `mode` so that `size` is the centred share `crop` of it. It may be mirrored and shifted.

    With `reflect`, a shift reaches that many pixels past the image's edges, and finds the image reflected there.
    """

    crop: float = 1.0
    flip: bool = False
    shift: bool = False
    reflect: int = field(default=0, kw_only=True)

    @property
    def fixed_size(self) -> Size:
        return with_margin(self.size, self.crop)

    @property
    def varies_batches(self) -> bool:
        return not self.shift

    @property
    def varies_on_device(self) -> bool:
        return type(self).vary is Fitted.vary  # A subclass's own may take only one image.

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        image = self._shifted(pixels, draws) if self.shift else centre(pixels, self.size)
        return {**self.moved(notes, draws), "image": mirror(image, draws[..., 0] < 0.5) if self.flip else image}

    def moved(self, notes: Example, draws: tf.Tensor) -> Example:
        """Returns the targets of the image that these draws give."""
        if IMAGE_SIZE not in notes:
            return notes
        corner = self._corner(draws) - self._padding if self.shift else (tf.constant(self.fixed_size) - self.size) // 2
        window = as_box(tf.concat([corner, self.size], 0), self.fixed_size)
        return self._warped(notes, Warp(self.size, window, flipped=draws[0] < 0.5 if self.flip else None))

    @property
    def _padding(self) -> list[int]:
        if self.reflect:
            return [min(self.reflect, side - 1) for side in self.fixed_size]
        return [side // PADDED_SHARE if self.fixed_size == self.size else 0 for side in self.size]

    def _corner(self, draws: tf.Tensor) -> tf.Tensor:
        """Returns where the shifted window starts in the padded image."""
        sides = zip(self.fixed_size, self._padding, self.size, strict=True)
        return tf.cast(draws[..., 1:3] * [whole + 2 * padding - side + 1.0 for whole, padding, side in sides], tf.int32)

    def _shifted(self, pixels: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
        if any(self._padding):
            margins = [[0, 0]] * (pixels.shape.rank - 3) + [[n, n] for n in self._padding] + [[0, 0]]
            pixels = tf.pad(pixels, margins, "REFLECT" if self.reflect else "CONSTANT")
        (height, width), corner = pixels.shape[-3:-1], self._corner(draws)
        if pixels.shape.rank == 4:
            return cut_batch(pixels, corner, self.size)
        rows = tf.slice(tf.reshape(pixels, [height, 3 * width]), corner * [1, 3], [self.size[0], 3 * self.size[1]])
        return tf.reshape(rows, [*self.size, 3])


@dataclass(frozen=True)
class ResizedCrop(_Resizing):
    """A window of random area and shape, resized and perhaps mirrored; then RandAugment, if asked for.

    Where `mode` keeps the whole image, the window has about the image's shape, and is stretched or padded as it is.
    With a `canvas`, the window is taken from the image once it has been brought to that side.
    """

    min_area: float = 0.08
    randaugment: bool = False
    canvas: int = field(default=0, kw_only=True)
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
    def needed_side(self) -> int:
        """Without a canvas, the smallest window of a 4:3 photograph keeps as many pixels as the example has."""
        smallest = 0 if self.canvas else math.ceil(math.sqrt(math.prod(self.size) / self.min_area * 3 / 4))
        return max(super().needed_side, smallest)

    @property
    def varies_on_device(self) -> bool:
        # A subclass's own may take only one image.
        return type(self).vary is ResizedCrop.vary and self._window_mode != "pad"

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        shape = tf.shape(pixels)[-3:-1]
        window = self._window(shape, draws)
        if IMAGE_SIZE in notes:
            crop, fitted = Warp(window[2:], as_box(window, shape)), fit_warp(window[2:], self.size, self._window_mode)
            mirrored = Warp(self.size, flipped=draws[0] < 0.5 if self.flip else None)
            augmented = rand_warps(self.size, draws[1:5]) if self.randaugment else []
            notes = self._warped(notes, crop, fitted, mirrored, *augmented)
        if window.shape.rank == 1:
            return self._finish(self._resized(cut(pixels, window)), notes, draws)
        return self._finish(to_bytes(resize_windows(pixels, window, self.size, self.resampling)), notes, draws)

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        if self.shrink_to or self.canvas or IMAGE_SIZE in notes:
            return super().__call__(data, notes, draws)
        window = decode_window(data, lambda size: self._window(size, draws), self.decoded_side, self.conversion)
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
