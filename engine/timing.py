"""The training clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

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
        """Steps a second, and the share of the time spent waiting for input, since the last call."""
        steps, seconds, waited = self._window if self._window[0] else self._last
        self._window = (0, 0.0, 0.0)
        return steps / seconds, min(1.0, waited / seconds)

    def loop_length(self, steps_per_loop: int) -> int:
        """It grows gradually: a short loop may have run on prefetched batches alone."""
        steps, seconds, _ = self._last
        affordable = int((LONGEST_LOOP_SECONDS if steps_per_loop else LOOP_SECONDS) * steps / seconds)
        return max(1, min(affordable, 4 * steps, steps_per_loop or affordable))

    def _add(self, activity: str, seconds: float) -> None:
        self._seconds[activity] = self._seconds.get(activity, 0.0) + seconds
