"""Groups that the names of files give: a patient's images, an original's augmented copies, or a clip's frames."""

import os
import re
from collections.abc import Sequence

import numpy as np

from ..fingerprint import hashes

_SUBJECTS = (
    "patient|subject|subj|sub(?=-)|person|participant|lesion|case|study|specimen|slide|clip|video|vid|seq|sequence"
)
_EDITS = (
    "aug|augmented|copy|rot|rotated?|[hv]?flip(?:ped)?|mirror(?:ed)?|crop(?:ped)?|zoom(?:ed)?|shift(?:ed)?|noise|noisy"
    "|blur(?:red)?|bright|left|right"
)
_FRAMES = "frame|slice|mp4|mov|avi"
# Anywhere in the path, so a folder for each patient counts too.
SUBJECT = re.compile(rf"(?<![a-z])({_SUBJECTS})[-_ ]?(?:id|no)?(?:[-_ ]([a-z]{{0,2}}))?0*(\d+)")
# Roboflow's NAME_jpg.rf.HASH.jpg, and Augmentor's CLASS_original_NAME.jpg_UUID.jpg.
EXPORTED = re.compile(r"(.+?)(?:_[a-z]{3,4})?\.rf\.[0-9a-f]{32}|.*_original_(.+?)\.\w+_[-0-9a-f]{36}")
VARIANT = re.compile(rf"(?:aug[-_]?\d*[-_])?(.+?)((?:[-_. ]+(?:{_EDITS})[-_ ]?\d*)*)")
CLIP = re.compile(rf"(.*?)(?<![a-z])(?:{_FRAMES})[-_ ]?\d+")
_HINTS = re.compile(rf"(?<![a-z])(?:(?:{_SUBJECTS})(?:id|no)?|{_EDITS}|{_FRAMES}|original|rf)(?![a-z])")
_ONE_DIGIT = str.maketrans("123456789", "0" * 9)


def by_pattern(paths: Sequence[str], pattern: str) -> np.ndarray:
    """Returns a uint64 for each path: a hash of the first capture of --group_pattern, or 0 where it is not found."""
    search = re.compile(pattern).search
    return _numbered([(found and found[min(1, found.re.groups)]) or "" for found in map(search, paths)])


def by_convention(paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each path's subject, original and clip, each a uint64 that is 0 for none.

    The folders that all paths share do not count. An original or a clip is named only within its folder, since each
    class may have its own 001.jpg.
    """
    shared = os.path.commonprefix(list(paths)).rfind(os.sep) + 1  # noqa: RUF071  Cut at a separator.
    names = "\0".join(path[shared:] for path in paths).lower()
    shapes = names.translate(_ONE_DIGIT).split("\0")  # Few are distinct, and patterns are slow.
    hinted = set(filter(_HINTS.search, set(shapes)))
    subjects, originals, clips = np.zeros((3, len(paths)), np.uint64)
    if not hinted:
        return subjects, originals, clips
    folders = {shape.rpartition("/")[0] for shape in hinted}  # An original's own name gives no hint.
    rows = [row for row, shape in enumerate(shapes) if shape.rpartition("/")[0] in folders]
    every = names.split("\0")
    subjects[rows] = _numbered([_subject(every[row]) for row in rows])
    originals[rows], clips[rows] = _originals_and_clips([paths[row] for row in rows])
    return subjects, originals, clips


def _subject(name: str) -> str:
    found = SUBJECT.search(name)
    if not found or f"/{found[1]}/" in f"/{name}".replace("s/", "/"):  # As in person/person_1.jpg, which is a class.
        return ""
    return " ".join(filter(None, found.groups()))


def _originals_and_clips(paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    stems, varied, clips = [], [], []
    for path in paths:
        place, _, name = path.lower().rpartition(os.sep)
        folder, stem = place.rpartition(os.sep)[2], name.rpartition(".")[0] or name
        exported = EXPORTED.fullmatch(stem)
        stem = exported[1] or exported[2] if exported else stem
        variant, clip = VARIANT.fullmatch(stem), CLIP.fullmatch(stem)
        assert variant is not None
        stems.append((f"{folder}/{stem}", f"{folder}/{variant[1]}"))
        # Without a number, plant_crop_1 and plant_crop_2 are variants only if there is a `plant`.
        varied.append(bool(exported) or (variant[1] != stem and (variant[1][-1].isdigit() or "aug" in variant[2])))
        # Bare frame numbers start again in each split.
        clips.append(f"{folder if clip[1] else place}/{clip[1]}" if clip else "")
    # An image is its own original, but 1.jpg and 1.png need not be the same.
    present = {own for own, _ in stems}
    copied = {base for (own, base), is_copy in zip(stems, varied, strict=True) if is_copy or own != base in present}
    return _numbered([base if base in copied else "" for _, base in stems]), _numbered(clips)


def _numbered(texts: Sequence[str]) -> np.ndarray:
    distinct = list(dict.fromkeys(texts))
    numbers = dict(zip(distinct, hashes(map(os.fsencode, distinct)).tolist(), strict=True)) | {"": 0}
    return np.fromiter(map(numbers.__getitem__, texts), np.uint64, len(texts))
