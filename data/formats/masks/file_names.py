"""Tells from a file's path whether it is an image or a mask, and of which split."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from ..checks.segmentation import MASK_FOLDERS, stem_of
from ..splits import split_named, without_split

MASK, IMAGE = "mask", "image"
_IMAGE_FOLDERS = re.compile(r"(?<![a-z])(jpeg|png)?(images?|imgs?|leftimg8bit|inputs?|photos?|frames?|rgb)(?![a-z])")
_SPLIT_FIRST = re.compile(r"^(trainval|train|val|test)(?:ing|id|idation)?(?=ann|mask|label|im|gt|seg)", re.IGNORECASE)
_MASK_AFFIX = re.compile(
    r"[-_. ]+(gt(?:fine|coarse)_\w+|masks?|seg|segmentation|gt|labels?|annot?|annotation)(?:[-_]?\d)?$"
    r"|^(mask|seg|gt|label)(?:[-_]|(?=\d))",
    re.IGNORECASE,
)
_IMAGE_AFFIX = re.compile(r"[-_. ]+(image|img|sat|rgb|leftimg8bit)$|^(image|img)(?:[-_]|(?=\d))", re.IGNORECASE)
_ENDING, _BEGINNING = re.compile(r"[-_. ]+[^\W\d_][^\W_]*$"), re.compile(r"^\D+(?=\d)")
# Where an image has several masks, these are the worse ones, from the worst.
_LESSER = ("object|instance|panoptic", "colou?r", "coarse|aug", "trainids")


class Folder(NamedTuple):
    """What the names on the way to a folder say."""

    role: str = ""  # `MASK`, `IMAGE` or neither.
    split: str | None = None
    kind: str = ""  # The name that gave the role.
    rest: tuple[str, ...] = ()  # The names that say neither, such as a patient's or a city's.


class File(NamedTuple):
    """An image or a mask."""

    path: str
    folder: Folder


def files_under(root: str, paths: Sequence[str]) -> list[File]:
    """Returns the files with what their folders below `root` say."""
    start = len(root.rstrip(os.sep)) + 1
    return [File(path, folder_named(os.path.dirname(path)[start:])) for path in paths]


@lru_cache(1024)
def folder_named(path: str) -> Folder:
    """Reads a relative path, such as `gtFine/train/bonn` or `trainannot`. The innermost name that says a thing wins."""
    found = Folder()
    for name in filter(None, path.split(os.sep)):
        spaced = _SPLIT_FIRST.sub(r"\1 ", name)
        words, split = without_split(spaced), split_named(spaced)
        if any(MASK_FOLDERS.fullmatch("".join(words[at:])) for at in range(len(words))):
            found = found._replace(role=MASK, kind=name)
        elif _IMAGE_FOLDERS.search(spaced.lower()):
            found = found._replace(role=IMAGE, kind=name)
        elif words or not split:
            found = found._replace(rest=(*found.rest, name))
        found = found._replace(split=split or found.split)
    return found


def has_mask_affix(path: str) -> bool:
    """Returns whether the file is named as `7_mask.png` or `mask_7.png` is."""
    return _MASK_AFFIX.search(stem_of(path)) is not None


def of_best_kind(masks: Sequence[File]) -> list[File]:
    """Leaves out masks of instances, in colour or coarse, where there are others, as in Pascal VOC and Cityscapes."""

    def flaws(mask: File) -> tuple[bool, ...]:
        affix = _MASK_AFFIX.search(stem_of(mask.path))
        return _flaws(f"{mask.folder.kind} {affix[0] if affix else ''}".lower())

    best = min(map(flaws, masks), default=())
    return [mask for mask in masks if flaws(mask) == best]


@lru_cache(64)
def _flaws(kind: str) -> tuple[bool, ...]:
    return tuple(re.search(words, kind) is not None for words in _LESSER)


def spellings(files: Sequence[File], role: str) -> list[list[str]]:
    """Returns the files' stems, in ever barer forms: as they are, without `_mask`, and without what most share."""
    affix = _MASK_AFFIX if role == MASK else _IMAGE_AFFIX
    stems = [stem_of(file.path) for file in files]
    bare = [affix.sub("", stem, 1) for stem in stems]
    barer = _without_usual(_ENDING, bare, files)
    return [stems, bare, barer, _without_usual(_BEGINNING, barer, files)]


def _without_usual(pattern: re.Pattern[str], stems: list[str], files: Sequence[File]) -> list[str]:
    """Removes what the pattern finds, where most files of the split have the same there."""
    splits = [file.folder.split for file in files]
    found = [(split, match[0] if (match := pattern.search(stem)) else "") for split, stem in zip(splits, stems)]  # noqa: B905
    counts, totals = Counter(found), Counter(splits)
    is_usual = (2 * counts[each] > totals[each[0]] for each in found)
    return [pattern.sub("", stem) if usual else stem for stem, usual in zip(stems, is_usual, strict=True)]
