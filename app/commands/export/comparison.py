"""Compares a loaded export with the checkpoint, as `predict` runs it."""

import statistics
import time
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ...tasks.presentation import Rows
from ..predict.predictor import Predictor
from .serving import Runner

TIMED_RUNS = 5


def differences(run: Runner, predictor: Predictor, pictures: Sequence[np.ndarray]) -> np.ndarray:
    """One for each image. The last also goes through in a batch, beside its mirror image."""
    batches = [*(picture[None] for picture in pictures[:-1]), np.stack([pictures[-1], pictures[-1][:, ::-1]])]
    gaps = []
    for batch in batches:
        actual = run(batch)
        expected = predictor([predictor.ready(tf.constant(picture)).numpy() for picture in batch])
        if _shapes(actual) != _shapes(expected):
            return np.array([np.inf])
        gaps += [predictor.task.difference(_row(expected, row), _row(actual, row)) for row in range(len(batch))]
    return np.array(gaps)


def shrinking(run: Runner, predictor: Predictor, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float | None:
    """Returns the mean difference between the export on each whole image and the checkpoint on its shrunk one."""
    gaps = []
    for whole, shrunk in pairs:
        expected = predictor([predictor.ready(tf.constant(shrunk)).numpy()])
        gaps.append(predictor.task.difference(_row(expected, 0), _row(run(whole[None]), 0)))
    return statistics.fmean(gaps) if gaps else None


def latency_ms(run: Runner, picture: np.ndarray) -> float:
    run(picture[None])  # A new size allocates.
    seconds = []
    for _ in range(TIMED_RUNS):
        started = time.perf_counter()
        run(picture[None])
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def _shapes(rows: Rows) -> dict[str, tuple[int, ...]]:
    return {name: values.shape for name, values in rows.items()}


def _row(rows: Rows, row: int) -> Rows:
    return {name: values[row] for name, values in rows.items()}
