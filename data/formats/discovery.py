"""Turns what a user names on the command line into a `Source`.

1. `contents.py` decides which files of a folder to read, and `readers.py` in which format.
2. The format's reader parses them into the lists of `parsed.py`.
3. `listing/lookup.py` or `detection/annotations.py` finds the images, and makes the source.
4. `read_source` gives that the kind of target that the task wants, chooses its groups, and checks its spelling.
"""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import DataError
from ..images.stores import FileImages
from ..io.files import is_litter, split_glob
from ..io.text import Decoding, decoding
from ..limits import MAX_LINE_CHARACTERS, MAX_RUNS_CHARACTERS
from ..source import CocoIds, Source
from .checks.labels import spelling_problems
from .checks.segmentation import HoldsMasks, refuse_listed_masks, segmentation_error
from .contents import Contents, look_inside
from .listing.groups import with_chosen_groups
from .masks.folders import has_mask_files, without_masks
from .masks.labelme import is_labelme
from .masks.pairing import named_masks
from .matrices.cells import as_wanted
from .options import ReadOptions
from .plain.angles import with_checked_angles
from .plain.loader import is_loader
from .readers import FORMATS, PLAIN, detect_format

_DEFAULTS = ReadOptions()
_TABLES = ("list", "csv")


def read_source(spec: str, options: ReadOptions = _DEFAULTS) -> Source:
    """Reads a path, a glob or a `FILE.py:FUNCTION` loader. Entries that cannot be used are left in `problems`."""
    spec, options = _with_masks_as_data(spec, options)
    with _opened(spec, options) as (contents, encodings):
        source = contents.read(options)
        if source.format == "pictures" and options.needs_labels and not (options.format or options.angles):
            _refuse_unread_masks(spec)
    if contents.format in _TABLES and not (options.format or options.pictures_only or options.reads_masks):
        assert isinstance(source.images, FileImages)
        refuse_listed_masks(spec, source.images.paths)
    source = as_wanted(source, spec, options) if options.reads_matrix else source
    source = with_checked_angles(source) if options.angles and len(source) else source
    source = with_chosen_groups(source, spec, options)
    problems = spelling_problems(source, options.known_labels, encodings) if options.needs_labels else []
    return replace(source, notes=(*encodings.notes(), *source.notes), problems=(*source.problems, *problems))


def read_as_it_suits(spec: str, options: ReadOptions) -> Source:
    """Reads the data as `read_source` does, or with its masks if they are named, or if it is refused for them."""
    with suppress(HoldsMasks):
        if not options.masks:
            return read_source(spec, options)
    return read_source(spec, replace(options, wanted="masks"))


def _with_masks_as_data(spec: str, options: ReadOptions) -> tuple[str, ReadOptions]:
    """Where --masks names annotations, such as a COCO file, returns those as the data and the images as their root."""
    if options.reads_masks and options.masks and os.path.isdir(spec) and not named_masks(options.masks):
        return options.masks, replace(options, root=spec, masks=None)
    return spec, options


def _refuse_unread_masks(spec: str) -> None:
    """Refuses images that were read without labels, if they have masks."""
    if not (folder := Path(os.path.abspath(spec))).is_dir():
        return
    if count := has_mask_files(folder):
        raise segmentation_error(spec, f"{count:,} of its images have masks")
    if is_labelme(folder):
        raise segmentation_error(spec, "LabelMe's files outline shapes in its images")


def read_pictures(spec: str, options: ReadOptions = _DEFAULTS) -> Source:
    """Reads the images to predict on. Folders are searched to any depth, and a listed file stays in though missing."""
    source = read_source(spec, replace(options, split="val", pictures_only=True))
    return without_masks(source) if options.wanted == "masks" and source.format == "pictures" else source


def read_coco_ids(spec: str, options: ReadOptions) -> CocoIds | None:
    """Returns the ids in COCO data without opening its images, or None for any other format."""
    with _opened(spec, options) as (contents, _):
        return contents.read(replace(options, pictures_only=True)).coco if contents.format == "coco" else None


class FilesRead(NamedTuple):
    """The files that reading a data set opens or names."""

    files: list[str]
    searched: bool  # The folders that they lie in are searched, so a new image there would join them.


def files_read(spec: str, options: ReadOptions, *, images: bool) -> FilesRead:
    """Returns the images and any masks, or else the text files, of this data and of its own validation split."""
    spec, options = _with_masks_as_data(spec, options)
    with _opened(spec, options) as (contents, encodings):
        if images and FORMATS[contents.format].holds_images:
            return FilesRead([], searched=False)
        source = _with_every_image(contents, options)
    listed = source.images.paths if isinstance(source.images, FileImages) else ()
    files = list(listed if images else map(str, encodings.found))
    if options.split == "train" and (contents.val_part or source.val_part):
        with suppress(DataError):
            files += files_read(spec, replace(options, split="val"), images=images).files
    return FilesRead(files, searched=source.format == "yolo")


def _with_every_image(contents: Contents, options: ReadOptions) -> Source:
    """Reads a table or a loader without its labels if need be: tags or numbers would be refused, with their images."""
    if options.reads_masks:
        return contents.read(replace(options, files_only=True))
    read = FORMATS[contents.format].read
    if contents.format in _TABLES:
        with suppress(DataError):
            source = read(contents.paths, options)
            if not any(problem.fatal for problem in source.problems):
                return source
    skips_labels = contents.format in (*_TABLES, "loader")
    return read(contents.paths, replace(options, pictures_only=True) if skips_labels else options)


@contextmanager
def _opened(spec: str, options: ReadOptions) -> Iterator[tuple[Contents, Decoding]]:
    """Yields what to read. Within it, the files' encodings are recorded, and an `OSError` becomes a `DataError`."""
    longest_line = MAX_RUNS_CHARACTERS if options.wanted == "masks" else MAX_LINE_CHARACTERS
    try:
        with decoding(options.encoding, longest_line) as encodings:
            yield _contents_of(spec, options), encodings
    except OSError as error:
        raise DataError(f"{error.filename or spec}: cannot read it: {error.strerror or error}") from None


def _contents_of(spec: str, options: ReadOptions) -> Contents:
    if options.format is not None and options.format not in FORMATS:
        raise DataError(f"--data_format={options.format} is not one of {', '.join(FORMATS)}")
    paths = _expand(spec)
    if len(paths) == 1 and paths[0].is_dir() and not options.pictures_only and options.format not in (*PLAIN, "masks"):
        found = look_inside(paths[0], replace(options, format=None))
        if options.format in (None, found.format):
            return found
    return Contents(paths, options.format or detect_format(paths, options))


def _expand(spec: str) -> list[Path]:
    if not spec:
        raise DataError("the data's path is empty")
    spec = spec if os.path.exists(spec) else os.path.expanduser(spec)
    if os.path.isfile(spec) or os.path.isdir(spec) or is_loader(spec):
        return [Path(os.path.abspath(spec))]
    if os.path.exists(spec):
        raise DataError(f"{spec}: not an ordinary file or folder; data is read more than once, so save it first")
    base, pattern = split_glob(spec)
    matches = sorted(glob.glob(pattern, root_dir=base, recursive=True))
    paths = [base / match for match in matches if not any(map(is_litter, match.split(os.sep)))]
    paths = [path for path in paths if not is_loader(str(path))]  # A broken link can be named like code.
    if not paths:
        cause = "nothing matches" if glob.escape(pattern) != pattern else "no such file or folder"
        raise DataError(f"{spec}: {cause}")
    return paths
