"""Turns what a user names on the command line into a source."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from ..images.stores import FileImages
from ..io.files import is_litter, split_glob
from ..io.text import decoding
from ..source import Source
from .checks.segmentation import refuse_listed_masks
from .checks.spelling import question_spelling
from .contents import PLAIN, Contents, look_inside
from .detect import detect_format
from .detection.annotations import source_of_annotations
from .detection.box_tables import parse_aflw
from .detection.coco import parse_coco
from .detection.face_lists import parse_fddb, parse_wider
from .detection.voc import parse_faceboxes, parse_voc
from .detection.yolo import parse_yolo
from .listing.groups import with_chosen_groups
from .listing.lookup import source_of_listings
from .matrices.cells import as_wanted
from .options import ReadOptions
from .parsed import Annotations, Listing
from .plain.angles import with_checked_angles
from .plain.folders import parse_folders
from .plain.idx import read_idx
from .plain.lists import read_csv, read_lists
from .plain.loader import is_loader, parse_loader
from .plain.npz import read_npz
from .plain.unlabelled import parse_pictures
from .records.tfrecord import read_tfrecords

__all__ = ["FORMATS", "ReadOptions", "files_read", "is_loader", "read_pictures", "read_source"]

Reader = Callable[[Sequence[Path], ReadOptions], Source]
_DEFAULTS = ReadOptions()
_HOLD_THEIR_IMAGES = ("tfrecord", "idx", "npz")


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
    with decoding(options.encoding) as encodings, explained(spec):
        contents = contents_of(spec, options)
        source = contents.applied_to(FORMATS[contents.format](contents.paths, options), options)
    if contents.format in ("list", "csv") and not (options.format or options.pictures_only):
        assert isinstance(source.images, FileImages)
        refuse_listed_masks(spec, source.images.paths)
    source = as_wanted(source, spec, options) if options.reads_matrix else source
    source = with_checked_angles(source) if options.angles and len(source) else source
    source = with_chosen_groups(source, spec, options)
    doubts = question_spelling(source, options.known_labels, encodings) if options.needs_labels and len(source) else []
    return replace(source, notes=(*encodings.notes(), *source.notes), problems=(*source.problems, *doubts))


def read_pictures(spec: str, root: str | None = None, options: ReadOptions = _DEFAULTS) -> Source:
    """The images to predict on. Folders are searched to any depth, and a listed file stays in though missing."""
    return read_source(spec, replace(options, root=root or options.root, split="val", pictures_only=True))


class FilesRead(NamedTuple):
    """The files that reading a data set opens or names."""

    files: list[str]
    searched: bool  # The folders that they lie in are searched, so a new image there would join them.


def files_read(spec: str, options: ReadOptions, *, images: bool) -> FilesRead:
    """The images, or else the text files, that this data is made of, with those of its own validation split."""
    with decoding(options.encoding) as encodings, explained(spec):
        contents = contents_of(spec, options)
        if images and contents.format in _HOLD_THEIR_IMAGES:
            return FilesRead([], searched=False)
        source = _with_every_image(contents, options)
    listed = source.images.paths if isinstance(source.images, FileImages) else ()
    files = list(listed if images else map(str, encodings.found))
    if options.split == "train" and (contents.val_part or source.val_part):
        with suppress(DataError):
            files += files_read(spec, replace(options, split="val"), images=images).files
    return FilesRead(files, searched=source.format == "yolo")


def _with_every_image(contents: Contents, options: ReadOptions) -> Source:
    """A table or a loader may hold tags or numbers, which would be refused as labels, and their images with them."""
    read = FORMATS[contents.format]
    if contents.format == "loader":
        return read(contents.paths, replace(options, pictures_only=True))
    if contents.format not in ("list", "csv"):
        return read(contents.paths, options)
    with suppress(DataError):
        source = read(contents.paths, options)
        if not any(problem.fatal for problem in source.problems):
            return source
    return read(contents.paths, replace(options, pictures_only=True))


@contextmanager
def explained(spec: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{error.filename or spec}: cannot read it: {error.strerror or error}") from None


def contents_of(spec: str, options: ReadOptions) -> Contents:
    if options.format is not None and options.format not in FORMATS:
        raise DataError(f"--data_format={options.format} is not one of {', '.join(FORMATS)}")
    paths = _expand(spec)
    is_folder = len(paths) == 1 and paths[0].is_dir()
    if is_folder and not options.pictures_only and options.format not in PLAIN:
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
    base, pattern = split_glob(spec)
    matches = sorted(glob.glob(pattern, root_dir=base, recursive=True))
    paths = [base / match for match in matches if not any(map(is_litter, match.split(os.sep)))]
    paths = [path for path in paths if not is_loader(str(path))]  # A broken link can be named like code.
    if not paths:
        raise DataError(
            f"{spec}: " + ("nothing matches" if glob.escape(pattern) != pattern else "no such file or folder")
        )
    return paths
