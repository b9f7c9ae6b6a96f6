"""One step's metrics, which stay on the device until they are asked for."""

import functools
from collections.abc import Callable, Iterator, Mapping


class StepMetrics(Mapping[str, float]):
    """Like a dict of `loss`, `penalty`, `learning_rate` and the metrics, as Python floats, for one step's batch.

    The first look at it waits for the device to finish that step. It can be kept, and read later. If the step was
    skipped, because its loss or gradient was not finite, the loss and the metrics are NaN.
    """

    def __init__(self, fetch: Callable[[], dict[str, float]]) -> None:
        self._fetch = functools.cache(fetch)

    def __getitem__(self, name: str) -> float:
        if name not in self._fetch():
            raise KeyError(f"{name!r} is not one of a training step's metrics: {', '.join(self)}.")
        return self._fetch()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fetch())

    def __len__(self) -> int:
        return len(self._fetch())

    def __repr__(self) -> str:
        return repr(self._fetch())
