"""Tells training from validation by name, where one folder or file holds both."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from boltons.iterutils import bucketize

from ..io.files import Walk, holds_images
from ..source import Source
from .options import ReadOptions

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_PREFERENCE = {
    "train": ("train", "trainval", "val", "test"),
    "val": ("val", "test", "trainval", "train"),
    "test": ("test", "val", "trainval", "train"),
}
_FILLERS = "set|data|dataset|split|images?|imgs?|pics|pictures|files|folder|dir|jpe?g|png"
_FOLDER_WORD = re.compile(rf"(trainval|train|val|test|eval|dev|holdout)(?:ing|id|idation|uation)?(?:{_FILLERS})?")
FilesIn = Callable[[Path, ReadOptions], list[Path]]  # Finds a format's files for the wanted split in a folder.


class ValPart(NamedTuple):
    """What the data sets aside for validation: its name for a message, and whether the data calls it `test`."""

    name: str = ""
    is_test: bool = False

    def __bool__(self) -> bool:
        return bool(self.name)

    def given_to(self, source: Source) -> Source:
        return replace(source, val_part=self.name, val_is_test=self.is_test) if self else source


NO_VAL_PART = ValPart()


def split_named(name: str) -> str | None:
    """Returns the split in a name such as `cifar10_train.tfrecord` or `val2017`."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD), None)


def split_of_folder(name: str) -> str | None:
    """Returns the split of a name that says nothing else, since a class may be a `test tube`."""
    return None if without_split(name) else _split_in(name)


def without_split(name: str) -> list[str]:
    """Returns the words of a folder's name, less those of `training_set` and its like."""
    return [word for word in _words(name) if not (_FOLDER_WORD.fullmatch(word) or re.fullmatch(_FILLERS, word))]


def split_folders(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """Returns the folders of each split, if these are splits. One `train` among other classes is the vehicle."""
    splits = bucketize(folders, lambda folder: _split_in(folder.name))
    unnamed = splits.pop(None, [])
    training = splits.pop("train", None) or splits.pop("trainval", None)
    splits.pop("trainval", None)
    if not training or not splits:
        return {}
    rest, others = without_split(training[0].name), [folder for group in splits.values() for folder in group]
    alike = any(without_split(other.name) in ([], rest) for other in others)
    inner = [set(map(os.path.basename, Walk().entries(folder)[0])) for folder in (training[0], others[0])]
    same_classes, few_unnamed = len(inner[0] & inner[1]) > 1, sum(map(holds_images, unnamed)) <= len(training + others)
    return {"train": training, **splits} if same_classes or (alike and few_unnamed) else {}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _split_in(name: str) -> str | None:
    stems = (match[1] for word in _words(name) if (match := _FOLDER_WORD.fullmatch(word)))
    return next((_SPLIT_OF_WORD.get(stem, "test") for stem in stems), None)


def wanted_split(present: Collection[str | None], purpose: str) -> str | None:
    """Returns the one of these splits that best serves `train`, `val` or `test`. What is not marked is for training."""
    if None in present and purpose == "train" and "train" not in present:
        return None
    if purpose == "val" and {"train", "trainval", "test"}.intersection(present) == {"trainval", "test"}:
        return "test"  # Training has `val` within `trainval`.
    return next((split for split in _PREFERENCE[purpose] if split in present), None)


def files_of_split(files: Sequence[Path], options: ReadOptions) -> list[Path]:
    """Returns those of a folder's files that are for the wanted split."""
    wanted = wanted_split({split_named(file.name) for file in files}, options.purpose)
    return [file for file in files if split_named(file.name) == wanted]


def declared_part(paths: Sequence[Path], files_in: FilesIn, options: ReadOptions) -> ValPart:
    """Returns what `files_in` finds for validation, if training does not get the same."""
    if len(paths) > 1 or not paths[0].is_dir() or options.split != "train":
        return NO_VAL_PART
    train, val = (files_in(paths[0], replace(options, split=split)) for split in ("train", "val"))
    name = os.path.relpath(val[0], paths[0]) if val and val != train else ""
    return ValPart(name, split_named(name) == "test")


def chosen_note(paths: Sequence[Path], files: Sequence[Path]) -> list[str]:
    """Returns a note of the files that were taken, if the user named a folder."""
    if list(paths) == list(files):
        return []
    first, last = (os.path.relpath(file, paths[0]) for file in (files[0], files[-1]))
    return [f"read {first}" if len(files) == 1 else f"read {len(files):,} files, {first} to {last}"]
