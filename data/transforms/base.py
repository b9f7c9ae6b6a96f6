"""What a stream needs to know about a transform."""

import copy
from dataclasses import dataclass, field
from typing import Self

import tensorflow as tf

from ..images.decode import decode
from ..images.pillow import AS_STORED, Conversion
from .geometry import Size, shrink

Example = dict[str, tf.Tensor]
"""Going in: `label`, or `boxes`, `box_labels` and `ignored`. Coming out: a uint8 `image`, and its targets."""


@dataclass(frozen=True)
class Transform:
    """Two traced stages: `fix` has no randomness, so a cache may hold its result; `vary` runs on every use."""

    shrink_to: int = field(default=0, kw_only=True)  # The longest that an image's short side may stay.
    conversion: Conversion = field(default=AS_STORED, kw_only=True)

    def converting(self, conversion: Conversion) -> Self:
        """A copy that decodes with this conversion."""
        changed = copy.copy(self)
        vars(changed)["conversion"] = conversion
        return changed

    @property
    def fixed_size(self) -> Size | None:
        """The size that `fix` gives, if it is the same for all images."""
        return None

    @property
    def cache_key(self) -> str:
        """Differs whenever `fix` does."""
        return f"decoded {self.shrink_to}"

    @property
    def varies_batches(self) -> bool:
        """Whether `vary` also takes a whole batch of fixed images at once."""
        return False

    def keeps(self, size: Size) -> bool:
        """Whether `size` is the fixed size, and `fix` leaves an image that has it as it is."""
        return False

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        """From a file's bytes or raw pixels to uint8 [height, width, 3]."""
        pixels = decode(data, self.shrink_to, self.conversion)
        return shrink(pixels, self.shrink_to) if self.shrink_to else pixels

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        """All randomness must come from `draws`, a vector of numbers in [0, 1)."""
        return {**notes, "image": pixels}

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        """Both stages. Override it only to reach the same result by a shorter way."""
        return self.vary(self.fix(data), notes, draws)
