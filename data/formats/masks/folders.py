"""Folders of images and of masks, or one folder with both: plain ones, Pascal VOC's and Cityscapes'."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from boltons.iterutils import bucketize, unique

from ...errors import DataError
from ...io.files import Finder, Walk, files_ending
from ...io.text import place
from ...source import Source
from ..checks.segmentation import is_mask_of
from ..listing.lookup import find_all, missing_file
from ..options import ReadOptions
from ..parsed import with_findings
from ..splits import split_named, split_of_folder
from ..tables.rows import open_table
from ..tables.table import cell_at
from .file_names import IMAGE, File, files_under
from .pairing import NAME_THE_MASKS, Pairs, images_and_masks, masks_elsewhere, paired
from .sources import MaskFiles, source_of_files

_LIST_FOLDERS = ("ImageSets/Segmentation", "splits", "")
_FEW_STRAYS = 4  # Such as a logo or a sheet of samples.


def has_mask_files(folder: Path) -> int:
    """Returns how many of the folder's images have a mask in it."""
    return len(_own_pairs(_files_in([folder], Walk()))[2])


def without_masks(source: Source) -> Source:
    """Returns the images to predict on, without the masks that were found with them."""
    paths = [source.where(example) for example in range(len(source))]
    images, _, pairs = _own_pairs(_placed(paths))
    if not pairs:
        return source
    kept = {image.path for image in images}
    source = with_findings(source, [f"left out {len(paths) - len(kept):,} masks"])
    return source.take(np.flatnonzero([path in kept for path in paths]))


def _own_pairs(files: list[File]) -> tuple[list[File], list[File], Pairs]:
    """Returns the images, the masks and their pairs. There are none if most fail to pair, as classes would."""
    images, masks = images_and_masks(files)
    pairs = paired(_likely(images), masks) if masks else {}
    return images, masks, pairs if 2 * len(pairs) > min(len(images), len(masks)) else {}


