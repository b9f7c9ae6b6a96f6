"""Checks that a user's task shows the model the same pixels in `predict` and in an export as in evaluation."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import tensorflow as tf

from ...data.images.scan import scan
from ...data.pipeline import order
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...errors import UsageError
from ...tasks import Task
from ...tasks.base import overrides
from .streams import decoder_of, transform_of

CHECK, COMPARED_IMAGES = "preprocess", 8
TOLERANCE = 3.0  # Levels of 255, in the mean over an image. Two ways to decode or round differ by less.


def check_preprocess(task: Task, source: Source, accept: Sequence[str]) -> None:
    """Raises if `preprocess` and evaluation's `transform` disagree on the first images of `source`."""
    is_own = overrides(task, "transform") or overrides(task, "preprocess")
    if not is_own or task.framing.makes_targets or CHECK in accept:
        return
    # The transform may need annotations, which an input to `predict` lacks and generated data has.
    pairs = _both_ways(task, source) or _both_ways(task, task.synthetic(task.config.size, "val"))
    for evaluated, served in pairs:
        if evaluated.shape != served.shape:
            how = f"one gives the shape {evaluated.shape}, and the other {served.shape}"
        elif not (gap := np.abs(1.0 * evaluated - served).mean()) <= TOLERANCE:
            how = f"an image's pixels differ by {gap:.0f} levels in the mean"
        else:
            continue
        raise UsageError(
            f"The task's `transform` and `preprocess` disagree: {how}. The model would get other images than it was "
            "evaluated on. Make `preprocess` give what `transform(source, training=False)` gives. If they are meant to "
            f"differ, pass --accept={','.join([*accept, CHECK])}."
        )


def _both_ways(task: Task, source: Source) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns what `transform` and `preprocess` make of each of the first images that the transform can take."""
    source, evaluated = source.take(np.arange(min(len(source), COMPARED_IMAGES))), {}
    with suppress(Exception):  # The user's code may fail in any way on data that it was not written for.
        stream = Stream(source, transform_of(task, source, training=False), order.in_order(len(source)))
        for place in range(len(source)):
            with suppress(tf.errors.OpError):
                evaluated[place] = stream.example(place)["image"]
    decoded = decoder_of(task).decoded
    return [
        (image, np.asarray(task.preprocess(tf.constant(whole)))[0])
        for place, image in evaluated.items()
        for _, whole in scan(source.images, source.image_ids[[place]], lambda data: decoded(data)[0], 1)
    ]
