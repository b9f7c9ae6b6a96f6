"""Finds each image's mask by its stem, never by its place in a listing."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from boltons.iterutils import bucketize

from ...errors import DataError
from ...io.files import Walk, split_glob
from ..checks.segmentation import MASK_FOLDERS
from ..options import ReadOptions
from ..splits import without_split
from .file_names import IMAGE, MASK, File, files_under, folder_named, has_mask_affix, of_best_kind, spellings

Pairs = dict[str, list[str]]  # The masks that fit each image. It should have one.
_MOST_LEVELS_UP = 3
NAME_THE_MASKS = "Name their folder with --masks, or with --val_masks for --val_data"


def paired(images: Sequence[File], masks: Sequence[File]) -> Pairs:
    """Returns the masks of the images that have any, by the strictest likeness of names that serves most of them."""
    best: Pairs = {}
    for image_keys, mask_keys in _keys(images, masks):
        by_key, uses = bucketize([mask.path for mask in masks], mask_keys), Counter(image_keys)
        keyed = zip(images, image_keys, strict=True)
        pairs = {image.path: by_key[key] for image, key in keyed if uses[key] == 1 and key in by_key}
        if len(pairs) > 1.5 * len(best):  # A looser likeness must not merely find masks for a few that lack theirs.
            best = pairs
        if 1.5 * len(best) >= min(len(images), len(masks)):
            break
    return best


def _keys(images: Sequence[File], masks: Sequence[File]) -> Iterator[tuple[list[tuple], list[tuple]]]:
    """Yields what an image and its mask must share, for each of them: the stem, and at first the split and folders."""
    of_images, of_masks = spellings(images, IMAGE), spellings(masks, MASK)
    forms = ((0, 0), (0, 1), (1, 1), (0, 2), (2, 2), (3, 3))
    for (by_split, by_folder), (image_form, mask_form) in product(product((True, False), repeat=2), forms):
        image_keys, mask_keys = (
            [
                (by_split and file.folder.split, by_folder and file.folder.rest, _folded(stem))
                for file, stem in zip(files, stems, strict=True)
            ]
            for files, stems in ((images, of_images[image_form]), (masks, of_masks[mask_form]))
        )
        yield image_keys, mask_keys


def _folded(stem: str) -> str:
    return unicodedata.normalize("NFC", stem)


def images_and_masks(files: Sequence[File]) -> tuple[list[File], list[File]]:
    """Divides files by their folders' names, or if no folder is named for masks, by their own."""
    by_folder = any(file.folder.role == MASK for file in files)
    sides = bucketize(files, lambda file: file.folder.role == MASK if by_folder else has_mask_affix(file.path))
    if not sides.get(False):  # As in a folder `segmentation` that holds both.
        sides = bucketize(files, lambda file: has_mask_affix(file.path))
    return sides.get(False, []), of_best_kind(sides.get(True, []))


def masks_elsewhere(images: Sequence[str], options: ReadOptions) -> tuple[list[File], list[File]]:
    """Returns these images, and the masks that --masks names or that lie near them."""
    folder = os.path.commonpath([os.path.dirname(image) for image in images])
    if options.masks:
        named = named_masks(options.masks)
        masks = files_under(os.path.commonpath([os.path.dirname(mask) for mask in named]), named)
        if not set(named).isdisjoint(images) and any(map(has_mask_affix, named)):
            masks = [mask for mask in masks if has_mask_affix(mask.path)]
        taken = {mask.path for mask in masks}
        return files_under(folder, [image for image in images if image not in taken]), of_best_kind(masks)
    for below in list(Path(folder, "image").parents)[:_MOST_LEVELS_UP]:
        above = str(below.parent)
        found = files_under(above, images)
        splits = {None, *(image.folder.split for image in found)}
        near = _masks_within(below) if str(below) == folder else []
        near = near or [mask for child in _siblings(below) for mask in _masks_in(Path(child), below)]
        masks = [mask for mask in files_under(above, near) if splits == {None} or mask.folder.split in splits]
        if masks := of_best_kind(masks):
            return found, masks
        if folder_named(below.name).rest:  # Further up lie other data sets.
            break
    return files_under(folder, images), []


def _siblings(folder: Path) -> list[str]:
    return Walk().entries(folder.parent)[0] if os.access(folder.parent, os.R_OK) else []


def _masks_within(folder: Path) -> list[str]:
    """Returns the masks that lie among the images, or in a folder beside them."""
    inner, files = Walk().entries(folder)
    named = [mask for child in inner for mask in _masks_in(Path(child), folder)]
    return named or Walk().pictures_among(list(filter(has_mask_affix, files)))


def _masks_in(folder: Path, of_images: Path) -> list[str]:
    """Returns the files of a folder that is named for masks, and not for another data set as `lung_masks` may be."""
    if folder == of_images or folder_named(folder.name).role != MASK:
        return []
    is_plain = MASK_FOLDERS.fullmatch("".join(without_split(folder.name))) is not None
    if not (is_plain or folder.name.startswith(of_images.name) or not folder_named(of_images.name).rest):
        return []
    files = files_under(str(folder.parent), Walk().pictures(folder))
    return [file.path for file in files if file.folder.role == MASK and (is_plain or file.folder.kind == folder.name)]


def named_masks(spec: str) -> list[str]:
    """Returns the image files in a folder, or those that a glob matches."""
    folder, pattern = split_glob(os.path.expanduser(spec))
    places = sorted(folder.glob(pattern)) if pattern else [folder]
    if not places:
        raise DataError(f"{spec}: no such file or folder; check --masks and --val_masks")
    walk = Walk()
    return [file for at in places for file in (walk.pictures(at) if at.is_dir() else walk.pictures_among([str(at)]))]
