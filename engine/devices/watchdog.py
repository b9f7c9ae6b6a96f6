"""A time limit on work that waits for other replicas or workers."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ..errors import CollectiveTimeoutError

T = TypeVar("T")

COMPILE_FACTOR, LONGEST_COMPILE_SECONDS = 10, 1800


def with_time_to_compile(seconds: float) -> float:
    return min(COMPILE_FACTOR * seconds, seconds + LONGEST_COMPILE_SECONDS)


def within(seconds: float, work: Callable[[], T], what: str) -> T:
    """A thread that waits inside NCCL cannot be woken, so the work gets one of its own, which is left behind.

    TensorFlow's own limit is no use here: it parks a thread for the whole time at every all-reduce.
    """
    if not seconds:
        return work()
    outcome: Future[T] = Future()

    def run() -> None:
        if not outcome.set_running_or_notify_cancel():
            return
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="tapewright-collective", daemon=True).start()
        ticks = math.ceil(seconds)
        for _ in range(ticks):  # Counted, not clocked, so that the time a process is suspended is not held against it.
            if wait([outcome], seconds / ticks).done:
                return outcome.result()
    except KeyboardInterrupt:  # The caller must not find a step half done. A second one ends this wait too.
        if not outcome.cancel():
            wait([outcome], seconds)
        raise
    raise CollectiveTimeoutError(f"{what} did not end within {seconds:g} s")
