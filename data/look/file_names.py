"""Groups that the names of files give: a patient's images, an original's augmented copies, or a clip's frames."""

import os
import re
from collections.abc import Sequence

import numpy as np

from ..errors import DataError
from ..fingerprint import hashes

_WORDS = "patient|subject|person|participant|lesion|case|study|specimen|slide|clip|video|vid|seq|sequence"
# Anywhere in the path, so a folder for each patient counts too.
SUBJECT = re.compile(rf"(?<![a-z])({_WORDS})[-_ ]?(?:id|no)?[-_ ]?0*(\d+)")
# These two name an image only within its folder: each class may have its own 001.jpg.
ORIGINAL = re.compile(r"([^/]*/[^/]+?)(?:\.rf\.[0-9a-f]{32}|[-_. ](?:aug|augmented)[-_ ]?\d*)?\.\w+$")
CLIP = re.compile(r"([^/]*/[^/]*?)(?<![a-z])frame[-_ ]?\d+\.\w+$")
_HINTS = re.compile(rf"{_WORDS}|frame|aug|\.rf\.")


def by_pattern(paths: Sequence[str], pattern: str) -> np.ndarray:
    """Returns a uint64 for each path: a hash of the first capture of --group_pattern, or 0 where it is not found."""
    search = re.compile(pattern).search
    groups = _numbered([(found and found[min(1, found.re.groups)]) or "" for found in map(search, paths)])
    if not groups.any():
        raise DataError(f"--group_pattern={pattern} is found in no image's path, such as {paths[0]}")
    return groups


def by_convention(paths: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each path's subject, original and clip, each a uint64 that is 0 for none.

    The folders that all paths share do not count.
    """
    shared = os.path.commonprefix(list(paths)).rfind(os.sep) + 1  # noqa: RUF071  Cut at a separator.
    none = np.zeros(len(paths), np.uint64)
    if not _HINTS.search("\n".join(path[shared:] for path in paths).lower()):
        return none, none, none
    names = ["/" + path[shared:].lower() for path in paths]
    subjects = [" ".join(found.groups()) if found else "" for found in map(SUBJECT.search, names)]
    originals, clips = ([found[1] if found else "" for found in map(each.search, names)] for each in (ORIGINAL, CLIP))
    # An image is its own original, but 1.jpg and 1.png need not be the same.
    copied = {original for original, name in zip(originals, names, strict=True) if re.search(r"aug|\.rf\.", name)}
    return _numbered(subjects), _numbered([name if name in copied else "" for name in originals]), _numbered(clips)


def _numbered(texts: Sequence[str]) -> np.ndarray:
    distinct = list(dict.fromkeys(texts))
    numbers = dict(zip(distinct, hashes(map(os.fsencode, distinct)).tolist(), strict=True)) | {"": 0}
    return np.fromiter(map(numbers.__getitem__, texts), np.uint64, len(texts))
