"""What the user sees while a command works: log lines, and a progress bar on a terminal or plain lines in a pipe."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger("tapewright")

PIPE_SECONDS = 10.0
DETAIL = 15  # A level for lines that a progress bar stands in for.
RESULT = 25  # A level for the line that says how a command ended, which --quiet still shows.
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")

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
    """Whether progress is drawn in place: on a terminal, unless the user asked for quiet."""
    return sys.stderr.isatty() and _least_shown <= logging.INFO


def printable(text: str) -> str:
    """Spells out control characters, so that a file or class name cannot steer the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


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
            try:
                with self.file.open("a", encoding="utf-8", errors="backslashreplace") as file:
                    file.writelines(lines)
            except OSError:
                pass  # A full disk is reported by the save that it stops.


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


@contextmanager
def progress(title: str, *, plain_lines: bool = True) -> Iterator[Callable[..., None]]:
    """Gives `tick(done, total, note="")`."""
    if not is_live():
        yield _plain_ticker(title) if plain_lines else lambda *_: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        bars.TimeRemainingColumn(),
    )
    console = Console(file=sys.stderr, soft_wrap=True)
    with bars.Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None, note="")

        def tick(done: int, total: int, note: str = "") -> None:
            if bar.tasks[0].total is None:  # Work done before a resume is not part of the speed.
                bar.reset(task, total=total, completed=done, note=note)
            bar.update(task, completed=done, note=note)

        yield tick


def _plain_ticker(title: str) -> Callable[..., None]:
    shown_at = time.monotonic()

    def tick(done: int, total: int, note: str = "") -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > PIPE_SECONDS:
            shown_at = time.monotonic()
            log.info("%s: %s of %s %s", title, f"{done:,}", f"{total:,}", note)

    return tick
