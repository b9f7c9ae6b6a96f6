"""The training clock, and the time that a device waits for its input."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from ..devices.determinism import is_deterministic

LOOP_SECONDS = 0.5
LONGEST_LOOP_SECONDS = 4.0  # A signal must be answered soon, whatever `steps_per_loop` is.


class Clock:
    """Adds time to `seconds` by activity. Throughput leaves out evaluation, saving and compilation."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self._seconds = seconds
        self._compiled = False
        self._window = (0, 0.0, 0.0)  # Steps, seconds and seconds of waiting since the last log line.
        self._last = (1, LONGEST_LOOP_SECONDS, 0.0)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._add(activity, time.perf_counter() - start)

    def count_loop(self, steps: int, seconds: float, waited: float) -> None:
        if not self._compiled:
            self._compiled, self._last = True, (steps, seconds, 0.0)
            self._add("compile", seconds)
            return
        self._last = (steps, seconds, waited)
        self._window = (self._window[0] + steps, self._window[1] + seconds, self._window[2] + waited)
        self._add("train", seconds - waited)
        self._add("input_wait", waited)

    @property
    def steps_per_second(self) -> float:
        steps, seconds, _ = self._window if self._window[0] else self._last
        return steps / seconds

    def close_window(self) -> tuple[float, float]:
        """Returns the steps a second, and the share of the time spent waiting for input, since the last call."""
        steps, seconds, waited = self._window if self._window[0] else self._last
        self._window = (0, 0.0, 0.0)
        return steps / seconds, min(1.0, waited / seconds)

    def loop_length(self, steps_per_loop: int) -> int:
        """Returns the next inner loop's steps. They grow gradually: a short loop may run on prefetched batches."""
        steps, seconds, _ = self._last
        affordable = int((LONGEST_LOOP_SECONDS if steps_per_loop else LOOP_SECONDS) * steps / seconds)
        return max(1, min(affordable, 4 * steps, steps_per_loop or affordable))

    def _add(self, activity: str, seconds: float) -> None:
        self._seconds[activity] = self._seconds.get(activity, 0.0) + seconds


class InputTimer:
    """Measures how long the device waits for input. It reads only the host's clock, so it makes no one wait.

    The host runs ahead of a GPU, which may still be working while the host waits for a batch. So no more is counted
    than the time that a loop took beyond its steps, at the quickest that a step has been from batch to result.
    """

    def __init__(self) -> None:
        with tf.device("CPU:0"):
            self._blocked, self._last_arrival = (tf.Variable(0.0, dtype=tf.float64, trainable=False) for _ in range(2))
            self.arrivals = tf.Variable(0, dtype=tf.int64, trainable=False)  # Since `start`.
        self._started, self._quickest_step = 0.0, math.inf

    def start(self) -> None:
        self._blocked.assign(0.0)
        self.arrivals.assign(0)
        self._started = time.time()

    def next(self, iterator: Any, after: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """Returns the next batch and the time that it arrived, within a trace."""
        asked = _time_after([after])
        with tf.control_dependencies([asked]):
            batches = next(iterator)
        arrived = _time_after(tf.nest.flatten(batches, expand_composites=True))
        with tf.device("CPU:0"):
            self._blocked.assign_add(arrived - asked)
            self._last_arrival.assign(arrived)
            with tf.control_dependencies([arrived]):
                counted = self.arrivals.assign_add(1, read_value=False)
            with tf.control_dependencies([counted]):
                return batches, tf.identity(arrived)

    def stop(self, steps: int) -> float:
        """Returns the seconds that the device was idle since `start`. The steps' results must be on the host."""
        now = time.time()
        self._quickest_step = min(self._quickest_step, max(0.0, now - float(self._last_arrival)))
        return max(0.0, min(float(self._blocked), now - self._started - steps * self._quickest_step))


def _time_after(tensors: list[tf.Tensor]) -> tf.Tensor:
    with tf.device("CPU:0"), tf.control_dependencies(tensors):
        # Under op determinism TensorFlow refuses to read the clock, so Python has to.
        return tf.reshape(tf.numpy_function(time.time, [], tf.float64), []) if is_deterministic() else tf.timestamp()
