"""Checks folders that are about to become classes: they may be splits, masks, or halves of pairs."""

import os
import re
from itertools import islice, permutations, product
from pathlib import Path

from boltons.iterutils import bucketize

from ...errors import DataError, Problem, refusal
from ...io.files import Walk
from ...labels import some
from ..splits import split_folders, split_of_folder
from .segmentation import (
    are_masks_of,
    is_image_folder,
    is_mask_folder,
    is_mask_of,
    masks_among,
    segmentation_error,
    stem_of,
)

ClassFolders = dict[str, list[str]]  # The images in each folder.

_PROBED_FOLDERS, _PROBED_FILES = 50, 500
_MOST_PAIRED_FOLDERS, _LEAST_PAIRS = 4, 4
_NO_CLASS_NAMES = ("images", "imgs", "input", "inputs", "rgb", "frames")
_AS_THEY_ARE = "If they are classes, pass --data_format=folders"
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing", "eval", "dev"}


def folder_problems(classes: ClassFolders) -> list[Problem]:
    """Raises if the folders cannot be classes, and returns a refusal for each sign that they may not be."""
    folders = list(map(Path, classes))
    _refuse_mask_folders(classes)
    for folder, images in islice(classes.items(), _PROBED_FOLDERS):
        _refuse_mask_folders(bucketize(images, os.path.dirname))
        refuse_mask_files(folder, images)
    if splits := split_folders(folders):
        raise _splits_error([folder for group in splits.values() for folder in group])
    if len(folders) > 1 and all(split_of_folder(folder.name) for folder in folders):
        raise _splits_error(folders)
    causes = (_pairing(classes), _inner_classes(folders))
    named = [folder for folder in folders if folder.name.lower().rpartition("_")[2] in _SPLIT_NAMES]
    if len(named) > 1 and len(named) >= len(folders) / 2:  # One "train" among other classes is the vehicle.
        raise _splits_error(named)
    return [refusal("classes", str(folders[0].parent), what) for what in causes if what]


def _splits_error(splits: list[Path]) -> DataError:
    return DataError(
        f"{splits[0].parent}: {some([split.name for split in splits])} look like splits, not classes. Give one to "
        f"--train_data and another to --val_data. {_AS_THEY_ARE}"
    )


def refuse_mask_files(folder: object, images: list[str]) -> None:
    probed = images if len(images) <= _PROBED_FILES else images[:_PROBED_FILES] + images[-_PROBED_FILES:]
    if len(masks := masks_among(probed)) > len(probed) / 10:
        evidence = f"{os.path.basename(masks[0])} and others are the masks of images beside them"
        raise segmentation_error(folder, evidence, "To classify the images, move the masks out of their folders")


def _refuse_mask_folders(folders: ClassFolders) -> None:
    """Refuses a folder of masks beside one of images whose files it pairs with. Otherwise it may be a class."""
    masks = [folder for folder in folders if is_mask_folder(os.path.basename(folder))]
    images = [folder for folder in folders if is_image_folder(os.path.basename(folder))]
    if len(masks) + len(images) <= len(folders) / 2:
        return
    for mask, image in product(masks, images):
        if are_masks_of(folders[mask], folders[image]):
            evidence = f"{os.path.basename(mask)!r} holds the masks of {os.path.basename(image)!r}"
            raise segmentation_error(os.path.dirname(mask), evidence, _AS_THEY_ARE)


def _pairing(classes: ClassFolders) -> str | None:
    if len(classes) > _MOST_PAIRED_FOLDERS:
        return None
    stems = {os.path.basename(folder): {stem_of(image): image for image in classes[folder]} for folder in classes}
    what = None
    for (first, ours), (second, theirs) in permutations(stems.items(), 2):
        shared = [stem for stem in ours if stem in theirs]
        if len(shared) < max(_LEAST_PAIRS, 0.9 * len(ours), 0.9 * len(theirs)):
            continue
        masked = all(is_mask_of(theirs[stem], ours[stem]) for stem in shared[:_LEAST_PAIRS])
        if masked and is_mask_folder(second):
            evidence = f"{second!r} holds the masks of {first!r}"
            raise segmentation_error(os.path.dirname(next(iter(classes))), evidence, _AS_THEY_ARE)
        if masked or first.lower() in _NO_CLASS_NAMES or not _count_up(shared):
            what = (
                f"the files in {first!r} and {second!r} have the same names, so they may be pairs, such as images and "
                "their segmentation masks, rather than two classes. --data_format=folders says that they are classes"
            )
    return what


def _count_up(stems: list[str]) -> bool:
    """Returns whether the files are merely numbered, as each class's often are, so that their names say nothing."""
    if len({re.sub(r"[0-9]+", "0", stem) for stem in stems}) > 1:
        return False
    numbers = [int(re.findall(r"[0-9]{1,18}", stem)[-1]) for stem in stems]
    return max(numbers) - min(numbers) < 2 * len(numbers)


def _inner_classes(folders: list[Path]) -> str | None:
    inner = [{os.path.basename(child) for child in Walk().entries(folder)[0]} for folder in folders[:_PROBED_FOLDERS]]
    shared = sorted(name for name in set.intersection(*inner) if not split_of_folder(name)) if inner else []
    if len(inner) > 1 and len(shared) > 1:
        return (
            f"the class folders each hold the folders {some(shared)}. If those are the classes, name them: "
            f"--train_data='{folders[0].parent}/*/*'. If not, pass --data_format=folders"
        )
    for folder, children in zip(folders, inner, strict=False):
        if split_of_folder(folder.name) == "train" and len(children) > 1 and len(folders) > 1:
            return f"the class {folder.name!r} has folders of its own. If it is a split, pass --train_data={folder}"
    return None
