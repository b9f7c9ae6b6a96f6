"""Tells training from validation by name, where one folder or file holds both."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..errors import DataError
from .options import ReadOptions

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_PREFERENCE = {"train": ("train", "trainval", "val", "test"), "val": ("val", "test", "trainval", "train")}


def split_named(name: str) -> str | None:
    """The split in a name such as `cifar10_train.tfrecord` or `val2017`."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD), None)


def wanted_split(present: Iterable[str | None], options: ReadOptions) -> str | None:
    """The one of these that serves the purpose. What is not marked at all is for training."""
    splits = set(present)
    if None in splits and options.split == "train" and "train" not in splits:
        return None
    return next((split for split in _PREFERENCE[options.split] if split in splits), None)


def files_of_split(files: Sequence[Path], options: ReadOptions) -> list[Path]:
    """Of the files found in a folder, those for the wanted split."""
    wanted = wanted_split((split_named(file.name) for file in files), options)
    return [file for file in files if split_named(file.name) == wanted]


def chosen_note(paths: Sequence[Path], files: Sequence[Path]) -> list[str]:
    """Says which files were taken, if the user named a folder."""
    if list(paths) == list(files):
        return []
    first, last = (os.path.relpath(file, paths[0]) for file in (files[0], files[-1]))
    return [f"read {first}" if len(files) == 1 else f"read {len(files):,} files, {first} to {last}"]


def annotation_files(
    paths: Sequence[Path], files_in: Callable[[Path, ReadOptions], list[Path]], options: ReadOptions
) -> list[Path]:
    """The files that were named, and those that a format finds in the folders that were."""
    files = [file for path in paths for file in (files_in(path, options) if path.is_dir() else [path])]
    if not files:
        raise DataError(f"{paths[0]}: no {options.format or 'such'} annotations are in this folder; name their files")
    return files
