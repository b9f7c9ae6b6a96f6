"""Recognises segmentation data, whose masks would otherwise pass for images or for labels."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import compress, product

from PIL import Image

from ...errors import DataError
from ..splits import without_split

MASK_FOLDERS = re.compile(
    r"(binary|image|class|semantic|instance|pixel)?"
    r"(masks?|seg(mentation)?s?(class|object|map|mask)?s?|labels?|ann(ot(ation)?)?s?|gt(fine)?|groundtruths?|trimaps?)"
)
_LAST_WORDS = (["masks"], ["segmentation"])  # As in `lung_masks`.
_IMAGES = re.compile(r"(jpegimages|raw|original)?|photos?|frames?|inputs?|originals|rgb|leftbit|scans?")
_MASK_COLUMN = re.compile(r"mask|segment|rle$|^rle|encodedpixels")
_MASK_AFFIX = re.compile(r"[-_. ](mask|seg|segmentation|gt|label)([-_]?\d)?$|^(mask|seg|gt)(?=[-_]?\d)", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(r"[-_. ](image|img|sat|rgb)$|^(image|img)(?=[-_]?\d)", re.IGNORECASE)
_MASK_COLOURS = 32
TO_SEGMENT = "--task=segmentation or --recipe=segment learns masks"
AS_CLASSES = "If they are classes, pass --data_format=folders"
_PROBED_PAIRS, _PROBED_NAMES, _PROBED_FILES = 4, 200, 500
_PROBED_PIXELS = 2**24


class HoldsMasks(DataError):
    """The data is for segmentation, and was read for another task."""


def segmentation_error(where: object, evidence: str, otherwise: str = "") -> DataError:
    remedy = f". {otherwise}" if otherwise else ""
    return HoldsMasks(f"{where}: this is segmentation data: {evidence}. {TO_SEGMENT}{remedy}")


def is_mask_folder(name: str) -> bool:
    words = without_split(name)
    return MASK_FOLDERS.fullmatch("".join(words)) is not None or words[-1:] in _LAST_WORDS


def _is_image_folder(name: str) -> bool:
    """Returns whether the name says only that images are inside, as `images`, `train` and `rgb` do."""
    return any(map(str.isalpha, name)) and _IMAGES.fullmatch("".join(without_split(name))) is not None


def is_mask_column(word: str) -> bool:
    return _MASK_COLUMN.search(word) is not None


def is_named_as_mask(path: str) -> bool:
    """Returns whether the file or its folder has a mask's name, as `7_mask.png` and `masks/7.png` have."""
    return is_mask_folder(os.path.basename(os.path.dirname(path))) or _MASK_AFFIX.search(stem_of(path)) is not None


def refuse_listed_masks(where: object, paths: Sequence[str]) -> None:
    """Refuses a list in which masks have rows of their own, beside their images'."""
    probed = paths[:: max(1, len(paths) // _PROBED_NAMES) | 1]  # An odd step meets both of alternating rows.
    if sum(map(is_named_as_mask, probed)) <= len(probed) / 10:
        return
    masks = list(filter(is_named_as_mask, paths))
    images = [path for path in paths if _is_image_folder(os.path.basename(os.path.dirname(path)))]
    images = [path for path in images if not is_named_as_mask(path)]
    if len(_masks_among(paths)) > len(paths) / 10 or (images and _are_masks_of(masks, images)):
        evidence = f"{masks[0]} and others are the masks of images that it also lists"
        raise segmentation_error(where, evidence, "Remove their rows, or pass --data_format=list if they are images")


def _masks_among(paths: Sequence[str]) -> list[str]:
    """Returns the files that are named as the mask of another in their folder: `7_mask.png` beside `7.png`."""
    named = [(os.path.dirname(path), stem_of(path)) for path in paths]
    images = {(folder, _IMAGE_AFFIX.sub("", stem)) for folder, stem in named if not _MASK_AFFIX.search(stem)}
    are_masks = (_MASK_AFFIX.search(stem) and (folder, _MASK_AFFIX.sub("", stem)) in images for folder, stem in named)
    return list(compress(paths, are_masks))


def _are_masks_of(masks: Sequence[str], images: Sequence[str]) -> bool:
    """Returns whether the files pair up: by their stems, or by a number in them if they also look like masks."""
    stems = {_IMAGE_AFFIX.sub("", stem_of(image)) for image in images}
    matched = sum(_IMAGE_AFFIX.sub("", _MASK_AFFIX.sub("", stem_of(mask))) in stems for mask in masks)
    if 2 * matched >= min(len(masks), len(images)):
        return True
    numbered = {_first_number(image): image for image in images}
    pairs = [(mask, numbered[number]) for mask in masks if (number := _first_number(mask)) and number in numbered]
    return any(is_mask_of(*pair) for pair in pairs[:_PROBED_PAIRS])


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _first_number(path: str) -> str:
    return match[0] if (match := re.search("[0-9]+", stem_of(path))) else ""


def is_mask_of(mask: str, image: str) -> bool:
    """Returns whether the file has the image's size, and only a few colours where the image has many."""
    try:
        with Image.open(mask) as flat, Image.open(image) as rich:
            if flat.size != rich.size or flat.width * flat.height > _PROBED_PIXELS:
                return False
            return flat.getcolors(_MASK_COLOURS) is not None and rich.getcolors(_MASK_COLOURS) is None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def refuse_mask_files(folder: object, images: list[str]) -> None:
    """Refuses a folder in which masks lie beside their images."""
    probed = images if len(images) <= _PROBED_FILES else images[:_PROBED_FILES] + images[-_PROBED_FILES:]
    if len(masks := _masks_among(probed)) > len(probed) / 10:
        evidence = f"{os.path.basename(masks[0])} and others are the masks of images beside them"
        raise segmentation_error(folder, evidence, "To classify the images, move the masks out of their folders")


def refuse_mask_folders(folders: Mapping[str, list[str]]) -> None:
    """Refuses a folder of masks beside one of images whose files it pairs with. Otherwise it may be a class."""
    masks = [folder for folder in folders if is_mask_folder(os.path.basename(folder))]
    images = [folder for folder in folders if _is_image_folder(os.path.basename(folder))]
    if len(masks) + len(images) <= len(folders) / 2:
        return
    for mask, image in product(masks, images):
        if _are_masks_of(folders[mask], folders[image]):
            raise mask_folder_error(mask, image)


def mask_folder_error(masks: str, images: str) -> DataError:
    evidence = f"{os.path.basename(masks)!r} holds the masks of {os.path.basename(images)!r}"
    return segmentation_error(os.path.dirname(masks), evidence, AS_CLASSES)
