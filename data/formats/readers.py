"""The table of formats, and how a data set's format is told from its content."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from ..io.files import Walk, has_image_content, has_image_extension
from ..io.text import read_text
from ..source import Source
from .detection.annotations import read_annotation_files
from .detection.box_tables import read_aflw
from .detection.coco import coco_files, parse_coco
from .detection.face_lists import face_list_format, fddb_files, parse_fddb, parse_wider, wider_files
from .detection.voc import faceboxes_files, is_image_set, read_faceboxes, read_voc, voc_files
from .detection.yolo import is_yolo, read_yolo
from .masks.coco import read_coco_masks
from .masks.folders import read_mask_folders
from .masks.labelme import is_labelme, read_labelme
from .masks.tables import read_mask_tables
from .masks.yolo import read_yolo_masks
from .options import ReadOptions
from .plain.folders import read_folders, read_unlabelled
from .plain.idx import idx_rank, read_idx
from .plain.lists import is_cub, read_csv, read_lists, table_format
from .plain.loader import is_loader, read_loader
from .plain.npz import read_npz
from .records.container import is_record_file
from .records.pack_manifest import MANIFEST_NAME
from .records.tfrecord import read_tfrecords, shards_among
from .tables.table import JSON_LINES

Reader = Callable[[Sequence[Path], ReadOptions], Source]


class Format(NamedTuple):
    """One value of --data_format."""

    read: Reader
    claims: Callable[[Path, ReadOptions], object] | None = None  # True for a folder that has its annotations.
    holds_images: bool = False  # They are inside its files.
    read_masks: Reader | None = None  # In place of `read`, for a task that wants masks.


# To add a format, write its reader and give it a row. The first that claims a folder reads it.
FORMATS = {
    "folders": Format(read_folders, read_masks=read_mask_folders),
    "pictures": Format(read_unlabelled, read_masks=read_mask_folders),
    "masks": Format(read_unlabelled, read_masks=read_mask_folders),
    "list": Format(read_lists, lambda folder, _: is_cub(folder), read_masks=partial(read_mask_tables, "list")),
    "csv": Format(read_csv, read_masks=partial(read_mask_tables, "csv")),
    "tfrecord": Format(read_tfrecords, holds_images=True, read_masks=read_tfrecords),
    "idx": Format(read_idx, holds_images=True),
    "npz": Format(read_npz, holds_images=True),
    "loader": Format(read_loader),
    "wider": Format(partial(read_annotation_files, "wider", wider_files, parse_wider), wider_files),
    "fddb": Format(partial(read_annotation_files, "fddb", fddb_files, parse_fddb), fddb_files),
    "aflw": Format(read_aflw),
    "voc": Format(read_voc, voc_files),
    "faceboxes": Format(read_faceboxes, faceboxes_files),
    "coco": Format(
        partial(read_annotation_files, "coco", coco_files, parse_coco), coco_files, read_masks=read_coco_masks
    ),
    "yolo": Format(read_yolo, is_yolo, read_masks=read_yolo_masks),
    "labelme": Format(
        read_unlabelled, lambda folder, how: how.reads_masks and is_labelme(folder), read_masks=read_labelme
    ),
}
PLAIN = ("folders", "pictures")  # What a folder is if no other format claims it.
_NOT_READ = {
    b"\x1f\x8b": "a gzip archive that holds neither TFRecords nor IDX; unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"PAR1": "a Parquet file; write its images to files, or list them in a loader (FILE.py:FUNCTION)",
    b"\x89HDF": "an HDF5 file; save its arrays as .npz",
    b"\x93NUMPY": "a single array; save the images and their labels together with numpy.savez",
    b"MATLAB": "a MATLAB file; read it in a loader (FILE.py:FUNCTION)",
    b"SQLite format": "an SQLite database; export its table as CSV",
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull`",
}
_PROBED_FILES = 50


def detect_format(paths: Sequence[Path], options: ReadOptions) -> str:
    """Returns the key in `FORMATS` for a file, a folder, or what a glob matched."""
    if is_loader(str(paths[0])):
        return "loader"
    if len(paths) == 1 and paths[0].is_dir():
        return _of_folder(paths[0], options)
    probed = paths[:: max(1, len(paths) // _PROBED_FILES)]
    files = [path for path in probed if not path.is_dir()]
    if shards_among(files):
        return "tfrecord"
    if len(files) < len(probed):
        inner = _of_folder(next(filter(Path.is_dir, probed)), options)
        return "folders" if inner in PLAIN and not options.pictures_only else inner
    if images := [file for file in files if has_image_extension(file.name) or has_image_content(file)]:
        several_folders = len({path.parent for path in paths}) > 1
        if not options.pictures_only and len(images) < len(files) and is_yolo(images[0].parent, options):
            return "yolo"
        if options.reads_masks and any(map(is_labelme, set(files) - set(images))):
            return "labelme"
        return "folders" if several_folders and not options.pictures_only else "pictures"
    return _of_file(next((file for file in files if file.stat().st_size), files[0]), options)


def _of_folder(folder: Path, options: ReadOptions) -> str:
    folders, names = Walk().entries(folder)
    others = [Path(name) for name in names if not has_image_extension(name)][:_PROBED_FILES]
    if (folder / MANIFEST_NAME).exists():
        return "tfrecord"
    for name, row in FORMATS.items():
        serves = row.read_masks if options.reads_masks else not options.pictures_only
        if row.claims and serves and row.claims(folder, options):
            return name
    # Records or arrays that lie among the images they were made from are read only when named.
    if sum(map(_has_images, folders[:_PROBED_FILES])) < 2:
        if shards_among(others):
            return "tfrecord"
        if any(idx_rank(file) >= 3 for file in others):
            return "idx"
    if options.pictures_only or not folders:
        return "pictures"
    loose = sum(map(has_image_extension, names))
    return "pictures" if loose and not any(Walk().pictures(child) for child in folders) else "folders"


def _has_images(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return any(has_image_extension(entry.name) for entry in entries)


def _of_file(path: Path, options: ReadOptions) -> str:
    if is_record_file(path):
        return "tfrecord"
    if idx_rank(path):
        return "idx"
    with open(path, "rb") as file:
        start = file.read(32)
    if start.startswith(b"PK\x03\x04"):
        return "npz"
    for mark, what in _NOT_READ.items():
        if start.startswith(mark):
            raise DataError(f"{path}: this is {what}")
    if path.suffix == ".py":
        return "loader"
    if path.name == MANIFEST_NAME:
        raise DataError(f"{path}: name the pack's folder, not this file")
    if path.suffix.lower() in JSON_LINES:
        return table_format(path, options)
    if options.reads_masks and is_labelme(path):
        return "labelme"
    text = read_text(path, characters=2**14).lstrip()
    if text.startswith(("<?xml", "<!")) or text.lower().startswith("<annotation"):
        return "voc"
    if text[:1] in ("{", "[") and text[1:].lstrip()[:1] in ('"', "{", "}", "]") and path.suffix != ".yaml":
        return "faceboxes" if '"bndbox"' in text or '"object"' in text.partition('"categories"')[0][:300] else "coco"
    if is_image_set(path) and options.wanted != "masks":
        return "voc"
    if path.suffix.lower() == ".json":
        return "coco"
    if not is_cub(path) and is_yolo(path, options):
        return "yolo"
    if options.reads_masks:
        return table_format(path, options)
    return face_list_format(path) or table_format(path, options)
