"""How the engine fails."""

from collections.abc import Sequence


class SetupError(ValueError):
    """The engine was asked for something it cannot do. The message gives the cause and the remedy.

    A program with settings of its own can word the remedy in their terms: `cause` is the message without it, `topic`
    names what has to change, and `choices` are values that would work.
    """

    def __init__(self, cause: str, remedy: str = "", *, topic: str = "", choices: Sequence[object] = ()) -> None:
        super().__init__(f"{cause} {remedy}".rstrip())
        self.cause, self.topic, self.choices = cause, topic, tuple(choices)


class DivergedError(RuntimeError):
    """Training no longer produces finite numbers."""


class SaveError(OSError):
    """A checkpoint could not be written. The earlier ones are untouched."""


class CollectiveTimeoutError(RuntimeError):
    """Replicas or workers waited for each other too long. The devices cannot be used again in this process."""


def described(value: object) -> str:
    """A wrong argument, in a few words."""
    if isinstance(value, type):
        return f"the class {value.__name__}, not an object of it"
    return repr(value) if value is None or isinstance(value, str | int | float) else f"of type {type(value).__name__}"
