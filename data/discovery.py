"""Turns what a user names on the command line into a source."""

import glob
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from .errors import DataError
from .files import is_litter
from .formats.box_tables import parse_aflw
from .formats.boxes import source_of_annotations
from .formats.coco import parse_coco
from .formats.contents import PLAIN, Contents, look_inside
from .formats.detect import detect_format
from .formats.face_lists import parse_fddb, parse_wider
from .formats.folders import parse_folders
from .formats.idx import read_idx
from .formats.lists import read_csv, read_lists
from .formats.loader import is_loader, parse_loader
from .formats.lookup import source_of_listings
from .formats.npz import read_npz
from .formats.options import ReadOptions
from .formats.parsed import Annotations, Listing
from .formats.pictures import parse_pictures
from .formats.tfrecord import read_tfrecords
from .formats.voc import parse_faceboxes, parse_voc
from .formats.yolo import parse_yolo
from .source import Source
from .text import decoding

__all__ = ["FORMATS", "ReadOptions", "is_loader", "read_pictures", "read_source"]

Reader = Callable[[Sequence[Path], ReadOptions], Source]
_DEFAULTS = ReadOptions()


def _listed(name: str, parse: Callable[[Sequence[Path], ReadOptions], list[Listing]]) -> Reader:
    return lambda paths, options: source_of_listings(name, parse(paths, options), options)


def _annotated(name: str, parse: Callable[[Sequence[Path], ReadOptions], list[Annotations]]) -> Reader:
    return lambda paths, options: source_of_annotations(name, parse(paths, options), options)


FORMATS: dict[str, Reader] = {
    "folders": _listed("folders", parse_folders),
    "pictures": _listed("pictures", parse_pictures),
    "list": read_lists,
    "csv": read_csv,
    "tfrecord": read_tfrecords,
    "idx": read_idx,
    "npz": read_npz,
    "loader": _listed("loader", parse_loader),
    "wider": _annotated("wider", parse_wider),
    "fddb": _annotated("fddb", parse_fddb),
    "aflw": _annotated("aflw", parse_aflw),
    "coco": _annotated("coco", parse_coco),
    "voc": _annotated("voc", parse_voc),
    "yolo": _annotated("yolo", parse_yolo),
    "faceboxes": _annotated("faceboxes", parse_faceboxes),
}


def read_source(spec: str, options: ReadOptions = _DEFAULTS) -> Source:
    """Reads a path, a glob or a `FILE.py:FUNCTION` loader. Entries that cannot be used are left in `problems`."""
    if options.format is not None and options.format not in FORMATS:
        raise DataError(f"--data_format={options.format} is not one of {', '.join(FORMATS)}")
    try:
        with decoding(options.encoding) as encodings:
            contents = _contents(_expand(spec), options)
            source = contents.applied_to(FORMATS[contents.format](contents.paths, options))
        if not options.corrected:  # The first release knew no declared split, and scored a crowd as any ignored box.
            source = replace(source, val_part="", boxes=source.boxes and replace(source.boxes, crowd=np.zeros(0, bool)))
        return replace(source, notes=(*encodings.notes(), *source.notes))
    except OSError as error:
        raise DataError(f"{error.filename or spec}: cannot read it: {error.strerror or error}") from None


def read_pictures(spec: str, root: str | None = None, options: ReadOptions = _DEFAULTS) -> Source:
    """The pictures to predict on. Folders are searched to any depth, and a listed file stays in though missing."""
    return read_source(spec, replace(options, root=root or options.root, split="val", pictures_only=True))


def _contents(paths: list[Path], options: ReadOptions) -> Contents:
    is_folder = len(paths) == 1 and paths[0].is_dir()
    if is_folder and options.corrected and not options.pictures_only and options.format not in PLAIN:
        found = look_inside(paths[0], replace(options, format=None))
        if options.format in (None, found.format):
            return found
    return Contents(paths, options.format or detect_format(paths, options))


def _expand(spec: str) -> list[Path]:
    if not spec:
        raise DataError("the data's path is empty")
    spec = spec if os.path.exists(spec) else os.path.expanduser(spec)
    if os.path.exists(spec):
        if not (os.path.isfile(spec) or os.path.isdir(spec)):
            raise DataError(f"{spec}: not an ordinary file or folder; data is read more than once, so save it first")
        return [Path(os.path.abspath(spec))]
    if is_loader(spec):
        return [Path(os.path.abspath(spec))]
    # The folders that exist are taken as they are spelled, so `s[1]/*.jpg` works.
    base = next(parent for parent in Path(os.path.abspath(spec)).parents if parent.is_dir())
    pattern = os.path.relpath(spec, base)
    matches = sorted(glob.glob(pattern, root_dir=base, recursive=True))
    paths = [base / match for match in matches if not any(map(is_litter, match.split(os.sep)))]
    paths = [path for path in paths if not is_loader(str(path))]  # A broken link can be named like code.
    if not paths:
        raise DataError(
            f"{spec}: " + ("nothing matches" if glob.escape(pattern) != pattern else "no such file or folder")
        )
    return paths
