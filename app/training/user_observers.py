"""Passes what the loop says on to the observers that a script gave to `tapewright.train`."""

import copy
import functools
from collections.abc import Iterable
from typing import Any

from ..engine import Observer
from ..errors import FROM_OBSERVER, UsageError


def checked_observers(observers: Any) -> list[Observer]:
    listed = list(observers) if isinstance(observers, Iterable) else [observers]
    for observer in listed:
        if isinstance(observer, type) and issubclass(observer, Observer):
            raise UsageError(f"`observers` holds the class {observer.__name__}. Give {observer.__name__}().")
        if not isinstance(observer, Observer):
            raise UsageError(
                f"`observers` holds a {type(observer).__name__}. Each must be a tapewright.engine.Observer: subclass "
                "that, and override on_row or another of its methods."
            )
    return listed


class WithUsers(Observer):
    """Tells the run's own observer first, and then each of the user's.

    An error of theirs waits for the next `on_steps`, where the loop saves the run before it lets an error through.
    """

    def __init__(self, own: Observer, users: list[Observer]) -> None:
        self._own, self._users = own, users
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
        answer = getattr(self._own, hook)(*arguments, **keywords)
        for user in list(self._users):
            try:
                getattr(user, hook)(*map(copy.copy, arguments), **keywords)  # A logger may pop `step` from its row.
            except Exception as error:
                error.add_note(FROM_OBSERVER)
                self._failure = self._failure or error
                self._users = [other for other in self._users if other is not user]
        return answer
