"""The folder where work that can be redone is kept between runs."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .errors import DataError


def cache_folder() -> Path:
    if chosen := os.environ.get("TAPEWRIGHT_CACHE"):
        if "://" in chosen:
            raise DataError(f"TAPEWRIGHT_CACHE={chosen}: only local paths work here, not URLs.")
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tapewright"


def file_key(path: Path, *settings: object) -> str:
    """A name for something derived from a file. It changes when the file is rewritten."""
    status = path.stat()
    facts = (str(path.resolve()), status.st_size, status.st_mtime_ns, *settings)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
