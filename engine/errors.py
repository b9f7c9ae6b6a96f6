"""The engine's errors, and how those of TensorFlow and Keras, which can run to pages, are cut down to a message."""

import re
import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

LONGEST = 400
NOT_THE_USERS = (*sysconfig.get_paths().values(), str(Path(__file__).parent), str(Path(tf.__file__).parents[1]), "<")
NOISE = re.compile(
    r"\x1b\[\d+m|\{\{function_node \S+\}\}|\[\[.*?\]\]|\[Op:.*|\(0\) [A-Z_]+:| for '\{\{node .*?\)'|"
    r"Error in user-defined function passed to \S+ transformation with iterator: \S+|"
    r"(?:Arguments received by|Call arguments received|Traceback \(most recent|\(1\) [A-Z_]+:|Stack trace for op).*",
    re.DOTALL,
)
STACK_LINE = re.compile(r'\s*(File "|Graph execution error|Detected at node|<stack traces|\d+ root error|in user code)')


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
    """Describes a wrong argument in a few words."""
    if isinstance(value, type):
        return f"the class {value.__name__}, not an object of it"
    return repr(value) if value is None or isinstance(value, str | int | float) else f"of type {type(value).__name__}"


def either(choices: Sequence[object]) -> str:
    return " or ".join(map(str, choices))


def brief(error: BaseException) -> str:
    """Returns the error's cause as one sentence, with the line of the user's code that it came from, if any."""
    text = str(getattr(error, "message", error))
    text = re.sub(r'(?m)^\s*File ".*  \*+\n.*$', "", text)  # AutoGraph quotes each line of the stack.
    text = NOISE.sub("", "\n".join(line for line in text.splitlines() if not STACK_LINE.match(line)))
    text = " ".join(text.split()).rstrip(". ")
    text = f"{text[:LONGEST]}…" if len(text) > LONGEST else text
    if not text or isinstance(error, LookupError):
        text = f"{type(error).__name__} {text}".rstrip()
    own = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(NOT_THE_USERS)]
    own = [frame for frame in own if "__autograph_generated" not in frame.filename]
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})." if own else f"{text}."


def is_out_of_memory(error: Exception) -> bool:
    """Returns whether a device ran out of memory. XLA's search for a convolution wraps that in another error."""
    wrapped = isinstance(error, tf.errors.OpError) and "RESOURCE_EXHAUSTED" in error.message
    return wrapped or isinstance(error, tf.errors.ResourceExhaustedError)


@contextmanager
def explained(what: str, remedy: str = "", unless: type[Exception] = SetupError) -> Iterator[None]:
    """Turns any error but the engine's own into a `SetupError` that begins with `what`. It stays as `__context__`."""
    try:
        yield
    except (SetupError, SaveError, DivergedError, CollectiveTimeoutError, unless):
        raise
    except Exception as error:
        raise SetupError(f"{what}: {brief(error)}", remedy) from None


@contextmanager
def explained_at_run_time(activity: str) -> Iterator[None]:
    """Turns the error of a graph that runs into a `SetupError`. Python's, such as an observer's, pass as they are."""
    try:
        yield
    except tf.errors.OpError as error:
        if is_out_of_memory(error):
            raise SetupError(f"{activity} ran out of memory.", "Raise `accum_steps`.", topic="memory") from None
        if unsupported := re.search(r"unsupported operations.*? on XLA_\w+: (\w+)|tf2xla conversion", error.message):
            raise SetupError(f"XLA cannot compile {unsupported[1] or 'an op'}.", "Give xla=False.") from None
        if "expected to contain an infinite number" in error.message:
            remedy = "Give `from_generator` a function that makes a new generator each time."
            raise SetupError(f"{activity} ran out of data: read again, the data set was empty.", remedy) from None
        place = "in its data set" if "IteratorGetNext" in error.message else "on a batch"
        raise SetupError(f"{activity} failed {place}: {brief(error)}") from None
