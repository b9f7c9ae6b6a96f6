"""Keeps a folder to one writer at a time. The system frees the lock when its process ends, however that happens."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import SetupError

LOCK = ".lock"

_writers: dict[str, object] = {}  # In this process, by folder.


@contextmanager
def reserved(folder: Path) -> Iterator[None]:
    """Refuses other processes during the block. It makes the folder."""
    file = Path(os.path.realpath(folder)) / LOCK
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # Locking may empty the file, so a link in its place goes first. A real lock is empty, and may be held.
        if file.is_symlink() or (file.is_file() and file.stat().st_nlink > 1 and file.stat().st_size):
            file.unlink()
        held = FileLock(file, thread_local=False, is_singleton=True).acquire(timeout=0)
    except Timeout:
        raise SetupError(f"Another process is training in {folder}.", "Stop it, or use another folder.") from None
    except OSError as error:
        raise SetupError(f"{folder} cannot be written: {error.strerror}.", "Use another folder.") from None
    with held:
        yield


@contextmanager
def locked(folder: Path, writer: object) -> Iterator[None]:
    """Refuses other processes and this one's other writers during the block. The same `writer` may enter again."""
    key = os.path.realpath(folder)
    is_nested = _writers.get(key) is writer
    if _writers.setdefault(key, writer) is not writer:
        raise SetupError(f"This process is already training in {folder}.", "Wait for that, or use another folder.")
    try:
        with reserved(folder):
            yield
    finally:
        if not is_nested:
            del _writers[key]
