"""Images kept as files, and images kept in memory."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..fingerprint import MOST_READ, UNREAD, Fingerprint, digest, hashes
from ..io.files import file_size
from ..io.memo import remembered
from ..limits import MAX_IMAGE_BYTES, check_bytes
from .pillow import ON_WHITE, Conversion

SAMPLED = 4096  # At most so many of a large set's files are read for its fingerprint, and at least half as many.
FILES_A_TASK = 64


class FileImages:
    """`Images` that are each a file, numbered in the order of `paths`. A file is opened only when it is read."""

    encoded = True

    def __init__(self, paths: Sequence[str], byte_sizes: np.ndarray | None = None) -> None:
        """Lists the files. Give their `byte_sizes` if they are known, to save asking the disk again."""
        self.paths = paths
        self._byte_sizes = byte_sizes

    def __len__(self) -> int:
        return len(self.paths)

    def where(self, index: int) -> str:
        return self.paths[index]

    def extent(self, index: int) -> tuple[str, int, int]:
        """Returns the file that holds the image, and its offset and length there."""
        return self.paths[index], 0, self.size(index)

    def read(self, index: int) -> bytes:
        try:
            with open(self.paths[index], "rb") as file:
                check_bytes(os.fstat(file.fileno()).st_size, MAX_IMAGE_BYTES, "the file")
                return file.read()
        except FileNotFoundError:
            raise DataError("no such file") from None
        except OSError as error:
            raise DataError(f"cannot read the file: {error.strerror}") from None

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        # One string and offsets into it: a tensor of a million strings takes three times the memory.
        lengths = np.fromiter((len(os.fsencode(path)) for path in self.paths), np.int64, len(self))
        starts = np.cumsum(lengths) - lengths
        lengths[self._sizes() > MAX_IMAGE_BYTES] = 0  # An empty name fails without reading anything.
        with tf.device("CPU"):
            names = tf.constant(os.fsencode("".join(self.paths)))
            spans = tf.constant(np.stack([starts, lengths], axis=1))

        def read(index: tf.Tensor) -> tf.Tensor:
            start, length = tf.unstack(tf.gather(spans, index))
            return tf.io.read_file(tf.strings.substr(names, start, length))

        return read

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        """Hashes the files. Of many it reads those whose names hash lowest, so new files do not change the choice."""
        names = Fingerprint.of_contents(hashes(os.fsencode(self.name(index)) for index in range(len(self)))).names
        contents = np.full(len(self), UNREAD)
        if len(self) <= MOST_READ:
            contents[:] = remembered(digest("contents", self.stamp()), lambda: self._hashes(range(len(self))))
        else:
            sampled = np.flatnonzero(names < np.uint64(2**64 >> (len(self) // SAMPLED).bit_length()))
            contents[sampled] = self._hashes(sampled.tolist())
        return Fingerprint(names, contents, self._sizes().astype(np.uint64))

    def _hashes(self, indices: Sequence[int]) -> np.ndarray:
        """Returns a hash of each file's content, or of its name if it cannot be read."""

        def content(index: int) -> bytes:
            try:
                return self.read(index)
            except DataError:
                return os.fsencode(self.name(index))

        chunks = [indices[start : start + FILES_A_TASK] for start in range(0, len(indices), FILES_A_TASK)]
        with ThreadPoolExecutor() as pool:
            return np.concatenate([hashes([]), *pool.map(lambda chunk: hashes(map(content, chunk)), chunks)])

    def name(self, index: int) -> str:
        """Returns the file's path below the folder that all share."""
        return self.paths[index][self._root_length :]

    def size(self, index: int) -> int:
        """Returns the file's size in bytes, as it was when the data was listed."""
        return int(self._sizes()[index])

    @cached_property
    def _root_length(self) -> int:
        return os.path.commonprefix(list(self.paths)).rfind(os.sep) + 1  # noqa: RUF071  Cut at a separator.

    def stamp(self) -> str:
        total = hashlib.sha256()
        for path in self.paths:
            try:
                status = os.stat(path)
                # The change time catches a rewrite that kept the size and restored the modification time.
                facts = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            except OSError:
                facts = "missing"
            total.update(os.fsencode(f"{path}\0{facts}\0"))
        return total.hexdigest()

    def _sizes(self) -> np.ndarray:
        if self._byte_sizes is None:
            self._byte_sizes = np.fromiter(map(file_size, self.paths), np.int64, len(self))
        return self._byte_sizes


class ArrayImages:
    """`Images` in one uint8 array [count, height, width, 1 or 3]. Messages call an image `name[index]`."""

    encoded = False

    def __init__(self, pixels: np.ndarray, name: str, conversion: Conversion = ON_WHITE) -> None:
        """Holds the pixels. `conversion` says how they were made from the stored arrays."""
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3):
            raise ValueError(f"expected uint8 [count, height, width, 1 or 3], not {pixels.dtype} {pixels.shape}")
        self.pixels = np.ascontiguousarray(pixels)
        self.name = name
        self.conversion = conversion

    def __len__(self) -> int:
        return len(self.pixels)

    def where(self, index: int) -> str:
        return f"{self.name}[{index}]"

    def read(self, index: int) -> np.ndarray:
        return self.pixels[index]

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        pixels = self._tensor
        return lambda index: tf.gather(pixels, index)

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint

    def stamp(self) -> str:
        return digest(self.pixels.shape, self._fingerprint.contents)

    @cached_property
    def _tensor(self) -> tf.Tensor:
        with tf.device("CPU"):
            return tf.constant(self.pixels)

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of_contents(hashes(image.data for image in self.pixels))
