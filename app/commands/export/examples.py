"""The images that an export is checked on, and that int8 is calibrated with."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...assembly.datasets.earlier import Earlier
from ...assembly.datasets.job_data import read_validation
from ...assembly.datasets.reading import conversion_of, read
from ...assembly.inputs.streams import decoder_of, transform_of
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
from ...data.transforms import Transform
from ...errors import UsageError
from ...tasks import Task

log = logging.getLogger(__name__)

# Examples. Each gives the view that evaluation scores, and a few also give their whole image, which may be large.
CHECKED, CALIBRATED, CHECKED_IF_QUANTISED = 8, 128, 256
MOST_WHOLE = 64  # Of a task that has no views.


class Examples(NamedTuple):
    """Decoded images, and where they are from, in words."""

    origin: str
    source: Source
    pictures: list[np.ndarray]
    is_real: bool = True  # Otherwise they stand in for data that cannot be read.


def for_checking(trained: TrainedRun, options: ExportOptions) -> Examples:
    count = CHECKED_IF_QUANTISED if options.quantize else CHECKED
    if examples := _real(trained, options, ("validation", "training"), count):
        return examples
    from ...reporting.findings import read_findings  # It loads the report's package, and with it matplotlib.

    task = trained.task
    source = _spread(task.synthetic(task.config.size, "val"), CHECKED)
    # A detector finds nothing in generated images, and two empty lists of boxes always agree.
    findings = task.framing.whole_images and read_findings(trained.folder.findings_file, len(task.class_names))
    kept = [decode_pixels(mistake.jpeg) for mistake in findings.worst[:CHECKED]] if findings and findings.worst else []
    origin = "generated images and the report's thumbnails" if kept else "generated images"
    return Examples(origin, source, _whole(task, source) + kept, is_real=False)


def for_calibrating(trained: TrainedRun, options: ExportOptions) -> list[np.ndarray]:
    examples = _real(trained, options, ("training",), CALIBRATED) if options.quantize == "int8" else None
    return examples.pictures if examples else []


def unshrunk(task: Task, examples: Examples) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns a few real images that the run shrinks as it decodes, at full scale and as the run has them."""
    side = decoder_of(task).decoded_side
    if not (examples.is_real and any(0 < side <= min(picture.shape[:2]) for picture in examples.pictures)):
        return []
    whole = _decoded(task, examples.source, Transform(conversion=conversion_of(task.config)))
    pairs = zip(whole, examples.pictures, strict=False)
    return list(islice((pair for pair in pairs if pair[0].shape != pair[1].shape), CHECKED))


def _real(trained: TrainedRun, options: ExportOptions, splits: tuple[str, ...], count: int) -> Examples | None:
    """Returns --examples, or else the first of the run's splits that can be read, or else None unless quantising."""
    task, config, failures = trained.task, trained.task.config, []
    if options.examples:
        if images := _whole(task, source := _spread(read_pictures(options.examples), min(count, CALIBRATED))):
            return Examples(options.examples, source, images)
        raise UsageError(f"No image of --examples={options.examples} can be read. `tapewright check` says why.")
    for split in splits:
        try:
            earlier = Earlier(trained.folder, trained.stored)
            found = read_validation(task, earlier, _lenient)[0] if split == "validation" else _training(task, earlier)
        except (DataError, UsageError) as error:
            failures.append(str(error))
            continue
        views = _views(task, _spread(found, count))
        if images := _whole(task, source := _spread(found, min(count, CHECKED if views else MOST_WHOLE))):
            spec = config.val_data if split == "validation" and config.val_data else config.train_data
            origin = f"the run's generated {split} data" if spec == SYNTHETIC else f"the run's {split} data"
            return Examples(origin, source, images + views)
        failures.append(f"No image, from {source.where(0)} on, can be read.")
    cause = failures[0]
    if options.quantize:  # What rounding costs depends on the images.
        raise UsageError(
            f"{options.quantize} needs real images, and the run's {splits[-1]} data cannot be read. Name some with "
            f"--examples. {cause}"
        )
    log.warning("The run's data cannot be read, so other images stand in; --examples names better ones. %s", cause)
    return None


def _training(task: Task, earlier: Earlier) -> Source:
    """Returns the training examples without those held out, so that nothing is calibrated on what scores it."""
    source = task.select(read(task, "train", _lenient))
    is_held_out = earlier.rows_on("val", earlier.fingerprint(source), unchanged=True) >= 0
    return task.examples(source if is_held_out.all() else source.take(np.flatnonzero(~is_held_out)))


def _lenient(*_: object) -> None:
    """Accepts any source: a few missing files do not matter here."""


def _spread(source: Source, count: int) -> Source:
    return source.take(np.unique(np.linspace(0, len(source) - 1, min(count, len(source))).astype(np.int64)))


def _whole(task: Task, source: Source) -> list[np.ndarray]:
    return list(_decoded(task, source, decoder_of(task)))


def _decoded(task: Task, source: Source, decoder: Transform) -> Iterator[np.ndarray]:
    batches = scan(source.images, source.image_ids, lambda data: decoder.decoded(data)[0], 1)
    return (task.export_example(image) for _, batch in batches for image in batch)


def _views(task: Task, source: Source) -> list[np.ndarray]:
    """Returns the images as evaluation cuts or turns them, since the model may not be made for whole ones."""
    if task.framing.native_size or task.framing.own_size:
        return []
    stream, views = Stream(source, transform_of(task, source, training=False), order.in_order(len(source))), []
    for place in range(len(source)):
        with suppress(tf.errors.OpError):
            views.append(stream.example(place)["image"])
    return views
