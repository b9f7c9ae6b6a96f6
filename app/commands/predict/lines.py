"""From a run and `predict`'s settings to each image's line. The command and `tapewright.load` both go this way."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ...assembly.inputs.streams import decoder_of
from ...assembly.predictor import EMBEDDING, Predictor, joined
from ...assembly.trained_run import TrainedRun
from ...config.commands import PredictOptions
from ...errors import UsageError
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...tasks import Prediction, Task
from ...tasks.presentation import rows_at
from .writers import Line

NOT_A_NUMBER = "the model gives NaN for it"


class Ready(NamedTuple):
    """An image that has been read, with the caller's `number` for it. The other fields are a `Prediction`'s."""

    number: int
    patches: np.ndarray  # What `Predictor.ready` made of the image, or each of its windows.
    size: tuple[int, int]
    windows: np.ndarray | None = None


def open_trained(
    options: PredictOptions, folder: RunFolder, stored: StoredRun, *, keeps_weak: bool = False, **changes: Any
) -> TrainedRun:
    """Opens the checkpoint as the options ask. If it `keeps_weak` scores, only --score_threshold cuts them."""
    changes |= {name: getattr(options, name) for name in ("devices", "precision", "xla", "data_threads", "image_size")}
    changes |= {name: value for name in ("alpha", "pixel_range") if (value := getattr(options, name))}
    trained = TrainedRun.open(folder, stored, options.checkpoint, tta=options.tta, **changes)
    if options.embeddings and trained.task.gives_masks:
        raise UsageError(
            "--embeddings gives one vector for each image, but this run has one for each pixel. Leave it out."
        )
    if options.score_threshold is not None or not keeps_weak:
        trained.task.keep_scores_from(options.score_threshold)
    return trained


def read_whole(predictor: Predictor, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the `patches` of a file's bytes or of raw pixels, and the image's size. Traced."""
    pixels, size = decoder_of(predictor.task).decoded(data)
    return predictor.ready(pixels)[None], size


def predicted(predictor: Predictor, images: Iterable[Ready]) -> Iterator[tuple[int, Prediction | None]]:
    """Yields each image's number and its prediction, in order. That is None if the model gives NaN for it."""
    task = predictor.task
    for batch in _batches(images, predictor.batch_size):
        # Images without windows still need the names and shapes of the results.
        patches = [patch for image in batch for patch in image.patches] or [np.zeros((*task.config.size, 3), np.uint8)]
        results, start = predictor.each(patches), 0
        for image in batch:
            own = results[start : (start := start + len(image.patches))]
            found = joined(own) if own else rows_at(results[0], slice(0))
            yield image.number, Prediction(found, image.size, image.windows) if task.is_sound(found) else None


def line_of(task: Task, prediction: Prediction, options: PredictOptions) -> tuple[Line, Line]:
    """Returns the task's own line, and what --scores and --embeddings add to it."""
    extras = {"embedding": prediction.found.pop(EMBEDDING)[0].tolist()} if options.embeddings else {}
    return task.line(prediction), (_all_scores(task, prediction) if options.scores == "all" else {}) | extras


def _all_scores(task: Task, prediction: Prediction) -> Line:
    scores = prediction.found.get("probabilities")
    if scores is None or prediction.windows is not None or scores.shape[1:] != (len(task.class_names),):
        raise UsageError("--scores=all needs one probability a class for each image, unlike here. Leave it out.")
    return {"probabilities": dict(zip(task.class_names, scores[0].tolist(), strict=True))}


def _batches(images: Iterable[Ready], size: int) -> Iterator[list[Ready]]:
    """Yields as many whole images as fit, or one that has more windows than that. A full batch waits for no more."""
    batch: list[Ready] = []
    count = 0
    for image in images:
        rows = max(1, len(image.patches))
        if batch and count + rows > size:
            yield batch
            batch, count = [], 0
        batch.append(image)
        if (count := count + rows) >= size:
            yield batch
            batch, count = [], 0
    if batch:
        yield batch
