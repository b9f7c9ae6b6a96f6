"""NumPy's .npz: an array of images and an array of labels, or Keras's x_train, y_train, x_test and y_test."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from ...errors import DataError, Problem, refusal
from ...images.conversions import ground_for, range_for
from ...images.pillow import Conversion, over_background, stretch
from ...images.sample import SAMPLES
from ...images.stores import ArrayImages
from ...labels import some
from ...limits import MAX_ARRAY_BYTES, check_bytes, check_inflation
from ...source import Source
from ..checks.segmentation import is_mask_column, segmentation_error
from ..listing.groups import group_targets, may_hold_groups
from ..matrices.cells import with_arrays
from ..options import ReadOptions
from ..parsed import with_findings
from ..splits import ValPart, split_named
from .arrays import source_of_arrays

_IMAGE_WORDS = ("images", "image", "imgs", "x", "data", "arr_0")
_LABEL_WORDS = ("labels", "label", "y", "targets", "target", "arr_1")
_SPLIT_WORDS = {"train": ("train",), "val": ("val", "valid", "validation", "test"), "test": ("test",)}


def read_npz(paths: Sequence[Path], options: ReadOptions) -> Source:
    path = paths[0]
    if len(paths) > 1:
        raise DataError(f"{path}: {len(paths)} files match, and one .npz file is read at a time")
    # Tags and numbers may be in several arrays, each of which may be named for its split.
    named = options.label_columns if options.reads_matrix else []
    options = replace(options, label_column=None) if named else options
    try:
        with zipfile.ZipFile(path) as archive:
            sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
        image_key, label_key = _choose_keys(path, list(sizes), options)
        key_of = {name: _key_beside(path, name, image_key, list(sizes)) for name in named}
        label_key = next(iter(key_of.values()), label_key)
        if not label_key and options.needs_labels:
            for key in filter(is_mask_column, map(str.lower, sizes)):
                raise segmentation_error(path, f"{key!r} holds masks, and no array is a known label")
        group_keys = _group_keys(path, list(sizes), image_key, {label_key, *key_of.values()}, options)
        size = sum(sizes.get(key or "", 0) for key in {image_key, label_key, *group_keys.values(), *key_of.values()})
        check_bytes(size, MAX_ARRAY_BYTES, f"{path}: the data")
        check_inflation(path.stat().st_size, size, f"{path}: the data")
        with np.load(path, allow_pickle=False) as arrays:
            pixels = np.asarray(arrays[image_key])
            labels = np.asarray(arrays[label_key]) if label_key and not options.pictures_only else None
            columns = [(name, np.asarray(arrays[key])) for name, key in key_of.items()]
            groups, unread = _read_groups(path, arrays, group_keys, len(pixels), options)
    except DataError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path}: not a readable .npz file of plain arrays: {error}") from None
    where = f"{path}:{image_key}"
    notes = [f"images are the array {image_key!r}" + (f", and labels {label_key!r}" if label_key else "")]
    images = _converted(_to_images(pixels, where), where, options)
    source = source_of_arrays("npz", images, None if options.reads_matrix else labels, notes)
    if options.reads_matrix and labels is not None:
        source = with_arrays(source, columns or [("", labels)], str(path), options)
    targets = group_targets({title: cells[source.image_ids].tolist() for title, cells in groups.items()})
    source = replace(source, targets={**source.targets, **targets}, label_title=label_key or "")
    with suppress(DataError):
        if (val_key := _choose_keys(path, list(sizes), replace(options, split="val"))[0]) != image_key:
            source = ValPart(f"the array {val_key!r}", split_named(val_key) == "test").given_to(source)
    return with_findings(source, problems=unread)


def _choose_keys(path: Path, keys: list[str], options: ReadOptions) -> tuple[str, str | None]:
    """Returns the names of the wanted split's images, and of its labels if there are any."""
    for flag, key in (("--image_column", options.image_column), ("--label_column", options.label_column)):
        if key is not None and key not in keys:
            raise DataError(f"{path}: no array is named {key!r} ({flag}); it has {some(keys)}")
    by_lower = {key.lower(): key for key in keys}

    def find(words: Sequence[str], split: str) -> str | None:
        names = [name for word in words for name in ((f"{word}_{split}", f"{split}_{word}") if split else (word,))]
        return next((by_lower[name] for name in names if name in by_lower), None)

    # A file of test images alone serves any purpose, but training images never stand in for validation.
    for split in (*_SPLIT_WORDS[options.purpose], "", *_SPLIT_WORDS["val"]):
        if (image_key := find(_IMAGE_WORDS, split)) and options.image_column in (None, image_key):
            return image_key, options.label_column or find(_LABEL_WORDS, split)
    if options.image_column or (len(keys) == 1 and options.split == "train"):
        return options.image_column or keys[0], options.label_column or find(_LABEL_WORDS, "")
    raise DataError(
        f"{path}: cannot tell which of {some(keys)} holds the {options.split} images; name the arrays with "
        "--image_column and --label_column. If this is an archive or a workbook, unpack it or save it as CSV"
    )


