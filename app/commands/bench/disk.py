"""How fast the disk gives the training images."""

import mmap
import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np

from ...data.source import Source

MOST_SAMPLES = 4096
BLOCK = 4096  # A direct read begins and ends at a multiple of the disk's block.
COUNTED_BLOCK = 512  # The unit of `ru_inblock`.

Extent = tuple[str, int, int]
"""A file, and the offset and length of an image in it."""


def measure_reading(source: Source, threads: int, seconds: float) -> dict[str, Any]:
    """Returns the fields of a `BenchResult` about the disk. There are none if the data is in memory.

    It reads images in a random order on `threads` threads, as training does, and none of them twice. Data that was
    just used is in the page cache, so the reads go past it, which also leaves it as it was.
    """
    extent_of = getattr(source.images, "extent", None)
    if extent_of is None:
        return {}
    ids = np.random.default_rng(0).permutation(np.unique(source.image_ids))[:MOST_SAMPLES]
    extents = [extent_of(image) for image in ids.tolist()]

    def read_until_the_deadline(own: list[Extent]) -> int:
        total = 0
        buffer = memoryview(mmap.mmap(-1, 256 * BLOCK))  # Aligned, as a direct read needs.
        for extent in own:
            with suppress(OSError):  # The stream reports an image that cannot be read.
                try:
                    _read(extent, buffer, getattr(os, "O_DIRECT", 0))
                except OSError:  # The file system has no direct reads.
                    _read(extent, buffer, 0)
                total += extent[2]
            if time.perf_counter() > start + seconds:
                break
        return total

    fetched_before, start = _fetched_bytes(), time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        total = sum(pool.map(read_until_the_deadline, [extents[first::threads] for first in range(threads)]))
    rate = total / (time.perf_counter() - start)
    # Some file systems accept a direct read and answer it from memory. The kernel's own count tells.
    origin = "disk" if _fetched_bytes() - fetched_before >= 0.9 * total else "page_cache"
    size = float(np.mean([length for _, _, length in extents]))
    return {"read_bytes_per_second": rate, "read_from": origin, "bytes_per_image": size}


def _read(extent: Extent, buffer: memoryview, flags: int) -> None:
    path, offset, length = extent
    start, end = offset - offset % BLOCK, offset + length + -(offset + length) % BLOCK
    descriptor = os.open(path, os.O_RDONLY | flags)
    try:
        for place in range(start, end, len(buffer)):
            os.preadv(descriptor, [buffer[: end - place]], place)
    finally:
        os.close(descriptor)


def _fetched_bytes() -> int:
    """Returns the bytes that this process has made the disks read."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock * COUNTED_BLOCK
