"""A folder for each class."""

import os
from collections.abc import Sequence
from pathlib import Path

from ...errors import DataError, Problem, doubt
from ...io.files import Walk
from ..checks.folders import Classes, question_folders, splits_error
from ..options import ReadOptions
from ..parsed import Listing
from ..splits import ValPart, split_of_folder, wanted_and_val

_FEW_LOOSE_IMAGES = 4  # Such as a logo or a sheet of samples.
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing", "eval", "dev"}


def parse_folders(paths: Sequence[Path], options: ReadOptions) -> list[Listing]:
    """From the folder that holds the class folders, or from a glob of class folders or of their images."""
    walk = Walk()
    listing = Listing(paths[0], [paths[0].parent])
    if len(paths) == 1 and paths[0].is_dir():
        classes = _classes_under(paths[0], walk, listing, forced=options.format is not None)
    else:
        classes = {str(path): walk.pictures(path) for path in paths if path.is_dir()}
        if not classes:
            for image in walk.pictures_among([str(path) for path in paths]):
                classes.setdefault(os.path.dirname(image), []).append(image)
    if options.format is None:
        if any(classes.values()):
            classes = _of_wanted_split(classes, listing, options)
            doubts = question_folders({folder: images for folder, images in classes.items() if images})
            listing.problems += doubts if options.split == "train" and options.needs_labels else []
        _refuse_splits([folder for folder, images in classes.items() if images])
    for folder, images in classes.items():
        if not images:
            listing.problems.append(Problem(folder, "the folder has no images, so it is not a class", fatal=False))
        for image in images:
            listing.add(image, os.path.basename(folder))
    if not listing.names:
        raise DataError(f"{paths[0]}: no class folders with images in them")
    listing.notes += walk.notes()
    return [listing]


def _classes_under(folder: Path, walk: Walk, listing: Listing, *, forced: bool) -> dict[str, list[str]]:
    folders, files = walk.entries(folder)
    loose = walk.pictures_among(files)
    classes = _inner_classes(folders, walk, listing) if len(folders) == 1 and not forced else None
    classes = classes or {child: walk.pictures(child) for child in folders}
    if loose:
        what = f"{len(loose):,} images are in no class folder and are left out, such as {os.path.basename(loose[0])}"
        if len(loose) > max(_FEW_LOOSE_IMAGES, sum(map(len, classes.values())) / 10) and not forced:
            what += ". Move them into one, or pass --data_format=folders"
            listing.problems.append(doubt("incomplete", str(folder), what))
        else:
            listing.problems.append(Problem(str(folder), what, fatal=False))
    return classes


def _inner_classes(folders: list[str], walk: Walk, listing: Listing) -> Classes | None:
    """Returns the classes within a single folder, as an unpacked archive has them."""
    inner_folders, inner_files = Walk().entries(folders[0])
    if len(inner_folders) < 2 or Walk().pictures_among(inner_files):
        return None
    listing.notes.append(f"the class folders are in {folders[0]}")
    return _classes_under(Path(folders[0]), walk, listing, forced=False)


def _of_wanted_split(classes: Classes, listing: Listing, options: ReadOptions) -> Classes:
    """Where the splits lie inside the classes, as in `cat/train` and `cat/test`."""
    inner: dict[str, str | None] = {}
    for folder, images in classes.items():
        for image in images:
            top, slash, _ = image[len(folder) + 1 :].partition(os.sep)
            if not (slash and (split := split_of_folder(top))):
                return classes
            inner[image] = split
    wanted, for_val = wanted_and_val(inner.values(), options)
    listing.notes.append(f"took each class's {wanted} folder")
    if for_val != wanted:
        listing.val_part = ValPart(f"each class's {for_val} folder", for_val == "test")
    return {folder: [image for image in images if inner[image] == wanted] for folder, images in classes.items()}


def _refuse_splits(folders: list[str]) -> None:
    splits = [folder for folder in folders if os.path.basename(folder).lower().rpartition("_")[2] in _SPLIT_NAMES]
    if len(splits) > 1 and len(splits) >= len(folders) / 2:  # One "train" among other classes is the vehicle.
        raise splits_error(list(map(Path, splits)))
