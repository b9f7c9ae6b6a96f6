"""From rates to what a run will take, and what machine it needs."""

import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ...assembly.inputs.streams import FeaturesOf, validation_stream
from ...assembly.job import Job, make_evaluator
from ...engine import Hardware, Replicas
from ...tasks import Task
from .stopwatch import Lap, Rate

EVALUATED_BATCHES = 8


def times(job: Job, end_to_end: Rate) -> dict[str, float]:
    """Of the steps alone."""
    rate = end_to_end.images_per_second
    return {
        "epoch_seconds": len(job.data.train) / rate,
        "run_seconds": job.intervals.train_steps * job.config.batch_size / rate,
    }


def host(job: Job, hardware: Hardware, laps: list[Lap], model: Rate) -> dict[str, float]:
    """From the input's laps, each of a batch. CPU time counts every thread, and no waiting for a disk or a core."""
    seconds = statistics.fmean(lap.cpu for lap in laps) / job.config.batch_size
    return {
        "host_seconds_per_image": seconds,
        "cores_per_device": seconds * model.images_per_second / hardware.replicas,
    }


def with_settings(task: Task, **changes: Any) -> Task:
    """A copy, to open another stream with."""
    other = copy.copy(task)
    other.config = task.config.with_values(**changes)
    return other


def evaluation_seconds(job: Job, replicas: Replicas, cached: bool, features: FeaturesOf | None = None) -> float:
    """For all of the run's evaluations, from a few batches of one. Compilation is counted once."""
    val, config, intervals = job.data.val, job.config, job.intervals
    if val is None:
        return 0.0
    few = val.take(np.unique(np.linspace(0, len(val) - 1, EVALUATED_BATCHES * config.batch_size).astype(int)))
    # A bad image is for `check` to find.
    lenient = {"cache": "memory" if cached else "none", "on_bad_example": "skip", "max_bad_fraction": 1.0}
    start = time.perf_counter()
    stream = validation_stream(with_settings(job.task, **lenient), few, 0, features)
    once = time.perf_counter() - start if features else 0.0
    if not len(stream.source):
        return 0.0
    evaluator = make_evaluator(job.task, replicas.network, replicas.hardware, stream, config.part_size or 1)

    def seconds_for(examples: int) -> float:
        evaluator.examples = examples
        start = time.perf_counter()
        evaluator.run(replicas.evaluated_variables())
        return time.perf_counter() - start

    passes = scaled_up(seconds_for, config.batch_size, len(stream.source), len(val), intervals.evaluations)
    return passes + once * len(val) / len(stream.source)


def scaled_up(seconds_for: Callable[[int], float], batch: int, most: int, examples: int, evaluations: int) -> float:
    """The seconds of `evaluations` passes over `examples`, from timed passes over no more than `most`.

    Opening a stream can take longer than a few batches, so only what a longer pass adds is scaled up.
    """
    least = min(batch, most)
    first, short = seconds_for(least), seconds_for(least)
    long = seconds_for(most) if most > least else short
    each = max(0.0, long - short) / max(1, most - least)
    return max(0.0, first - short) + evaluations * (long + each * (examples - most))
