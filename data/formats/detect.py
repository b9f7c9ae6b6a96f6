"""Tells a data set's format from its content."""

from collections.abc import Sequence
from pathlib import Path

from ..files import Walk
from .idx import idx_rank
from .options import ReadOptions


def detect_format(paths: Sequence[Path], options: ReadOptions) -> str:
    if paths[0].is_dir():
        return (
            "folders" if not options.pictures_only and (len(paths) > 1 or Walk().entries(paths[0])[0]) else "pictures"
        )
    if idx_rank(paths[0]):
        return "idx"
    return "npz" if paths[0].suffix == ".npz" else "pictures"
