"""Cuts the errors of TensorFlow and Keras, which can run to pages, down to a message."""

import re
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from .errors import CollectiveTimeoutError, DivergedError, SaveError, SetupError

LONGEST = 400
NOT_THE_USERS = (*sysconfig.get_paths().values(), str(Path(__file__).parent), str(Path(tf.__file__).parents[1]), "<")
NOISE = re.compile(
    r"\x1b\[\d+m|\{\{function_node \S+\}\}|\[\[.*?\]\]|\[Op:.*|\(0\) [A-Z_]+:| for '\{\{node .*?\)'|"
    r"Error in user-defined function passed to \S+ transformation with iterator: \S+|"
    r"(?:Arguments received by|Call arguments received|Traceback \(most recent|\(1\) [A-Z_]+:|Stack trace for op).*",
    re.DOTALL,
)
STACK_LINE = re.compile(r'\s*(File "|Graph execution error|Detected at node|<stack traces|\d+ root error|in user code)')


def brief(error: BaseException) -> str:
    """Its cause as one sentence, with the line of the user's code that it came from, if any."""
    text = str(getattr(error, "message", error))
    text = re.sub(r'(?m)^\s*File ".*  \*+\n.*$', "", text)  # AutoGraph quotes each line of the stack.
    text = NOISE.sub("", "\n".join(line for line in text.splitlines() if not STACK_LINE.match(line)))
    text = " ".join(text.split()).rstrip(". ")
    text = text[:LONGEST] + "…" * (len(text) > LONGEST)
    if not text or isinstance(error, LookupError):
        text = f"{type(error).__name__} {text}".rstrip()
    own = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(NOT_THE_USERS)]
    own = [frame for frame in own if "__autograph_generated" not in frame.filename]
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})." if own else f"{text}."


def is_out_of_memory(error: Exception) -> bool:
    """XLA's search for a convolution algorithm reports it inside an error of another kind."""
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
    """For the errors of a graph that runs. Those of Python, such as an observer's, pass as they are."""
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
