"""The live display: the last lines of a terminal say what a command is doing, and its log scrolls above them."""

import io
import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, NamedTuple, TextIO

from rich.cells import cell_len, set_cell_size

REFRESH_SECONDS = 0.25
BAR_WIDTH, GAP = 20, "  "


def printable(text: str) -> str:
    """Spells out control characters, so that a file or class name cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


class Column(NamedTuple):
    """A part of a live line. Give it the same width whatever its value, so that nothing moves."""

    text: str
    rank: int = 0  # On a narrow terminal, the highest is left out first.


def fit(columns: Sequence[Column], width: int) -> str:
    """Returns one line of at most `width` cells, made of whole columns."""
    kept = list(columns)
    while cell_len(line := printable(GAP.join(column.text for column in kept))) > width and len(kept) > 1:
        kept.remove(max(reversed(kept), key=lambda column: column.rank))
    return set_cell_size(line.replace("\n", " "), width).rstrip()


def clock(seconds: float) -> str:
    """Formats a duration as 0:07, 12:34, 5:06:07 or 12d 03h."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24:02}h"
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


class Activity:
    """Something that takes time. It shows a clock, or a bar once `tick` has given it a total."""

    def __init__(self, title: str) -> None:
        self.title, self.note, self.done, self.total = title, "", 0, 0
        self.started, self._left = time.monotonic(), "-:--"
        self._first_tick: tuple[int, float] | None = None

    def tick(self, done: int, total: int, note: str = "") -> None:
        now = time.monotonic()
        self.done, self.total, self.note = done, total, note
        # Neither the work before a resume nor the time to get going is part of the speed.
        first, since = self._first_tick = self._first_tick or (done, now)
        if done > first:
            self._left = clock(max(0, total - done) * (now - since) / (done - first))

    def lines(self) -> list[list[Column]]:
        """Returns the columns of each line to draw now. It is called from another thread."""
        if not self.total:
            return [[Column(self.title), Column(clock(time.monotonic() - self.started), 1)]]
        bar, count, left = self.progress()
        return [[Column(self.title), Column(bar, 4), Column(count, 1), Column(left, 2), Column(self.note, 3)]]

    def progress(self) -> tuple[str, str, str]:
        """Returns the bar, the count and the time left."""
        bar, total = "━" * (BAR_WIDTH * min(self.done, self.total) // max(1, self.total)), f"{self.total:,}"
        return bar.ljust(BAR_WIDTH, "·"), f"{self.done:>{len(total)},}/{total}", f"{self._left:>8} left"


class _Screen:
    """Keeps the innermost activity on the terminal, in a rich `Live`."""

    def __init__(self, terminal: TextIO) -> None:
        from rich.console import Console  # Only a terminal pays for the import.
        from rich.live import Live

        self.activities: list[Activity] = []
        self.lock, self.closed = threading.RLock(), threading.Event()
        self.mid_line = False  # Another's unfinished line, such as a download's own bar, has the cursor.
        self._drawn = ""
        as_text: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
        self.console = Console(file=terminal, force_terminal=True, force_interactive=True, **as_text)
        # `_Above` redirects instead: rich's proxy ends every unfinished line, and ignores that a stream is held back.
        self._live = Live(console=self.console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
        with suppress(OSError):  # It holds no thread and no stream, so it needs no stopping.
            self._live.start()
            self.console.show_cursor()  # A process that is killed or suspended could not bring it back.
        threading.Thread(target=self._keep_fresh, daemon=True).start()

    def draw(self, *, erase: bool = False) -> None:
        """Brings the live lines up to date, or erases them."""
        with self.lock:
            with suppress(OSError, ValueError):  # rich would ask the standard streams, which may all be redirected.
                self.console.size = (os.get_terminal_size(self.console.file.fileno()).columns or 80, 25)
            lines = self.activities[-1].lines() if self.activities and not (erase or self.mid_line) else []
            width = self.console.width - len("^C")  # Ctrl-C's echo must not wrap.
            text = "\n".join(fit(line, width) for line in lines)
            if text != self._drawn:
                self._drawn = text
                text = text.replace("━", "#").replace("·", ".") if self.console.options.ascii_only else text
                try:
                    self._live.update(text, refresh=True)
                except OSError:  # A terminal that has gone away must not end a run.
                    self.console.quiet = True

    def _keep_fresh(self) -> None:
        while not self.closed.wait(REFRESH_SECONDS):
            self.draw()


class _Above:
    """Stands in for standard error or output, so that what anyone prints lands above the live lines."""

    def __init__(self, stream: TextIO, screen: _Screen) -> None:
        self._stream, self._screen = stream, screen

    def write(self, text: str) -> int:
        with self._screen.lock:
            self._screen.draw(erase=True)
            count = self._stream.write(text)
            self._stream.flush()
            if text:
                self._screen.mid_line = not text.endswith("\n")
            self._screen.draw()
            return count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


_screen: _Screen | None = None


@contextmanager
def drawn(activity: Activity) -> Iterator[None]:
    """Draws the activity on standard error during the block, in place of any outer one."""
    global _screen
    with ExitStack() as stack:
        if not _screen:
            terminal: Any = sys.stderr
            with suppress(io.UnsupportedOperation):
                # A descriptor of its own, because standard error is held back while TensorFlow loads.
                own = stack.enter_context(open(os.dup(terminal.fileno()), "wb", buffering=0))
                terminal = io.TextIOWrapper(own, terminal.encoding, "replace", write_through=True)
            _screen = _Screen(terminal)
            stack.enter_context(redirect_stderr(_Above(sys.stderr, _screen)))
            if sys.stdout and sys.stdout.isatty():
                stack.enter_context(redirect_stdout(_Above(sys.stdout, _screen)))
        screen = _screen
        screen.activities.append(activity)
        try:
            screen.draw()
            yield
        finally:
            with screen.lock:
                screen.activities.remove(activity)
                if not screen.activities:
                    screen.draw()
                    screen.closed.set()
                    _screen = None


def redraw() -> None:
    """Shows a change now, rather than at the next refresh."""
    if _screen:
        _screen.draw()


def show_fitted(columns: Sequence[Column]) -> None:
    """Prints a line that stays, with as many of the columns as the terminal has room for. Elsewhere it does nothing."""
    if _screen:
        with suppress(OSError):
            print(fit(columns, _screen.console.width), file=sys.stderr)
