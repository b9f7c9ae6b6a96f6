"""CUB-200 and NABirds: text files that are joined on an image's id."""

from collections.abc import Iterator
from pathlib import Path

from ...errors import DataError
from ...io.text import content_lines, place
from ..options import ReadOptions
from ..parsed import Listing
from ..splits import ValPart

_IMAGES, _LABELS, _SPLIT = "images.txt", "image_class_labels.txt", "train_test_split.txt"
_OTHER_FILES = ("classes.txt", "bounding_boxes.txt")


def cub_folder(path: Path) -> Path | None:
    """Returns the data set's folder, if this is that folder or one of its files."""
    if not path.is_dir() and path.name not in (_IMAGES, _LABELS, _SPLIT, *_OTHER_FILES):
        return None
    folder = path if path.is_dir() else path.parent
    return folder if (folder / _IMAGES).is_file() and (folder / _LABELS).is_file() else None


def parse_cub(path: Path, options: ReadOptions) -> Listing:
    folder = path if path.is_dir() else path.parent
    if path != folder and path.name != _IMAGES:
        raise DataError(f"{path}: this file holds ids, not images; name {_IMAGES} beside it, which is joined to it")
    listing = Listing(folder / _IMAGES, [folder / "images", folder], notes=[f"labels are from {_LABELS}"])
    labels = _by_id(folder / _LABELS)
    in_training = _by_id(folder / _SPLIT) if (folder / _SPLIT).is_file() else None
    wanted = "1" if options.split == "train" else "0"
    if in_training is not None:
        listing.notes.append(f"took the images that {_SPLIT} marks with {wanted}")
        if wanted == "1" and "0" in in_training.values():
            listing.val_part = ValPart(f"the images that {_SPLIT} marks with 0", is_test=True)
    for line, key, name in _pairs(listing.origin):
        mark = wanted if in_training is None else in_training.get(key)
        if mark not in ("0", "1"):
            listing.reject(listing.where(line), f"{_SPLIT} does not mark the id {key} with 0 or 1")
        elif mark == wanted:
            listing.add(name, None if options.pictures_only else labels.get(key, ""), line)
    return listing


def _pairs(path: Path) -> Iterator[tuple[int, str, str]]:
    for line, text in content_lines(path):
        key, *rest = text.split(None, 1)
        yield line, key, "".join(rest)


def _by_id(path: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    for line, key, value in _pairs(path):
        if values.setdefault(key, value) != value:
            raise DataError(f"{place(path, line)}: the id {key} already has another value")
    return values
