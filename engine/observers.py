"""Several observers as one."""

from collections.abc import Sequence
from typing import Any

from .evaluate import Evaluation
from .loop import Observer


class Observers(Observer):
    """Tells each in turn. Its mark is the list of theirs."""

    def __init__(self, observers: Sequence[Observer]) -> None:
        self._observers = observers

    def on_activity(self, activity: str, done: int = 0, total: int = 0) -> None:
        for observer in self._observers:
            observer.on_activity(activity, done, total)

    def on_means(self, means: dict[str, float]) -> None:
        for observer in self._observers:
            observer.on_means(dict(means))

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        for observer in self._observers:
            observer.on_steps(step, loss, images_per_second)

    def on_row(self, row: dict[str, Any]) -> None:
        for observer in self._observers:
            observer.on_row(dict(row))

    def on_evaluation(self, step: int, evaluation: Evaluation, is_best: bool) -> None:
        for observer in self._observers:
            observer.on_evaluation(step, evaluation, is_best)

    def mark(self) -> Any:
        return [observer.mark() for observer in self._observers]

    def on_saved(self, step: int) -> None:
        for observer in self._observers:
            observer.on_saved(step)
