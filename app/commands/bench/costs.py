"""What each stage costs when it runs alone."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.pipeline import order
from ...data.pipeline.stream import Stream
from ...engine import TrainStep
from ...engine.feed.prefetch import cast_to
from .stopwatch import ROUNDS, Work, median_seconds

SAMPLES = 64


def input_costs(stream: Stream, seconds: float) -> dict[str, float]:
    """Seconds of one thread for an image. With a cache, nothing is read or decoded during training."""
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
    """Takes `elements` at a time from an endless data set, without coming back to Python for each."""
    iterator = iter(dataset)

    @tf.function(autograph=False)
    def take(count: tf.Tensor) -> tf.Tensor:
        def one(done: tf.Tensor) -> list[tf.Tensor]:
            with tf.control_dependencies(tf.nest.flatten(next(iterator))):
                return [done + 1]

        return tf.while_loop(lambda done: done < count, one, [0], parallel_iterations=1)

    return lambda count: take(tf.constant(count * elements))


def step_costs(step: TrainStep, part: Any, seconds: float) -> dict[str, float]:
    """Seconds of one device for a step."""
    hardware, replica, whole = step.hardware, step.replicas.first, step.whole_batch
    update, gradient, *more = step.programs[0]
    with tf.device(replica.device):
        part = tf.nest.map_structure(tf.identity, cast_to(step.part.specs[2], step.stage.batch(part, 0)))
        weights, state = ([tf.convert_to_tensor(v) for v in group] for group in (replica.weights, replica.state))
        arguments = (weights, state, part, tf.zeros([2], tf.int64))
        verdict = [tf.nest.map_structure(lambda s: tf.zeros(s.shape, s.dtype), whole.verdict_spec)] if whole else []

        def one_part() -> list[tf.Tensor]:
            for forward in more[:1]:
                forward(*arguments)
            return gradient(*arguments, tf.ones(()), *verdict)

        sums = one_part()

    def waiting_for(launch: Callable[[], Any]) -> Work:
        def work(count: int) -> None:
            with tf.device(replica.device):
                for _ in range(count):
                    launch()
            tf.test.experimental.sync_devices()

        return work

    works = {"parts": waiting_for(one_part), "update": waiting_for(lambda: update(sums))}
    times = median_seconds(works, seconds)
    all_reduce = _all_reduce_seconds(step, sums) if hardware.replicas > 1 else 0.0
    return {"parts": times["parts"] * step.split.accum_steps, "all_reduce": all_reduce, "update": times["update"]}


def _all_reduce_seconds(step: TrainStep, sums: list[tf.Tensor]) -> float:
    strategy = step.hardware.strategy
    buffers = strategy.run(tf.function(lambda: [tf.zeros(buffer.shape) for buffer in sums], autograph=False))

    @tf.function(autograph=False)
    def all_reduce(values: Any) -> Any:
        return strategy.run(lambda own: tf.distribute.get_replica_context().all_reduce("SUM", own), (values,))

    times = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        all_reduce(buffers)
        tf.test.experimental.sync_devices()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])
