"""Arrays that took long to compute, kept in the user's cache. Losing one costs only time."""

import os
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from .user_cache import UNREADABLE, cache_folder
from .writing import atomic_write

KEPT = 64


def remembered(key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns what `compute` gave for this key before, or calls it. Only the entries that were last used are kept."""
    file = cache_folder() / "looks" / f"{key}.npz"
    with suppress(*UNREADABLE), np.load(file) as saved:
        values = saved["values"]  # The archive has a checksum.
        os.utime(file)
        return values
    values = compute()
    with suppress(OSError):
        with atomic_write(file) as written:
            np.savez(written, values=values)
        for old in sorted(file.parent.glob("*.npz"), key=os.path.getmtime)[:-KEPT]:
            old.unlink()
    return values
