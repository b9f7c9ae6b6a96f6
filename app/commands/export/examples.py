"""The images that an export is checked on, and that int8 is calibrated with."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...assembly.datasets.earlier import Earlier
from ...assembly.datasets.job_data import read_validation
from ...assembly.datasets.reading import read
from ...assembly.inputs.streams import transform_of, whole_images
from ...assembly.trained_run import TrainedRun
from ...config.commands import ExportOptions
from ...data.errors import DataError
from ...data.formats.discovery import read_pictures
from ...data.images.pillow import decode_pixels
from ...data.images.scan import scan
from ...data.pipeline import order
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...errors import UsageError
from ...reporting.findings import read_evidence
from ...tasks import Task

log = logging.getLogger(__name__)

CHECKED, CALIBRATED = 8, 64  # Examples. Each gives a whole image, and the view of it that evaluation scores.


class Examples(NamedTuple):
    """Decoded images, and where they are from, in words."""

    origin: str
    source: Source
    pictures: list[np.ndarray]
    unshrunk: Sequence[tuple[np.ndarray, np.ndarray]] = ()  # Those that --shrink_to changes: before, and after.


def for_checking(trained: TrainedRun, options: ExportOptions) -> Examples:
    task = trained.task
    if options.examples:
        return _given(task, options.examples, CHECKED, with_unshrunk=True)
    try:
        return _of_the_run(trained, ("validation", "training"), CHECKED, with_unshrunk=True)
    except _UnavailableError as error:
        if options.quantize:  # What rounding costs depends on the images.
            raise _needing_images(options, error) from None
        log.warning("The run's data cannot be read, so other images stand in; --examples names better ones. %s", error)
    source = _spread(task.synthetic(task.config.size, "val"), CHECKED)
    generated = _whole(task, source)
    # A detector finds nothing in generated images, and two empty lists of boxes always agree.
    evidence = task.infers_on_whole_images and read_evidence(trained.folder.findings_file, len(task.class_names))
    if evidence and evidence.worst:
        kept = [decode_pixels(mistake.jpeg) for mistake in evidence.worst[:CHECKED]]
        return Examples("generated images and the report's thumbnails", source, generated + kept)
    return Examples("generated images", source, generated)


def for_calibrating(trained: TrainedRun, options: ExportOptions) -> Examples:
    if options.examples:
        return _given(trained.task, options.examples, 2 * CALIBRATED)
    try:
        return _of_the_run(trained, ("training", "validation"), CALIBRATED)
    except _UnavailableError as error:
        raise _needing_images(options, error) from None


def _needing_images(options: ExportOptions, cause: Exception) -> UsageError:
    return UsageError(
        f"{options.quantize} needs real images, and the run's data cannot be read. Name some with --examples. {cause}"
    )


class _UnavailableError(Exception):
    pass


def _given(task: Task, spec: str, count: int, *, with_unshrunk: bool = False) -> Examples:
    if images := _whole(task, source := _spread(read_pictures(spec), count)):
        return Examples(spec, source, images, _unshrunk(task, source, images) if with_unshrunk else ())
    raise UsageError(f"No image of --examples={spec} can be read. `tapewright check` says why.")


def _of_the_run(trained: TrainedRun, splits: tuple[str, ...], count: int, *, with_unshrunk: bool = False) -> Examples:
    """From the first of the splits that can be read."""
    task, config, failures = trained.task, trained.task.config, []
    for split in splits:
        used = "val_data" if split == "validation" and config.val_data else "train_data"
        try:
            earlier = Earlier(trained.folder, trained.stored)
            found = read_validation(task, earlier, _lenient)[0] if split == "validation" else _training(task, earlier)
            source = _spread(found, count)
        except (DataError, UsageError) as error:
            failures.append(str(error))
            continue
        if images := _whole(task, source):
            generated = "generated " * (getattr(config, used) == SYNTHETIC)
            unshrunk = _unshrunk(task, source, images) if with_unshrunk else ()
            return Examples(f"the run's {generated}{split} data", source, images + _views(task, source), unshrunk)
        failures.append(f"No image, from {source.where(0)} on, can be read.")
    raise _UnavailableError(failures[0])


def _training(task: Task, earlier: Earlier) -> Source:
    """Without what the run held out, so that nothing is calibrated on the images that score it."""
    source = task.select(read(task, "train", _lenient))
    is_held_out = earlier.rows_on("val", earlier.fingerprint(source), unchanged=True) >= 0
    return task.examples(source if is_held_out.all() else source.take(np.flatnonzero(~is_held_out)))


def _lenient(*_: object) -> None:
    """A few missing files do not matter here."""


def _spread(source: Source, count: int) -> Source:
    return source.take(np.unique(np.linspace(0, len(source) - 1, min(count, len(source))).astype(np.int64)))


def _whole(task: Task, source: Source, **changes: int) -> list[np.ndarray]:
    decode = whole_images(task.config.with_values(**changes)).fix
    return [image for _, batch in scan(source.images, source.image_ids, decode, 1) for image in batch]


def _unshrunk(task: Task, source: Source, shrunk: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    whole = _whole(task, source, shrink_to=0) if task.config.shrink_to else []
    return [(large, small) for large, small in zip(whole, shrunk, strict=False) if large.shape != small.shape]


def _views(task: Task, source: Source) -> list[np.ndarray]:
    """Cut out or turned, as the task has it, where a whole image is not what the model was made for."""
    if task.native_size:
        return []
    stream, views = Stream(source, transform_of(task, source, training=False), order.in_order(len(source))), []
    for place in range(len(source)):
        with suppress(tf.errors.OpError):
            views.append(stream.example(place)["image"])
    return views