def _key_beside(path: Path, name: str, image_key: str, keys: list[str]) -> str:
    """Returns the array for a name in --label_column. Beside `x_train`, `age` finds `age_train`."""
    spellings = [spelling for part in image_key.split("_") for spelling in (f"{name}_{part}", f"{part}_{name}")]
    if found := [spelling for spelling in (*spellings, name) if spelling in keys]:
        return found[0]
    raise DataError(f"{path}: no array is named {name!r} (--label_column); it has {some(keys)}")


def _group_keys(
    path: Path, keys: list[str], image_key: str, label_keys: set[str | None], options: ReadOptions
) -> dict[str, str]:
    """Returns the arrays that may hold groups, by title. Beside `x_train`, those of `site` may be `site_train`."""
    splits = [word for words in _SPLIT_WORDS.values() for word in words if word in image_key.lower().split("_")]
    # A plain name beside several splits describes the training images.
    titles = {} if splits and options.split == "val" else {key: key for key in keys}
    for split, key in product(splits, keys):
        if (title := key.removesuffix(f"_{split}").removeprefix(f"{split}_")) != key:
            titles[title] = key
    found = {title: key for title, key in titles.items() if may_hold_groups(title, options)}
    if not found and options.needs_groups:
        raise DataError(f"{path}: no array is named {options.group_column!r} (--group_column); it has {some(keys)}")
    free = {title: key for title, key in found.items() if key != image_key and key not in label_keys}
    if free != found and options.named_groups:
        raise DataError(f"{path}: --group_column={options.group_column} is the array of the images or the labels")
    return free


def _read_groups(
    path: Path, arrays: Mapping[str, np.ndarray], keys: dict[str, str], count: int, options: ReadOptions
) -> tuple[dict[str, np.ndarray], list[Problem]]:
    """Returns the arrays that have a value for each image, and a refusal for each that cannot be read."""
    groups, refusals = {}, []
    for title, key in keys.items():
        try:
            cells = arrays[key]
        except ValueError:
            what = f"{key!r} holds Python objects, which are not read. Save it as text, or pass --group_column=none"
            if options.needs_groups:
                raise DataError(f"{path}: {what}") from None
            refusals.append(refusal("overlap", str(path), what))
            continue
        if cells.shape in ((count,), (count, 1)):
            groups[title] = cells.ravel()
        elif options.needs_groups:
            what = f"has shape {cells.shape}, not one value for each of the {count:,} images"
            raise DataError(f"{path}: {key!r} (--group_column) {what}")
    return groups, refusals


def _to_images(pixels: np.ndarray, where: str) -> np.ndarray:
    if pixels.ndim == 2 and (side := math.isqrt(pixels.shape[1])) ** 2 == pixels.shape[1]:
        pixels = pixels.reshape(len(pixels), side, side)
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    if pixels.ndim == 4 and pixels.shape[1] in (1, 3) and pixels.shape[3] > 4:
        pixels = pixels.transpose(0, 2, 3, 1)
    if pixels.ndim != 4 or pixels.shape[3] not in (1, 3, 4) or 0 in pixels.shape:
        raise DataError(f"{where}: the shape {pixels.shape} is not [count, height, width] with 1, 3 or 4 channels")
    return pixels


def _converted(pixels: np.ndarray, where: str, options: ReadOptions) -> ArrayImages:
    """Returns the images as 8-bit grey or RGB, and works out a --pixel_range or an --alpha of `auto` to do so."""
    colours, alpha = pixels[..., :3], options.alpha
    ends = options.pixel_range if isinstance(options.pixel_range, tuple) else None
    if options.pixel_range == "auto" and pixels.dtype.kind in "iuf" and pixels.dtype != np.uint8:
        usual = [255, 1] if pixels.dtype.kind == "f" else [255]
        usual += [65535] if pixels.dtype == np.uint16 else []
        ends = range_for(np.array_split(colours, min(len(pixels), SAMPLES)), usual)
    colours = stretch(colours, *ends) if ends and pixels.dtype != np.uint8 else _to_bytes(colours, where)
    if pixels.shape[3] < 4 or alpha == "drop":
        return ArrayImages(colours, where, Conversion("white", ends))
    opacity = _to_bytes(pixels[..., 3:], where)
    if alpha == "auto":
        step = max(1, len(pixels) // SAMPLES)
        alpha = ground_for(np.concatenate([colours[::step], opacity[::step]], -1))
    if alpha != "drop":
        colours = over_background(colours, opacity.astype(np.int32), alpha).astype(np.uint8)
    return ArrayImages(colours, where, Conversion(alpha, ends))


def _to_bytes(pixels: np.ndarray, where: str) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise DataError(f"{where}: images must be numbers, not {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    if pixels.dtype == np.uint16 and high > 255:
        return (pixels >> 8).astype(np.uint8)
    if not (low >= 0 and high <= 255):
        remedy = f"give the range that matters, such as --pixel_range={np.nanmin(pixels):g},{np.nanmax(pixels):g}"
        raise DataError(f"{where}: the values run from {low} to {high}, not 0 to 255 or 0 to 1; {remedy}")
    if pixels.dtype.kind in "bf":
        pixels = np.rint(pixels * np.float32(255 if high <= 1.001 else 1))
    return pixels.astype(np.uint8)
