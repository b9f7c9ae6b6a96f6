"""Traces a range of steps with TensorFlow's profiler."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import tensorflow as tf

from ..errors import explained
from .observers import Observer

log = logging.getLogger(__name__)

StepRange = tuple[int, int]  # The first and the last, counted from 1.


def halts_for(steps: StepRange | None) -> tuple[int, ...]:
    """Returns the steps after which a loop must stop, for the trace to hold no others."""
    return (steps[0] - 1, steps[1]) if steps else ()


class Profiler(Observer):
    """Writes a trace of `steps`, if any, to `folder`. The profiler starts and stops within `quiet()`."""

    def __init__(
        self, steps: StepRange | None, folder: Path, quiet: Callable[[], AbstractContextManager[None]] = nullcontext
    ) -> None:
        self._first, self._last = steps or (0, 0)
        self._folder, self._quiet, self._is_tracing = folder, quiet, False

    @contextmanager
    def watching(self, step: int) -> Iterator[None]:
        """Wraps training that begins with `step` steps done. However it ends, what was traced is written."""
        self.turn_to(step)
        try:
            yield
        finally:
            self._trace(False)

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        self.turn_to(step)

    def turn_to(self, step: int) -> None:
        """Starts or stops the trace, as the step after this one is or is not among those asked for."""
        self._trace(self._first <= step + 1 <= self._last)

    def _trace(self, wanted: bool) -> None:
        if wanted == self._is_tracing:
            return
        self._is_tracing = False
        with explained(f"Cannot profile into {self._folder}"), self._quiet():
            if wanted:
                tf.profiler.experimental.start(str(self._folder))
            else:
                tf.profiler.experimental.stop()
        self._is_tracing = wanted
        if not wanted:
            log.info("Wrote a trace. Open it with `xprof %s`.", self._folder)
