"""Several stores of images as one, numbered end to end."""

import io
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import cast

import numpy as np
import tensorflow as tf
from PIL import Image

from ..fingerprint import Fingerprint, digest
from ..store import Images
from .branches import whole_branches
from .pillow import Conversion
from .stores import ArrayImages, FileImages


class JoinedImages:
    """`Images` from several stores. Beside encoded images, raw pixels are read as uncompressed PNGs."""

    def __init__(self, parts: Sequence[Images]) -> None:
        self.parts = tuple(parts)
        self.starts = [0, *accumulate(map(len, parts))]
        self.encoded = any(part.encoded for part in parts)

    def __len__(self) -> int:
        return self.starts[-1]

    def locate(self, index: int) -> tuple[Images, int]:
        """Returns the store that holds the image, and its number there."""
        at = bisect_right(self.starts, index) - 1
        return self.parts[at], index - self.starts[at]

    def where(self, index: int) -> str:
        part, own = self.locate(index)
        return part.where(own)

    def read(self, index: int) -> bytes | np.ndarray:
        part, own = self.locate(index)
        image = part.read(own)
        if isinstance(image, bytes) or not self.encoded:
            return image
        pixels = Image.fromarray(image[..., 0] if image.shape[2] == 1 else image)
        pixels.save(file := io.BytesIO(), "PNG", compress_level=0)
        return file.getvalue()

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        def alike(read: Callable[[tf.Tensor], tf.Tensor], index: tf.Tensor) -> tf.Tensor:
            image = read(index)
            return tf.io.encode_png(image, compression=0) if self.encoded and image.dtype == tf.uint8 else image

        return by_part([partial(alike, part.reader()) for part in self.parts], self.starts)

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        """Keeps each store's own numbers, so that a run still knows its images when another store is added."""
        own = [part.fingerprint() for part in self.parts]
        names, contents, sizes = (np.concatenate(rows) for rows in zip(*(vars(f).values() for f in own), strict=True))
        while len(np.unique(names)) < len(names):  # Two stores may each have a `cats/1.jpg`.
            names = Fingerprint.of_contents(names).names
        return Fingerprint(names, contents, sizes)

    def stamp(self) -> str:
        return digest(*(part.stamp() for part in self.parts))


class JoinedFiles(FileImages):
    """Several stores of files, which are read as one list. Each file keeps the name that it has in its own store."""

    def __init__(self, parts: Sequence[FileImages]) -> None:
        sizes = np.concatenate([part._sizes() for part in parts])
        super().__init__([path for part in parts for path in part.paths], sizes)
        self.parts, self._joined = tuple(parts), JoinedImages(parts)

    def name(self, index: int) -> str:
        part, own = self._joined.locate(index)
        return cast(FileImages, part).name(own)

    def fingerprint(self) -> Fingerprint:
        return self._joined.fingerprint()


def joined_images(parts: Sequence[Images]) -> Images:
    """Returns the stores as one. It is a `FileImages` if they all are."""
    files = [part for part in parts if isinstance(part, FileImages)]
    return JoinedFiles(files) if len(files) == len(parts) else JoinedImages(parts)


def stores_of(images: Images) -> list[Images]:
    """Returns the plain stores that these images are joined from, in order."""
    if isinstance(images, JoinedImages | JoinedFiles):
        return [store for part in images.parts for store in stores_of(part)]
    return [images]


def array_conversions(images: Images) -> list[Conversion]:
    """Returns how each array among these images was turned into 8-bit colours as it was read."""
    return [store.conversion for store in stores_of(images) if isinstance(store, ArrayImages)]


def are_files(images: Images) -> np.ndarray:
    """Marks the images that are a file of their own, whose `where` is its path."""
    stores = stores_of(images)
    return np.repeat([isinstance(store, FileImages) for store in stores], list(map(len, stores)))


def by_part(
    readers: Sequence[Callable[[tf.Tensor], tf.Tensor]], starts: Sequence[int]
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Returns a traceable function that hands a number to the reader whose range holds it, counted from its start."""

    def read(index: tf.Tensor) -> tf.Tensor:
        part = tf.reduce_sum(tf.cast(index >= np.array(starts[1:-1], np.int64), tf.int32))
        own = index - tf.gather(np.array(starts, np.int64), part)
        with whole_branches():
            return tf.switch_case(part, [partial(reader, own) for reader in readers])

    return read
