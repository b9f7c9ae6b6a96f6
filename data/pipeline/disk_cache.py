"""A cache of decoded images in a folder, which runs share. What is stale or damaged there is made again."""

import logging
import re
import time
from contextlib import suppress
from pathlib import Path

import google_crc32c
import numpy as np

from ..errors import DataError
from ..fingerprint import digest
from ..images.scan import Tick
from ..io.user_cache import UNREADABLE
from ..io.writing import atomic_write, file_lock, make_folder
from ..source import Source
from ..store import Images
from ..transforms import Transform
from .cache import Cache, fill

log = logging.getLogger(__name__)

LAYOUT = 2  # Part of each file's name: raise it when the layout or a decoder's pixels change.
BLOCK, MOST_CHECKED = 2**20, 2048  # Bytes with one checksum; blocks that are read of a file that looks untouched.
KEPT_DAYS = 30
# The origin, the content, and the settings. A fill that was killed leaves a hidden file.
OURS = re.compile(r"\.?([0-9a-f]{8})([0-9a-f]{8})-[0-9a-f]{16}\.(pixels|npz|lock)(\.\w+\.partial)?")


def on_disk(
    source: Source, transform: Transform, threads: int, folder: Path, origin: str = "", tick: Tick | None = None
) -> Cache:
    """Opens the cache of these images under this transform, or fills it.

    `origin` names the data. Its caches of other content are removed, and so is any that has long been unused. The
    table is written last, so a cache that was cut short is never used.
    """
    ids, images = np.unique(source.image_ids), source.images
    fingerprint = images.fingerprint()
    content = digest(fingerprint.keys, "" if fingerprint.is_whole else images.stamp())
    settings = digest(LAYOUT, content, transform.cache_key, transform.conversion, ids)
    stem = folder / f"{digest(origin)[:8]}{content[:8]}-{settings[:16]}"
    try:
        make_folder(folder)
        with file_lock(stem.with_suffix(".lock")):
            if (table := _read_table(stem)) is None:
                doing = "The data or its cache changed: rebuilding" if _remove_stale(stem) else "Filling"
                log.info("%s the cache in %s.", doing, folder)
                table = _write_files(stem, images, ids, transform, threads, tick)
            stem.with_suffix(".npz").touch()  # When it was last used.
            pixels = np.memmap(stem.with_suffix(".pixels"), np.uint8, "c")
    except OSError as error:
        raise DataError(f"--cache={folder}: {error.strerror or error}. Make room, or choose another folder.") from None
    return Cache(ids, table, pixels, transform.fixed_size)


def _remove_stale(stem: Path) -> bool:
    """Removes outdated and long unused caches. Returns whether there was an earlier one of this data."""
    own, changed, stale = OURS.fullmatch(f"{stem.name}.npz"), False, []
    assert own is not None
    for file in stem.parent.iterdir():
        if not (found := OURS.fullmatch(file.name)) or file == stem.with_suffix(".lock"):
            continue
        table = file.with_suffix(".npz")
        is_outdated = stem.name in file.name or (found[1] == own[1] and found[2] != own[2])
        used = (table if table.exists() else file).lstat().st_mtime
        stale += [file] if is_outdated or used < time.time() - KEPT_DAYS * 86_400 else []
        changed |= is_outdated
    for file in stale:
        file.unlink(missing_ok=True)
    return changed


def _read_table(stem: Path) -> np.ndarray | None:
    """Returns the table, or None if the pixels changed. Of a large file that looks untouched it checks a sample."""
    with suppress(*UNREADABLE), np.load(stem.with_suffix(".npz")) as saved:
        status, checksums = stem.with_suffix(".pixels").stat(), saved["checksums"]
        step = -(-len(checksums) // MOST_CHECKED) if saved["written"] == status.st_mtime_ns else 1
        if saved["bytes"] == status.st_size and np.array_equal(_checksums(stem, step), checksums[::step]):
            return saved["table"]
    return None


def _checksums(stem: Path, step: int = 1) -> np.ndarray:
    pixels = np.memmap(stem.with_suffix(".pixels"), np.uint8, "r")
    starts = range(0, len(pixels), step * BLOCK)
    return np.array([google_crc32c.value(pixels[start : start + BLOCK].tobytes()) for start in starts], np.uint32)


def _write_files(
    stem: Path, images: Images, ids: np.ndarray, transform: Transform, threads: int, tick: Tick | None
) -> np.ndarray:
    with atomic_write(stem.with_suffix(".pixels")) as file:

        def write(offset: int, values: np.ndarray) -> None:
            file.seek(offset)
            file.write(values.reshape(-1).data)

        table = fill(images, ids, transform, threads, write, tick)
        size = transform.fixed_size
        length = len(ids) * size[0] * size[1] * 3 if size else max(1, file.tell())
        file.truncate(length)
    written = stem.with_suffix(".pixels").stat().st_mtime_ns
    with atomic_write(stem.with_suffix(".npz")) as file:
        np.savez(file, table=table, bytes=length, written=written, checksums=_checksums(stem))
    return table
