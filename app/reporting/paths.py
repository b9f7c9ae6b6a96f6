"""Paths as a report shows them. It is handed on, so it names neither the machine's folders, nor it, nor its user."""

import getpass
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

CUT = "…/"
# A folder's name may hold spaces, but does not end in one.
ABSOLUTE = re.compile(r"""(?:^/+|(?<=[\s'"(\[=,])/(?!/))(?:[^/\n]*[^/\s'"(\[=,]/)*[^/\s]+""")


def shown_path(path: str | Path, kept: int = 1) -> str:
    """Returns a path from the working folder if it lies there, and else its last `kept` parts after `CUT`."""
    path, here = Path(path), Path.cwd()
    if not path.is_absolute():
        return str(path)
    is_below = path.is_relative_to(here) and here not in Path(os.path.expanduser("~/")).parents and here != here.parent
    parts = path.relative_to(here).parts if is_below else path.parts[1:][-kept:]
    harmless = without_names(parts)
    return ("" if is_below and harmless == parts else CUT) + "/".join(harmless) or "."


def shown_text(text: str) -> str:
    """Returns the text with each absolute path in it as `shown_path` gives it."""
    return ABSOLUTE.sub(lambda match: shown_path(match[0]), text)


def without_names(parts: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the parts of a path that come after any that is the user's or the host's name."""
    names = {socket.gethostname(), socket.gethostname().partition(".")[0], os.path.basename(os.path.expanduser("~"))}
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.add(getpass.getuser())
    return parts[max((place for place, part in enumerate(parts, 1) if part in names), default=0) :]
