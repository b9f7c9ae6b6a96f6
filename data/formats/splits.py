"""Tells training from validation by name, where one folder or file holds both."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from ..io.files import Walk, holds_images
from ..source import Source
from .options import ReadOptions

_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "eval", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
_PREFERENCE = {"train": ("train", "trainval", "val", "test"), "val": ("val", "test", "trainval", "train")}
_FILLERS = "set|data|dataset|split|images?|imgs?|pics|pictures|files|folder|dir|jpe?g|png"
_FOLDER_WORD = re.compile(rf"(trainval|train|val|test|eval|dev|holdout)(?:ing|id|idation|uation)?(?:{_FILLERS})?")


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
    """The split in a name such as `cifar10_train.tfrecord` or `val2017`."""
    words = re.findall("[a-z]+", name.lower())
    return next((_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD), None)


def split_of_folder(name: str) -> str | None:
    """Stricter than `split_named`, since a class may be a `test tube`: the name says nothing else."""
    return None if without_split(name) else _split_in(name)


def without_split(name: str) -> list[str]:
    """The words of a folder's name, less those of `training_set` and its like."""
    return [word for word in _words(name) if not (_FOLDER_WORD.fullmatch(word) or re.fullmatch(_FILLERS, word))]


def split_folders(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """The folders of each split, if these are splits. One `train` among other classes is the vehicle."""
    splits: dict[str, list[Path]] = {}
    for folder in folders:
        if split := _split_in(folder.name):
            splits.setdefault(split, []).append(folder)
    training = splits.pop("train", None) or splits.pop("trainval", None)
    splits.pop("trainval", None)
    if not training or not splits:
        return {}
    rest, others = without_split(training[0].name), [folder for group in splits.values() for folder in group]
    alike = any(without_split(other.name) in ([], rest) for other in others)
    unnamed = sum(holds_images(folder) for folder in folders if not _split_in(folder.name))
    inner = [set(map(os.path.basename, Walk().entries(folder)[0])) for folder in (training[0], others[0])]
    same_classes = len(inner[0] & inner[1]) > 1
    return {"train": training, **splits} if same_classes or (alike and unnamed <= len(training + others)) else {}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _split_in(name: str) -> str | None:
    stems = (match[1] for word in _words(name) if (match := _FOLDER_WORD.fullmatch(word)))
    return next((_SPLIT_OF_WORD.get(stem, "test") for stem in stems), None)


def wanted_split(present: Iterable[str | None], options: ReadOptions) -> str | None:
    """The one of these that serves the purpose. What is not marked at all is for training."""
    splits = set(present)
    if None in splits and options.split == "train" and "train" not in splits:
        return None
    if options.split == "val" and splits & {"train", "trainval", "test"} == {"trainval", "test"}:
        return "test"  # Training has `val` within `trainval`.
    return next((split for split in _PREFERENCE[options.split] if split in splits), None)


def wanted_and_val(present: Iterable[str | None], options: ReadOptions) -> tuple[str | None, str | None]:
    """The wanted split, and the one that validation would take."""
    splits = set(present)
    return wanted_split(splits, options), wanted_split(splits, replace(options, split="val"))


def files_of_split(files: Sequence[Path], options: ReadOptions) -> list[Path]:
    """Of the files found in a folder, those for the wanted split."""
    wanted = wanted_split((split_named(file.name) for file in files), options)
    return [file for file in files if split_named(file.name) == wanted]


def declared_part(
    paths: Sequence[Path], files_in: Callable[[Path, ReadOptions], list[Path]], options: ReadOptions
) -> ValPart:
    """Returns what `files_in` finds for validation, if training does not get the same."""
    if len(paths) > 1 or not paths[0].is_dir() or options.split != "train":
        return NO_VAL_PART
    train, val = (files_in(paths[0], replace(options, split=split)) for split in ("train", "val"))
    if not val or val == train:
        return NO_VAL_PART
    name = os.path.relpath(val[0], paths[0])
    return ValPart(name, split_named(name) == "test")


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
