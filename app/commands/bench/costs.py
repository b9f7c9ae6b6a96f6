"""What each stage costs when it runs alone."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...assembly.inputs.streams import FeaturesOf, validation_stream
from ...assembly.job import Job, make_evaluator
from ...assembly.resolve import variant
from ...data.pipeline import order
from ...data.pipeline.stream import Stream
from ...engine import Replicas, TrainStep
from ...engine.feed.prefetch import cast_to
from .stopwatch import Work, median_seconds

SAMPLES, EVALUATED_BATCHES = 64, 8


def input_costs(stream: Stream, seconds: float) -> dict[str, float]:
    """Returns one thread's seconds for each stage of an image. With a cache, nothing is read or decoded."""
    stages = stream.stages()
    places = np.random.default_rng(0).integers(0, len(stream.source), SAMPLES)
    options = tf.data.Options()
    options.threading.private_threadpool_size = options.threading.max_intra_op_parallelism = 1
    options.experimental_optimization.apply_default_optimizations = options.autotune.enabled = False

    def work_of(stage: Callable[[tf.Tensor, tf.Tensor], Any]) -> Work:
        numbers = order.draws(tf.range(SAMPLES, dtype=tf.int64), 0)
        requests = tf.data.Dataset.from_tensor_slices((places, numbers)).repeat()
        return drain(requests.map(tf.function(stage, autograph=False)).ignore_errors().with_options(options), SAMPLES)

    with tf.device("CPU"):
        times = median_seconds({name: work_of(stage) for name, stage in stages.items()}, seconds)
    # Each stage includes those before it. A fused decode and crop can beat a whole decode, hence the minimum.
    through = np.minimum.accumulate(list(times.values())[::-1])[::-1] / SAMPLES
    return dict.fromkeys(("read", "decode"), 0.0) | dict(zip(times, np.diff(through, prepend=0).tolist(), strict=True))


def drain(dataset: tf.data.Dataset, elements: int = 1) -> Work:
    """Returns work that takes `elements` at a time from an endless data set, without Python between them."""
    iterator = iter(dataset)

    @tf.function(autograph=False)
    def take(count: tf.Tensor) -> tf.Tensor:
        def one(done: tf.Tensor) -> list[tf.Tensor]:
            with tf.control_dependencies(tf.nest.flatten(next(iterator))):
                return [done + 1]

        return tf.while_loop(lambda done: done < count, one, [0], parallel_iterations=1)

    return lambda count: take(tf.constant(count * elements))


def step_costs(step: TrainStep, part: Any, seconds: float) -> dict[str, float]:
    """Returns one device's seconds for each stage of a step."""
    hardware, replica, whole = step.hardware, step.replicas.first, step.whole_batch
    update, gradient, *more = step.programs[0]
    with tf.device(replica.device):
        part = tf.nest.map_structure(tf.identity, cast_to(step.part.specs[2], step.stage.batch(part, 0)))
        weights, state = ([tf.convert_to_tensor(v) for v in group] for group in (replica.weights, replica.state))
        arguments = (weights, state, part, tf.zeros([2], tf.int64))
        cache = [tf.nest.map_structure(lambda s: tf.zeros(s.shape, s.dtype), whole.cache_spec)] if whole else []

        def one_part() -> list[tf.Tensor]:
            for forward in more[:1]:
                forward(*arguments)
            return gradient(*arguments, tf.ones(()), *cache)

        sums = one_part()

    def seconds_of(launch: Callable[[], Any], device: str | None) -> float:
        def work(count: int) -> None:
            with tf.device(device):
                for _ in range(count):
                    launch()
            tf.test.experimental.sync_devices()

        return median_seconds({"work": work}, seconds)["work"]

    @tf.function(autograph=False)
    def all_reduce(values: Any) -> Any:
        return hardware.strategy.run(lambda own: tf.distribute.get_replica_context().all_reduce("SUM", own), (values,))

    buffers = hardware.strategy.run(tf.function(lambda: [tf.zeros(buffer.shape) for buffer in sums], autograph=False))
    return {
        "parts": seconds_of(one_part, replica.device) * step.split.accum_steps,
        "all_reduce": seconds_of(lambda: all_reduce(buffers), None) if hardware.replicas > 1 else 0.0,
        "update": seconds_of(lambda: update(sums), replica.device),
    }


def evaluation_seconds(job: Job, replicas: Replicas, cached: bool, features: FeaturesOf | None) -> float:
    """Estimates the time of all the run's evaluations from a few batches of one. Compilation is counted once."""
    val, config, intervals = job.data.val, job.config, job.intervals
    if val is None:
        return 0.0
    few = val.take(np.unique(np.linspace(0, len(val) - 1, EVALUATED_BATCHES * config.batch_size).astype(int)))
    # A bad image is for `check` to find.
    lenient = {"cache": "memory" if cached else "none", "on_bad_example": "skip", "max_bad_fraction": 1.0}
    start = time.perf_counter()
    stream = validation_stream(variant(job.task, **lenient), few, 0, features)
    once = time.perf_counter() - start if features else 0.0
    if not len(stream.source):
        return 0.0
    evaluator = make_evaluator(job.task, replicas.network, replicas.hardware, stream, config.part_size)

    def seconds_for(examples: int) -> float:
        evaluator.examples = examples
        start = time.perf_counter()
        evaluator.run(replicas.evaluated_variables())
        return time.perf_counter() - start

    passes = scaled_up(seconds_for, config.batch_size, len(stream.source), len(val), intervals.evaluations)
    return passes + once * len(val) / len(stream.source)


def scaled_up(seconds_for: Callable[[int], float], batch: int, most: int, examples: int, evaluations: int) -> float:
    """Returns the seconds of `evaluations` passes over `examples`, from timed passes over no more than `most`.

    Opening a stream can take longer than a few batches, so only what a longer pass adds is scaled up.
    """
    least = min(batch, most)
    first, short = seconds_for(least), seconds_for(least)
    long = seconds_for(most) if most > least else short
    each = max(0.0, long - short) / max(1, most - least)
    return max(0.0, first - short) + evaluations * (long + each * (examples - most))
