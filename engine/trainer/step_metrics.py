"""One step's metrics, which stay on the device until they are asked for."""

import functools
from collections.abc import Callable, Iterator, Mapping

from ..errors import explained_at_run_time
from ..loop.loop import DIVERGED_AFTER, divergence
from ..objective import Totals
from ..step.step import TrainStep


class StepMetrics(Mapping[str, float]):
    """Like a dict of `loss`, `penalty`, `learning_rate` and the metrics, as Python floats, for one step's batch.

    The first look at it waits for the device to finish that step. It can be kept, and read later. If the step was
    skipped, because its loss or gradient was not finite, the loss and the metrics are NaN.
    """

    def __init__(self, read: Callable[[], tuple[Totals, int]], train_step: TrainStep, step: int) -> None:
        self._read, self._train_step, self._step = read, train_step, step

    @functools.cached_property
    def _values(self) -> dict[str, float]:
        with explained_at_run_time("Training"):
            totals, stuck = self._read()
        if stuck >= DIVERGED_AFTER:
            raise divergence(self._step, stuck)
        return self._train_step.means(totals) | {"learning_rate": float(self._train_step.schedule(self._step - 1))}

    def __getitem__(self, name: str) -> float:
        if name not in self._values:
            raise KeyError(f"{name!r} is not one of a training step's metrics: {', '.join(self)}.")
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
