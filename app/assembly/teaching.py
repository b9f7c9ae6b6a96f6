"""Gets the teacher's answer for each image that trains. It sees an image once, at its own size and in its own way.

The run keeps the answers, so a resume has the same ones on any hardware. The user's cache keeps them for other runs.
"""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from ..console import progress
from ..data.fingerprint import digest, rows_in
from ..data.images.scan import available_cores, scan
from ..data.io.memo import remembered
from ..data.source import Source
from ..engine.devices.hardware import Hardware
from ..errors import UsageError
from ..tasks import Task
from ..tasks.teaching import ANSWERS, Teachable
from .datasets.earlier import fingerprint_of
from .datasets.job_data import Datasets
from .datasets.teacher import Teacher
from .inputs.features import cpu_part_size
from .inputs.streams import decoder_of
from .predictor import Predictor
from .trained_run import TrainedRun

log = logging.getLogger(__name__)

# The answers are cached in chunks, so that a kill loses little. The cache holds only so many entries.
LEAST_CHUNK, MOST_CHUNKS = 1024, 16


def taught(data: Datasets, task: Task, hardware: Hardware, *, pretend: bool = False) -> Datasets:
    """Returns the data with any teacher's answers. With `pretend` they are zeros, which cost as much to learn."""
    if not (lessons := data.lessons):
        return data
    assert isinstance(task, Teachable)
    source, config = lessons.images, task.config
    answers = np.zeros((len(source), len(task.classes)), np.float32)
    missing = np.arange(0 if pretend else len(source))
    if not pretend and (kept := lessons.kept_answers(data.earlier)):
        rows = rows_in(fingerprint_of(source, None).keys, kept[0].keys)
        answers, missing = kept[1][rows], np.flatnonzero(rows < 0)
    if len(missing):
        if lessons.teacher is None:
            raise UsageError(
                f"The run has no answer for {source.where(missing[0])}, and its teacher is no longer in "
                f"{config.teacher}. Give --teacher the folder where it is now."
            )
        threads = config.data_threads or available_cores()
        answers[missing] = _answers(lessons.teacher, lessons.digest, source.take(missing), hardware, threads)
    lessons = lessons.answered(task, answers)
    unlabelled = len(source) - len(lessons.labelled)
    log.info(
        "Teacher  %s, for %s labelled and %s unlabelled images",
        config.teacher,
        f"{len(lessons.labelled):,}",
        f"{unlabelled:,}",
    )
    return replace(data, train=lessons.images, lessons=lessons)


def _answers(teacher: Teacher, name: str, source: Source, hardware: Hardware, threads: int) -> np.ndarray:
    """Returns the answers for these examples, from the cache or from the teacher, whose digest is `name`."""
    images = fingerprint_of(source, None)
    stamp = "" if images.is_whole else source.images.stamp()  # Other files may have the same names and sizes.
    predictor = functools.cache(lambda: _predictor(teacher, hardware))
    found, size = [], max(LEAST_CHUNK, -(-len(source) // MOST_CHUNKS))

    def compute(start: int) -> np.ndarray:
        chunk = source.take(np.arange(start, min(start + size, len(source))))
        return _asked(teacher, predictor(), chunk, threads, lambda done: tick(start + done, len(source)))

    with progress("Asking the teacher") as tick:
        for start in range(0, len(source), size):
            key = digest("answers", name, hardware.on_gpu, stamp, images.keys[start : start + size])
            found.append(remembered(key, functools.partial(compute, start)))
    return np.concatenate(found)


def _predictor(teacher: Teacher, hardware: Hardware) -> Predictor:
    """Returns the teacher's model on this process's devices, which gives its `ANSWERS`."""
    task, part_size = teacher.task, teacher.task.config.part_size
    if not hardware.on_gpu:
        part_size = max(2, min(part_size, cpu_part_size(task.config.size)))
    trained = TrainedRun(teacher.folder, teacher.stored, task, hardware, teacher.checkpoint)
    return Predictor(trained, part_size, decode=lambda outputs, _: {ANSWERS: task.answers_as_teacher(outputs)})


def _asked(
    teacher: Teacher, predictor: Predictor, source: Source, threads: int, tick: Callable[[int], None]
) -> np.ndarray:
    """Returns the answer for each example. That of an unreadable image is zeros; the stream will report it."""
    found, images = np.zeros((len(source), len(teacher.columns)), np.float32), _ready(predictor, source, threads)
    while batch := dict(itertools.islice(images, predictor.batch_size)):
        found[list(batch)] = predictor(list(batch.values()))[ANSWERS][:, teacher.columns]
        tick(max(batch) + 1)
    if not (is_finite := np.isfinite(found).all(1)).all():
        where = source.where(int(is_finite.argmin()))
        raise UsageError(f"--teacher={teacher.folder.path} gives NaN for {where}. Give another teacher.")
    return found


def _ready(predictor: Predictor, source: Source, threads: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each example that can be read, with its pixels as `predict` would show them to the teacher."""
    decoded = decoder_of(predictor.task).decoded
    for rows, batch in scan(source.images, source.image_ids, lambda data: predictor.ready(decoded(data)[0]), threads):
        yield from zip(rows.tolist(), batch, strict=True)