def read_mask_folders(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads the folder that holds images and masks, or the images alone if their masks are near or named."""
    walk, found = Walk(), MaskFiles()
    if not (files := _files_in(paths, walk)):
        raise DataError(f"{paths[0]}: no images here")
    images, masks, pairs = _own_pairs([] if options.masks else files)
    if not (is_whole := bool(pairs)):
        images, masks = masks_elsewhere([file.path for file in files], options)
        pairs = paired(_likely(images), masks)
    refuse_unpaired(paths[0], images, masks, pairs)
    top = os.path.commonpath([*pairs, *(mask.path for mask in masks)])
    root = str(paths[0]) if len(paths) == 1 and paths[0].is_dir() else top
    chosen = _listed(pairs, root, found, options) if is_whole or options.masks else None
    if chosen is None:
        chosen, split = _of_wanted_split(images, pairs, found, options)
        _report_masks_alone([mask for mask in masks if mask.folder.split in (split, None)], pairs, is_whole, found)
    found.add(chosen, pairs)
    if found.masks:
        image, mask = (os.path.relpath(path, top) for path in next(iter(found.masks.items())))
        found.notes.append(f"images and masks are paired by name, as {image} is with {mask}")
    found.notes += walk.notes()
    return source_of_files("masks", found, min(root, top, key=len), options)


def refuse_unpaired(where: object, images: Sequence[File], masks: Sequence[File], pairs: Pairs) -> None:
    """Raises if no image has a mask."""
    if not masks:
        raise DataError(f"{where}: no masks were found for its images. {NAME_THE_MASKS}")
    if not images:
        raise DataError(f"{where}: it holds only masks. Give the images as the data, and this as --masks")
    if not pairs:
        raise DataError(
            f"{where}: no mask, such as {masks[0].path}, is named like exactly one image, such as {images[0].path}. "
            "Give the images' own folder as the data and the masks' as --masks, or list the pairs in a table"
        )


def _files_in(paths: Sequence[Path], walk: Walk) -> list[File]:
    files = [file for at in paths for file in (walk.pictures(at) if at.is_dir() else walk.pictures_among([str(at)]))]
    return _placed(files)


def _placed(files: list[str]) -> list[File]:
    return files_under(os.path.commonpath(list(map(os.path.dirname, files))), files) if files else []


def _likely(images: list[File]) -> list[File]:
    """Where a split has a folder named for images, leaves out its other folders, which hold overlays and the like."""
    named = {image.folder.split for image in images if image.folder.role == IMAGE}
    return [image for image in images if image.folder.role == IMAGE or image.folder.split not in named]


def _of_wanted_split(
    images: list[File], pairs: Pairs, found: MaskFiles, options: ReadOptions
) -> tuple[list[str], str | None]:
    """Returns the images that should have a mask, and their split. A test split without masks is passed over."""
    present = {image.folder.split for image in images if image.path in pairs or image.folder.split in ("train", "val")}
    split = next(iter(present))
    if len(present) > 1:
        split = found.take_split(present, lambda name: f"the {name or 'unmarked'} images", options.purpose)
    likely = {image.path for image in _likely(images)}
    example = next(iter(pairs))
    chosen = []
    for folder, files in bucketize(images, lambda image: os.path.dirname(image.path)).items():
        first, paths = files[0], [file.path for file in files]
        is_stray = len(files) <= _FEW_STRAYS and first.folder.role != IMAGE and pairs.keys().isdisjoint(paths)
        if first.folder.split == split and first.path in likely and not is_stray:
            chosen += paths
        elif first.folder.split == split and is_mask_of(first.path, example):
            what = "these look like masks too, and are not read. If they are the right ones, name them with --masks"
            found.add_refusal("unused_labels", folder, what)
        elif first.folder.split in (split, None):
            found.warn(folder, f"{len(files):,} images, such as {os.path.basename(first.path)}, are left out")
    return chosen, split


def _report_masks_alone(masks: list[File], pairs: Pairs, is_whole: bool, found: MaskFiles) -> None:
    """Names the masks that have no image. Outside the data's own folder, they may be those of other data."""
    taken = {mask for masks in pairs.values() for mask in masks}
    alone = [mask.path for mask in masks if mask.path not in taken]
    for mask in alone if is_whole else ():
        found.reject(mask, "this mask has no image")
    if alone and not is_whole:
        found.warn(alone[0], f"{len(alone):,} masks, like this one, are of none of the images")


def _listed(pairs: Pairs, root: str, found: MaskFiles, options: ReadOptions) -> list[str] | None:
    """Returns the images that lists such as `train.txt` name for the wanted split, or None if there are none."""
    chosen: list[str] = []
    folders = unique(map(os.path.dirname, pairs))
    if any(split_of_folder(name) for folder in folders for name in os.path.relpath(folder, root).split(os.sep)):
        return None
    # A folder such as VOCdevkit holds several data sets, each with its own lists.
    for base, inner in bucketize(folders, lambda folder: _base_with_lists(Path(folder), Path(root))).items():
        if base is None:
            return None
        lists = _lists_in(base)
        names = {split: f"the images of {file.name}" for split, file in lists.items()}
        file = lists[found.take_split(set(lists), names.__getitem__, options.purpose)]
        within = replace(options, root=os.path.commonpath(inner), image_column=None, group_column="none")
        table = open_table(file, within)
        rows = [(line, cell_at(cells, table.image)) for line, cells in table.rows()]
        hits = find_all(Finder(), [name for _, name in rows], table.folders, within)[1]
        for (line, _), (path, size) in zip(rows, hits, strict=True):
            if size < 0:
                found.reject(place(file, line), missing_file(path))
        chosen += [path for path, size in hits if size >= 0]
    return unique(chosen)


def _base_with_lists(folder: Path, root: Path) -> Path | None:
    return next((base for base in (folder, *folder.parents) if base.is_relative_to(root) and _lists_in(base)), None)


def _lists_in(base: Path) -> dict[str | None, Path]:
    """Returns the list of each split, if there is one for training. Exports leave empty ones for the others."""
    for name in _LIST_FOLDERS:
        files = [file for file in files_ending(base / name, (".txt", ".csv")) if split_of_folder(file.stem)]
        lists = {split_named(file.name): file for file in files}
        if lists.keys() & {"train", "trainval"}:
            return {split: file for split, file in lists.items() if split == "train" or file.stat().st_size}
    return {}
