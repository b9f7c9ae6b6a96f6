"""What a stream needs to know about a transform."""

import copy
from dataclasses import dataclass, field
from typing import Self

import tensorflow as tf

from ..images.decode import LEAST_SIDE, decode_with_size
from ..images.pillow import AS_STORED, Conversion
from ..targets import Example, Target
from .geometry import Size, shrink
from .resampling import Resampling

SPARE = 2  # Decoded pixels for each of the example's, along a side. The resize then does most of the averaging.


@dataclass(frozen=True)
class Transform:
    """Makes a model's example from an image, in two stages that are both traced. Subclass it as a frozen dataclass.

    `fix` has no randomness, so a cache may hold its result. `vary` runs each time that the example is used.
    A task returns its transforms from `Task.transform`.

    Attributes:
        shrink_to: The longest that an image's short side may stay as it is decoded; 0 for any.
        conversion: How transparent and 16-bit images become RGB bytes.
        resampling: How images are resized.
    """

    shrink_to: int = field(default=0, kw_only=True)
    conversion: Conversion = field(default=AS_STORED, kw_only=True)
    resampling: Resampling = field(default=Resampling(), kw_only=True)

    def following(self, conversion: Conversion, resampling: Resampling, mirror: bool) -> Self:
        """Returns a copy that follows a run's settings. Without `mirror`, a field named `flip` becomes False."""
        changed = copy.copy(self)
        vars(changed).update(conversion=conversion, resampling=resampling)
        if not mirror and "flip" in vars(self):
            vars(changed)["flip"] = False
        return changed

    @property
    def fixed_size(self) -> Size | None:
        """The height and width that `fix` gives, or None if they differ between images."""
        return None

    @property
    def needed_side(self) -> int:
        """The short side at which an image holds all the detail that an example shows; 0 if every pixel may count."""
        return 0

    @property
    def decoded_side(self) -> int:
        """The short side down to which a JPEG may be decoded at a smaller scale; 0 for none. That antialiases."""
        return self.shrink_to or (
            max(self.needed_side, LEAST_SIDE) if self.needed_side and self.resampling.antialias else 0
        )

    @property
    def cache_key(self) -> str:
        """Names a cache on the disk. If you override `fix`, add to it whatever else its result depends on."""
        return f"decoded {self.shrink_to} {self.decoded_side} {self.conversion}"

    @property
    def varies_batches(self) -> bool:
        """Whether `vary` also takes a batch of images of `fixed_size`, which a cache then gives it, for speed."""
        return False

    @property
    def varies_on_device(self) -> bool:
        """Whether `vary` also takes a batch of images of one size, and XLA can compile that. See --augment_on."""
        return False

    def keeps(self, size: Size) -> bool:
        """Gets an image's size, and returns whether `fix` would leave it as it is. Such arrays are cached by a copy."""
        return False

    def decoded(self, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the upright pixels that `fix` and `predict` start from, and their height and width at full scale."""
        pixels, size = decode_with_size(data, self.decoded_side, self.conversion)
        return shrink(pixels, self.shrink_to) if self.shrink_to else pixels, size

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        """Gets a file's bytes or raw pixels, and returns uint8 [height, width, 3]. A cache calls it only once."""
        return self.decoded(data)[0]

    def fix_target(self, target: Target) -> Target:
        """Returns the target as `vary` wants it beside what `fix` gives. A device needs a spatial one `on_canvas`."""
        return target

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        """Gets what `fix` returned and the image's annotations, and returns the example: a uint8 `image` and targets.

        All randomness must come from `draws`, a vector of 48 numbers in [0, 1) that belong to this use of the example.
        A transform that moves pixels describes the move as a `Warp`, and has `targets.warped` apply it to `notes`.
        """
        return {**notes, "image": pixels}

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        """Runs both stages, for a stream without a cache. Override it only to reach the same result faster."""
        return self.vary(self.fix(data), notes, draws)
