"""Several observers as one, such that a failure in a user's costs no training."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import SetupError, described
from .loop import Observer


def checked_observers(observers: Any) -> list[Observer]:
    """The list that a user means by an argument: some observers, one, or None."""
    listed = list(observers) if isinstance(observers, Iterable) else [] if observers is None else [observers]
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
    """Tells the program's `own` observers, and then the `users`. Its mark is an own one's, or else a list of theirs.

    A user's that raises hears no more. Its error, with `remark` as a note, waits for the next `on_steps`, where the
    loop saves the run before it lets an error through.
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
        """Call it after the loop too, for an error that came after the last step."""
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
