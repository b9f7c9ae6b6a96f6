"""The hooks through which a run reports its progress."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import SetupError, described
from .evaluate import Evaluation


class Observer:
    """Hears of a run's progress, for logging or the like. Subclass it and override the hooks that you need.

    Hooks are ordinary Python, called between steps, and training waits for them. An exception in one ends the run.
    """

    previews: tuple[float, ...] = ()  # Shares of its length at which `train` scores a run that has --eval_every=0.

    def on_activity(self, activity: str, done: int = 0, total: int = 0) -> None:
        """Called as the loop turns to `compile`, `train`, `evaluate` or `save`. It must not raise.

        During an evaluation it is called for each batch, with the examples `done` so far and their `total`.
        """

    def on_means(self, means: dict[str, float]) -> None:
        """Called just before `on_steps`, with the mean `loss`, `penalty` and metrics since the last row."""

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        """Called after each stretch of steps, about twice a second. If it raises, the run is saved first.

        `step` is the number of steps done. `loss` is the mean since the last training row, and `images_per_second` the
        examples, of whatever kind, trained on in a second.
        """

    def on_row(self, row: dict[str, Any]) -> None:
        """Called with each line of the logs: every `log_every` steps, and after each evaluation.

        `row` has `step`, `split` ("train" or "val"), `loss` and the metrics, as Python numbers. A training row holds
        means since the one before, and also `penalty`, `learning_rate`, `images_per_second`, `input_wait` and
        `skipped_steps`.
        """

    def on_evaluation(self, step: int, evaluation: Evaluation, is_best: bool) -> None:
        """Called after an evaluation's row, with its whole result, and before anything is saved.

        `is_best` says whether these weights are about to become the best checkpoint.
        """

    def mark(self) -> Any:
        """Called just before each checkpoint is written. Flush your logs here.

        What it returns must suit JSON, and is stored as `logs` in the note that `Keeper.resume` gives back. With the
        length of a log file, say, a resumed run can drop the lines that came after its checkpoint.
        """

    def on_saved(self, step: int) -> None:
        """Called once a checkpoint of `step`, the latest or the best, is safely on the disk."""


def checked_observers(observers: Any) -> list[Observer]:
    """Returns the list that a user means by an argument: some observers, one, or None."""
    if observers is None:
        return []
    listed = list(observers) if isinstance(observers, Iterable) else [observers]
    for observer in listed:
        if isinstance(observer, type) and issubclass(observer, Observer):
            raise SetupError(f"`observers` holds the class {observer.__name__}.", f"Give {observer.__name__}().")
        if not isinstance(observer, Observer):
            raise SetupError(
                f"An observer is {described(observer)}.",
                "Each must be a tapewright.engine.Observer: subclass that, and override on_row or another of its "
                "methods. Keras's callbacks work only in `fit`.",
            )
    return listed


class Observers(Observer):
    """Several observers as one: the program's `own`, and then the `users`, whose failures cost no training.

    A user's that raises hears no more. Its error, with `remark` as a note, waits for the next `on_steps`, where the
    loop saves the run before it lets an error through. The mark is an own observer's, or else a list of the users'.
    """

    def __init__(self, own: Sequence[Observer], users: Sequence[Observer], remark: str = "") -> None:
        self._own, self._users, self._remark = own, users, remark
        self._failure: Exception | None = None
        for hook in vars(Observer):
            if hook.startswith("on_") and hook != "on_steps":
                setattr(self, hook, functools.partial(self._tell, hook))

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        self._tell("on_steps", step, loss, images_per_second)
        self.raise_failure()

    def mark(self) -> Any:
        return self._tell("mark")

    def raise_failure(self) -> None:
        """Raises a user's error, if any. Call it after the loop too, for one that came after the last step."""
        if self._failure:
            raise self._failure

    def _tell(self, hook: str, *arguments: Any, **keywords: Any) -> Any:
        answers = [getattr(own, hook)(*arguments, **keywords) for own in self._own]
        theirs = []
        for user in self._users:
            try:
                theirs.append(getattr(user, hook)(*map(copy.copy, arguments), **keywords))  # A logger may pop `step`.
            except Exception as error:
                if self._remark:
                    error.add_note(self._remark)
                self._failure = self._failure or error
                self._users = [other for other in self._users if other is not user]
        return next((answer for answer in answers if answer is not None), theirs)
