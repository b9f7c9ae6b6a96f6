"""Finds files that a list names by their paths on another machine."""

import filecmp
import os
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from ...io.files import Finder, Walk, has_image_extension
from ..checks.segmentation import is_mask_folder
from ..splits import split_of_folder

_PROBED_NAMES = 8
_SEARCHED_FOLDERS, _SEARCHED_DEPTH = 2000, 3

Hit = tuple[str, int]  # A path and its size, which is -1 if there is no such file.


def with_tails(hits: list[Hit], names: Sequence[str], roots: Sequence[str], finder: Finder, split: str) -> list[Hit]:
    """Looks for the missing files again, by the longest end of their path that fits exactly one file.

    A file whose own folder is here is simply missing, unless most are: they may be spread over the root's folders.
    """
    by_folder: dict[str, list[int]] = {}
    for at, (_, size) in enumerate(hits):
        if size < 0:
            by_folder.setdefault(_parted(names[at])[0], []).append(at)
    moved: dict[int, Hit] = {}
    lost = []
    for folder, members in by_folder.items():
        files = [_parted(names[at])[1] for at in members]
        is_here = "\\" not in names[members[0]] and os.path.isdir(os.path.dirname(hits[members[0]][0]))
        places = [] if is_here else _places_of(folder, files, roots, finder)
        if len(places) == 1:
            moved |= {at: finder.find(places[0], file) for at, file in zip(members, files, strict=True)}
        elif not places and not _is_other_split(_stated_split(folder), split):
            lost += members
    if len(lost) > len(hits) / 2 and roots:
        below = _files_below(roots[0], split)
        fits = {at: below.get(_parted(names[at])[1], []) for at in lost}
        moved |= {at: finder.find(*os.path.split(paths[0])) for at, paths in fits.items() if _are_one(paths)}
    # Two paths that end alike, as `cat/1.jpg` and `dog/1.jpg` do, cannot both be one file.
    claims = Counter(path for path, _ in {(hit[0], names[at]) for at, hit in moved.items()})
    claims.update({path for path, size in hits if size >= 0} if moved else ())
    moved = {at: hit for at, hit in moved.items() if hit[1] >= 0 and claims[hit[0]] == 1}
    return [moved.get(at, hit) for at, hit in enumerate(hits)] if moved else hits


def place_by_tail(name: str, roots: Sequence[str]) -> str | None:
    """A folder or a list. The end that is kept must still name the split, if the whole does."""
    parts = _parts(name)
    last_split = max((at for at, part in enumerate(parts) if split_of_folder(part)), default=len(parts) - 1)
    for first in range(last_split + 1):
        tails = (os.path.join(root, *parts[first:]) for root in roots)
        if found := next(filter(os.path.exists, tails), None):
            return found
    return None


def _parted(name: str) -> tuple[str, str]:
    folder, _, file = name.replace("\\", "/").replace("?d=", "").rpartition("/")  # Label Studio's local files.
    return folder, file.partition("?")[0] if "://" in folder else file


def _parts(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _stated_split(folder: str) -> str | None:
    return next(filter(None, map(split_of_folder, reversed(_parts(folder)[-2:]))), None)


def _is_other_split(stated: str | None, wanted: str) -> bool:
    return stated is not None and stated.startswith("train") != (wanted == "train")


def _places_of(folder: str, files: list[str], roots: Sequence[str], finder: Finder) -> list[str]:
    parts = _parts(folder)
    stated = _stated_split(folder)
    for first in range(len(parts) + 1):
        places = {
            os.path.realpath(place): place
            for root in roots
            if os.path.isdir(place := os.path.join(root, *parts[first:]))
            and (not stated or split_of_folder(os.path.basename(root)) in (None, stated) or root == roots[0])
            and any(finder.find(place, file)[1] >= 0 for file in files[:: max(1, len(files) // _PROBED_NAMES)])
        }
        if places:
            return list(places.values())
    return []


def _are_one(paths: list[str]) -> bool:
    """Returns whether there is just one file, or copies of it: some archives hold a folder twice."""
    return bool(paths) and all(filecmp.cmp(paths[0], other, shallow=False) for other in paths[1:])


def _files_below(root: str, split: str) -> dict[str, list[str]]:
    """Returns the images a few folders down, by name and by stem, leaving out masks and the other split's."""
    found: dict[str, list[str]] = {}
    unread = [(root, 0)]
    for folder, depth in islice(unread, _SEARCHED_FOLDERS):  # It grows meanwhile, so near folders come first.
        inner, files = Walk().entries(folder) if os.access(folder, os.R_OK) else ([], [])
        for child in inner if depth < _SEARCHED_DEPTH else ():
            name = os.path.basename(child)
            if not (is_mask_folder(name) or _is_other_split(split_of_folder(name), split)):
                unread.append((child, depth + 1))
        for file in filter(has_image_extension, files if depth else ()):
            for key in (os.path.basename(file), os.path.splitext(os.path.basename(file))[0]):
                found.setdefault(key, []).append(file)
    return found
