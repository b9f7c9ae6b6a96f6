"""What every store of images offers, whether it keeps them in files, in records or in memory."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import tensorflow as tf

from .fingerprint import Fingerprint


class Images(Protocol):
    """Images by number, in any order. Those that are read from files also have `extent`, as `FileImages` has."""

    @property
    def encoded(self) -> bool:
        """Whether `read` gives a file's bytes, rather than uint8 pixels [height, width, 1 or 3]."""

    def __len__(self) -> int: ...

    def where(self, index: int) -> str:
        """Returns the image's place for a message: its path, or its shard and record."""

    def read(self, index: int) -> bytes | np.ndarray:
        """Reads an image, from any thread. Raises `DataError` with the cause; the caller adds the place."""

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns a traceable `read`, which takes an int64 scalar and may fail with any `OpError`."""

    def fingerprint(self) -> Fingerprint:
        """Returns which images these are, and what they hold. It is computed once."""

    def stamp(self) -> str:
        """Returns a digest that changes when any image is rewritten, without reading one. A copy may change it too."""
