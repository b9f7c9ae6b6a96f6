"""Folders of images: one for each class, or without labels."""

import os
from collections.abc import Sequence
from pathlib import Path

from boltons.iterutils import bucketize

from ...errors import DataError
from ...io.files import Walk
from ...source import Source
from ..checks.folders import ClassFolders, folder_problems
from ..listing.lookup import source_of_listings
from ..options import ReadOptions
from ..parsed import Listing
from ..splits import ValPart, split_of_folder, wanted_and_val

_FEW_LOOSE_IMAGES = 4  # Such as a logo or a sheet of samples.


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
        problems = folder_problems({folder: images for folder, images in classes.items() if images})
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
