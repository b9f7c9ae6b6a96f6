"""Times several kinds of work in turn, so that a machine's changing speed falls on all of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

Work = Callable[[int], object]
"""Does something that many times, and returns when it is done."""

ROUNDS = 5


class Lap(NamedTuple):
    """The seconds that a work takes once."""

    wall: float
    cpu: float  # Of the whole process.


@dataclass(frozen=True)
class Rate:
    """A speed that was measured in several rounds, and how far they disagree."""

    images_per_second: float  # The median of the rounds.
    spread: float  # Their range over that median.

    @classmethod
    def of(cls, laps: list[Lap], images: int) -> "Rate":
        rates = [images / lap.wall for lap in laps]
        return cls(statistics.median(rates), (max(rates) - min(rates)) / statistics.median(rates))


def timed(work: Work, count: int) -> float:
    start = time.perf_counter()
    work(count)
    return time.perf_counter() - start


def laps_in_turn(
    works: Mapping[str, Work], seconds: float, lead_in: Mapping[str, int] | None = None
) -> dict[str, list[Lap]]:
    """Returns a lap for each round of each work. Each work gets about `seconds` in all.

    `lead_in` repeats are run untimed before a round, to use up what was prefetched during the others' turns.
    A round is at least as long, because prefetched batches arrive in bursts.
    """
    lead_in = lead_in or {}

    def once(name: str, count: int) -> Lap:
        if lead_in.get(name):
            works[name](lead_in[name])
        cpu_before = time.process_time()
        return Lap(timed(works[name], count) / count, (time.process_time() - cpu_before) / count)

    counts = {}
    for name, work in works.items():
        work(1)
        counts[name] = 1
        while (each := once(name, counts[name]).wall) * counts[name] < seconds / ROUNDS / 8:
            counts[name] *= 4
        counts[name] = max(1, lead_in.get(name, 0), round(seconds / ROUNDS / each))
    rounds = [{name: once(name, counts[name]) for name in works} for _ in range(ROUNDS)]
    return {name: [laps[name] for laps in rounds] for name in works}


def median_seconds(works: Mapping[str, Work], seconds: float) -> dict[str, float]:
    """Returns the median wall time of each work, done once."""
    return {name: statistics.median(lap.wall for lap in laps) for name, laps in laps_in_turn(works, seconds).items()}
