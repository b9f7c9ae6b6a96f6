"""What the user sees while a command works: log lines, and a progress bar on a terminal or plain lines in a pipe."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from .display import Activity, drawn, printable

log = logging.getLogger("tapewright")

PIPE_SECONDS = 10.0
SLOW_SECONDS = 30.0  # In a pipe, an activity is named once it has taken this long.
DETAIL = 15  # A level for lines that a progress bar stands in for.
RESULT = 25  # A level for the line that says how a command ended, which --quiet still shows.

_least_shown = DETAIL


@contextmanager
def showing(level: int) -> Iterator[None]:
    """Within the block, standard error gets only lines of this logging level and above. train.log loses none."""
    global _least_shown
    shown_before, level_before, _least_shown = _least_shown, log.level, level
    log.setLevel(level if level < DETAIL else level_before)
    try:
        yield
    finally:
        _least_shown = shown_before
        log.setLevel(level_before)


def is_live() -> bool:
    """Returns whether progress is drawn in place: on a terminal, unless the user asked for quiet."""
    return sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown") and _least_shown <= logging.INFO


class Transcript(logging.Handler):
    """Writes to standard error and, once there is a run's folder, to its log, beginning with the lines before."""

    def __init__(self) -> None:
        super().__init__()
        self.file: Path | None = None
        self._unwritten: list[str] = []

    def copy_to(self, file: Path) -> None:
        self.file = file
        self._write()

    def emit(self, record: logging.LogRecord) -> None:
        line = printable(("Warning: " if record.levelno == logging.WARNING else "") + record.getMessage())
        # An error is printed by whoever catches it.
        if _least_shown <= record.levelno < logging.ERROR and not (record.levelno == DETAIL and is_live()):
            with suppress(OSError):  # Ctrl-C also ends the `tee` that we write to, and the run must still be saved.
                print(line, file=sys.stderr, flush=True)
        self._unwritten.append(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")
        self._write()

    def _write(self) -> None:
        if self.file:
            lines, self._unwritten = self._unwritten, []
            # A full disk is reported by the save that it stops.
            with suppress(OSError), self.file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                file.writelines(lines)


@contextmanager
def transcript() -> Iterator[Transcript]:
    """Sends Tapewright's log to a `Transcript` within the block. A nested block shares the outer one's."""
    if open_ones := [handler for handler in log.handlers if isinstance(handler, Transcript)]:
        yield open_ones[0]
        return
    handler, propagated = Transcript(), log.propagate
    log.addHandler(handler)
    log.propagate = False
    log.setLevel(log.level or DETAIL)
    try:
        yield handler
    finally:
        log.removeHandler(handler)
        log.propagate = propagated


def shown(activity: Activity | str) -> AbstractContextManager[None]:
    """Draws an activity, or a title with a clock, during a block, if progress is drawn at all."""
    return drawn(Activity(activity) if isinstance(activity, str) else activity) if is_live() else nullcontext()


@contextmanager
def doing(title: str) -> Iterator[None]:
    """Names what the block does: at once on a terminal, and in a pipe if it turns out to be slow."""
    reminder = threading.Timer(SLOW_SECONDS, log.info, ["Still %s.", title[0].lower() + title[1:]])
    reminder.daemon = True
    if not is_live():
        reminder.start()
    try:
        with shown(title):
            yield
    finally:
        reminder.cancel()


@contextmanager
def progress(title: str) -> Iterator[Callable[..., None]]:
    """Shows a bar during the block, and yields `tick(done, total, note="")`. A pipe gets a line now and then."""
    activity, logged_at = Activity(title), time.monotonic()

    def log_tick(done: int, total: int, note: str = "") -> None:
        nonlocal logged_at
        if time.monotonic() - logged_at > PIPE_SECONDS:
            logged_at = time.monotonic()
            log.info("%s: %s of %s %s", title, f"{done:,}", f"{total:,}", note)

    with shown(activity):
        yield activity.tick if is_live() else log_tick
