"""Times several sides in turn, so that a machine's changing speed falls on all of them alike.

It needs the standard library alone, because the sides run in processes and environments of their own.
"""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

Side = Callable[[int], object]
"""Runs that many steps, and returns only when they are done."""

WARM_UP_STEPS = 2


def take_turns(sides: Mapping[str, Side], steps: int, rounds: int) -> dict[str, list[float]]:
    """Each side's steps a second in each round, after a warm-up. The order is reversed every round."""
    for side in sides.values():
        side(WARM_UP_STEPS)
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for round_number in range(rounds):
        for name in reversed(list(sides)) if round_number % 2 else sides:
            start = time.perf_counter()
            sides[name](steps)
            rates[name].append(steps / (time.perf_counter() - start))
    return rates


def summary(values: Sequence[float], scale: float = 1.0) -> dict[str, float]:
    """`spread` is the range over the median."""
    median, low, high = statistics.median(values), min(values), max(values)
    return {"median": median * scale, "low": low * scale, "high": high * scale, "spread": (high - low) / median}


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> dict[str, float]:
    """Taken round by round."""
    return summary([a / b for a, b in zip(ours, theirs, strict=True)])


def serve(build: Callable[[], tuple[Mapping[str, Side], dict[str, Any]]]) -> None:
    """The main loop of a worker. `build` gives its sides, and facts about its set-up."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What a library prints must not be taken for a reply.
    sides, facts = build()
    print(json.dumps([list(sides), facts]), file=replies)
    for line in sys.stdin:
        name, steps = json.loads(line)
        sides[name](steps)
        print("null", file=replies)


@contextlib.contextmanager
def worker(python: str, script: str, **flags: object) -> Iterator[tuple[dict[str, Side], dict[str, Any]]]:
    """Starts a script of this folder that calls `serve`, and yields its sides and facts."""
    command = [python, str(Path(__file__).with_name(script)), *(f"--{name}={value}" for name, value in flags.items())]
    try:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    except OSError as error:
        raise SystemExit(f"Could not run {python}: {error}") from error

    def reply() -> Any:
        assert process.stdout is not None
        if not (line := process.stdout.readline()):
            raise SystemExit(f"{script} failed under {python}; its error is above.")
        return json.loads(line)

    def run(name: str, steps: int) -> None:
        print(json.dumps([name, steps]), file=process.stdin, flush=True)
        reply()

    with process:
        try:
            names, facts = reply()
            yield {name: functools.partial(run, name) for name in names}, facts
        finally:
            process.kill()
