"""The one way to write a file whole. It replaces a link that stands in the file's place, and never follows it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from boltons.fileutils import atomic_save
from filelock import FileLock

PARTIAL = ".partial"


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file to write, so that `path` has its old content or all of its new one, even after a power cut."""
    make_folder(path.parent)
    # Hidden from readers, and this writer's alone.
    partial = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}{PARTIAL}")
    # A file keeps its permissions, but a link must not lend those of what it leads to.
    permissions = path.parent.stat().st_mode & 0o644 if path.is_symlink() else None
    try:
        with atomic_save(str(path), part_file=partial.name, file_perms=permissions) as file:
            yield file
    except OSError as error:
        if error.errno and error.filename in (None, os.path.abspath(partial)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):  # The library leaves it behind on a full disk.
            partial.unlink()


def write_whole(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def copy_whole(source: str | Path, path: str | Path) -> None:
    with open(source, "rb") as original, atomic_write(Path(path)) as file:
        shutil.copyfileobj(original, file)


def make_folder(path: Path) -> None:
    """Makes the folder and its parents, also where a link leads to one that is still to be made."""
    Path(os.path.realpath(path)).mkdir(parents=True, exist_ok=True)


def is_hard_linked(path: Path) -> bool:
    return path.is_file() and path.stat().st_nlink > 1


def file_lock(path: Path) -> FileLock:
    """Returns a lock on the file. Locking may empty it, so a link in its place is removed; a real lock is empty."""
    if path.is_symlink() or (is_hard_linked(path) and path.stat().st_size):
        path.unlink()
    return FileLock(path)
