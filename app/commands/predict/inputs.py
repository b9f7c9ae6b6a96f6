"""From `--input` to a source, and the names that its images go by."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np

from ...config.commands import PredictOptions
from ...data.errors import DataError, refusal
from ...data.formats.discovery import read_pictures, read_source
from ...data.formats.options import ReadOptions
from ...data.images.stores import FileImages
from ...data.io.text import content_lines, decoding
from ...data.source import Source
from ...errors import UsageError
from ...tasks import Task

log = logging.getLogger(__name__)

WITHOUT_BOXES = ("pictures", "folders", "list", "idx", "npz", "loader")
SOMETIMES_WITH_BOXES = ("csv", "tfrecord")
LISTS = ("list", "fddb", "wider")


def read_input(options: PredictOptions, task: Task) -> Source:
    """Returns the images of --input, with their boxes if there are any and the task predicts on windows."""
    assert options.input is not None
    how = ReadOptions(
        options.data_root,
        options.data_format,
        options.image_column,
        split="val",
        box_format=options.box_format,
        encoding=options.encoding,
        alpha=task.config.alpha,
        pixel_range=task.config.pixel_range,
    )
    source = read_pictures(options.input, options=replace(how, wanted="masks") if task.gives_masks else how)
    if source.format == "pictures" and len(source) < len(source.images):
        # Masks among the images were left out, and must not count for the folder that the images share.
        paths = [source.where(example) for example in range(len(source))]
        source = replace(source, images=FileImages(paths), image_ids=np.arange(len(paths)))
    if task.framing.windows and source.format not in WITHOUT_BOXES:
        try:
            annotated = read_source(options.input, how)
            source = source if annotated.boxes is None else annotated
        except DataError as error:
            if source.format not in SOMETIMES_WITH_BOXES:
                raise
            if "--box_format" in str(error):  # The reader takes some of the columns for boxes, or may.
                what = f"without its boxes, each image would be taken as one patch. {error}"
                source = replace(source, problems=(*source.problems, refusal("windows", "--input", what)))
            else:
                log.warning("No boxes were read, so each image is taken as one patch: %s", error)
    log.info("--input: %s, %s image(s).", source.format, f"{len(source):,}")
    for note in source.notes:
        log.info("  %s", note)
    if not len(source) and not source.problems:
        raise UsageError(f"{options.input} holds no images. Give --input an image, a folder, a glob or a list.")
    return source


def common_folder(source: Source) -> str | None:
    """Returns the deepest folder that holds all the images, if they are files."""
    if not isinstance(source.images, FileImages) or not len(source.images):
        return None
    return os.path.commonpath({os.path.dirname(path) for path in source.images.paths})


def short_namer(source: Source, options: PredictOptions) -> Callable[[str], str]:
    """Returns a function that names an image as its list spells it, or else from the root, without an extension."""
    given = Path(options.input or "")
    with decoding(options.encoding):
        listed = {line for _, line in content_lines(given)} if source.format in LISTS and given.is_file() else set()
    if (shared := common_folder(source)) is None:
        return str
    root = options.data_root or (given if given.is_dir() else shared)

    def name(path: str) -> str:
        parts = PurePath(path).parts
        endings = (PurePath(*parts[first:]).as_posix() for first in range(len(parts)))
        spellings = (spelling for ending in endings for spelling in (ending, os.path.splitext(ending)[0]))
        return next(filter(listed.__contains__, spellings), os.path.splitext(os.path.relpath(path, root))[0])

    return name
