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


@contextmanager
def explained(what: str, remedy: str = "", unless: type[Exception] = SetupError) -> Iterator[None]:
    """Turns any error but the engine's own into a `SetupError` that begins with `what`. It stays as `__context__`."""
    try:
        yield
    except (SetupError, SaveError, DivergedError, CollectiveTimeoutError, unless):
        raise
    except Exception as error:
        raise SetupError(f"{what}: {brief(error)}", remedy) from None
