"""The folder where work that can be redone is kept between runs."""

import hashlib
import os
import zipfile
from pathlib import Path

from ..errors import DataError

UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)  # What a missing or damaged .npz raises.


def cache_folder() -> Path:
    if chosen := os.environ.get("TAPEWRIGHT_CACHE"):
        if "://" in chosen:
            raise DataError(f"TAPEWRIGHT_CACHE={chosen}: only local paths work here, not URLs.")
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tapewright"


def file_key(path: Path, *settings: object) -> str:
    """Returns a name for something derived from a file. It changes when the file is rewritten."""
    status = path.stat()
    facts = (str(path.resolve()), status.st_size, status.st_mtime_ns, *settings)
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
