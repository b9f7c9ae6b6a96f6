"""Folders of images, without labels or one for each class, and the signs that such folders are no classes."""

import os
import re
from collections.abc import Sequence
from itertools import islice, permutations
from pathlib import Path

from boltons.iterutils import bucketize

from ...errors import DataError, Problem, refusal
from ...io.files import Walk
from ...labels import some
from ...source import Source
from ..checks.segmentation import (
    AS_CLASSES,
    is_mask_folder,
    is_mask_of,
    mask_folder_error,
    refuse_mask_files,
    refuse_mask_folders,
    stem_of,
)
from ..listing.lookup import source_of_listings
from ..options import ReadOptions
from ..parsed import Listing
from ..splits import split_folders, split_of_folder

_FEW_LOOSE_IMAGES = 4  # Such as a logo or a sheet of samples.
ClassFolders = dict[str, list[str]]  # The images in each folder.

_PROBED_FOLDERS = 50
_MOST_PAIRED_FOLDERS, _LEAST_PAIRS = 4, 4
_NO_CLASS_NAMES = ("images", "imgs", "input", "inputs", "rgb", "frames")
_SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing", "eval", "dev"}


def read_unlabelled(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads image files, and folders to any depth, without labels."""
    walk, listing = Walk(), Listing(paths[0], [paths[0].parent])
    for path in paths:
        for image in walk.pictures(path) if path.is_dir() else walk.pictures_among([str(path)]):
            listing.add(image, None)
    if not listing.names:
        raise DataError(f"{paths[0]}: no images here")
    listing.notes += walk.notes()
    return source_of_listings("pictures", [listing], options)


def read_folders(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads the folder that holds the class folders, or a glob of class folders or of their images."""
    walk, listing = Walk(), Listing(paths[0], [paths[0].parent])
    if len(paths) == 1 and paths[0].is_dir():
        classes = _classes_under(paths[0], walk, listing, forced=options.format is not None)
    else:
        classes = {str(path): walk.pictures(path) for path in paths if path.is_dir()}
        classes = classes or bucketize(walk.pictures_among(list(map(str, paths))), os.path.dirname)
    if options.format is None and any(classes.values()):
        classes = _of_wanted_split(classes, listing, options)
        problems = _folder_problems({folder: images for folder, images in classes.items() if images})
        listing.problems += problems if options.split == "train" and options.needs_labels else []
    for folder, images in classes.items():
        if not images:
            listing.warn(folder, "the folder has no images, so it is not a class")
        for image in images:
            listing.add(image, os.path.basename(folder))
    if not listing.names:
        raise DataError(f"{paths[0]}: no class folders with images in them")
    listing.notes += walk.notes()
    return source_of_listings("folders", [listing], options)


def _classes_under(folder: Path, walk: Walk, listing: Listing, *, forced: bool) -> ClassFolders:
    folders, files = walk.entries(folder)
    loose = walk.pictures_among(files)
    inner_folders, inner_files = Walk().entries(folders[0]) if len(folders) == 1 and not forced else ([], [])
    if len(inner_folders) > 1 and not Walk().pictures_among(inner_files):  # As in an unpacked archive.
        listing.notes.append(f"the class folders are in {folders[0]}")
        classes = _classes_under(Path(folders[0]), walk, listing, forced=False)
    else:
        classes = {child: walk.pictures(child) for child in folders}
    if loose:
        what = f"{len(loose):,} images are in no class folder and are left out, such as {os.path.basename(loose[0])}"
        if len(loose) > max(_FEW_LOOSE_IMAGES, sum(map(len, classes.values())) / 10) and not forced:
            listing.add_refusal("incomplete", folder, f"{what}. Move them into one, or pass --data_format=folders")
        else:
            listing.warn(folder, what)
    return classes


def _of_wanted_split(classes: ClassFolders, listing: Listing, options: ReadOptions) -> ClassFolders:
    """Keeps the wanted split's images, if the splits lie inside the classes, as in `cat/train` and `cat/test`."""
    inner = {}
    for folder, images in classes.items():
        for image in images:
            top, slash, _ = image[len(folder) + 1 :].partition(os.sep)
            if not (slash and (split := split_of_folder(top))):
                return classes
            inner[image] = split
    wanted = listing.take_split(set(inner.values()), "each class's {} folder".format, options.purpose)
    return {folder: [image for image in images if inner[image] == wanted] for folder, images in classes.items()}


def _folder_problems(classes: ClassFolders) -> list[Problem]:
    """Raises if the folders are splits or masks, and returns a refusal for each sign that they may be no classes."""
    folders = list(map(Path, classes))
    refuse_mask_folders(classes)
    for folder, images in islice(classes.items(), _PROBED_FOLDERS):
        refuse_mask_folders(bucketize(images, os.path.dirname))
        refuse_mask_files(folder, images)
    _refuse_splits([folder for group in split_folders(folders).values() for folder in group])
    _refuse_splits(folders if all(split_of_folder(folder.name) for folder in folders) else [])
    causes = (_pairing(classes), _inner_classes(folders))
    named = [folder for folder in folders if folder.name.lower().rpartition("_")[2] in _SPLIT_NAMES]
    _refuse_splits(named if len(named) >= len(folders) / 2 else [])
    return [refusal("classes", str(folders[0].parent), what) for what in causes if what]


def _refuse_splits(splits: list[Path]) -> None:
    if len(splits) > 1:  # One "train" among other classes is the vehicle.
        raise DataError(
            f"{splits[0].parent}: {some([split.name for split in splits])} look like splits, not classes. Give one to "
            f"--train_data and another to --val_data. {AS_CLASSES}"
        )


def _pairing(classes: ClassFolders) -> str | None:
    """Returns a message if two folders have files of the same names. Raises if one holds the other's masks."""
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
            raise mask_folder_error(str(Path(next(iter(classes))).parent / second), first)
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
    """Returns a message if the classes may be the folders one level down."""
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
