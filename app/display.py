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

REFRESH_SECONDS = 0.25
CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
BAR_WIDTH, GAP = 20, "  "
ERASE_LINE, ERASE_BELOW, UP = "\x1b[K", "\x1b[J", "\x1b[A"


def printable(text: str) -> str:
    """Spells out control characters, so that a file or class name cannot steer the terminal."""
    return CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


class Column(NamedTuple):
    """Give it the same width whatever its value, so that nothing moves."""

    text: str
    rank: int = 0  # On a narrow terminal, the highest is left out first.


def fit(columns: Sequence[Column], width: int) -> str:
    """One line of at most `width` characters, made of whole columns."""
    kept = list(columns)
    while len(kept) > 1 and len(GAP.join(column.text for column in kept)) > width:
        kept.remove(max(reversed(kept), key=lambda column: column.rank))
    return GAP.join(column.text for column in kept)[:width].rstrip()


def clock(seconds: float) -> str:
    """0:07, 12:34, 5:06:07 or 12d 03h."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24:02}h"
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


class Activity:
    """Something that takes time. It shows a clock, or a bar once `tick` has given it a total."""

    def __init__(self, title: str) -> None:
        self.title, self.note, self.done, self.total = title, "", 0, 0
        self._started = time.monotonic()
        self._first_tick: tuple[int, float] | None = None
        self._seconds_left: float | None = None

    def tick(self, done: int, total: int, note: str = "") -> None:
        now = time.monotonic()
        self.done, self.total, self.note = done, total, note
        # Neither the work before a resume nor the time to get going is part of the speed.
        first, since = self._first_tick = self._first_tick or (done, now)
        if done > first:
            self._seconds_left = max(0, total - done) * (now - since) / (done - first)

    def lines(self, width: int) -> list[str]:
        """What to draw now. It is called from another thread."""
        if not self.total:
            return [fit([Column(self.title), Column(self.elapsed(), 1)], width)]
        columns = [Column(self.title), Column(self.bar(), 4), Column(self.count(), 1), Column(self.left(), 2)]
        return [fit([*columns, Column(self.note, 3)], width)]

    def bar(self) -> str:
        filled = BAR_WIDTH * min(self.done, self.total) // max(1, self.total)
        return "━" * filled + "·" * (BAR_WIDTH - filled)

    def count(self) -> str:
        total = f"{self.total:,}"
        return f"{self.done:>{len(total)},}/{total}"

    def elapsed(self) -> str:
        return clock(time.monotonic() - self._started)

    def left(self) -> str:
        return f"{'-:--' if self._seconds_left is None else clock(self._seconds_left):>8} left"


class _Screen:
    """Draws the innermost activity. The cursor rests where the drawing begins, so that one code erases it."""

    def __init__(self, terminal: TextIO) -> None:
        self.activities: list[Activity] = []
        self._terminal, self._lock, self._closed = terminal, threading.RLock(), threading.Event()
        self._drawn = ""
        self._mid_line = False  # Another's unfinished line, such as a download's own bar, has the cursor.
        threading.Thread(target=self._keep_fresh, daemon=True).start()

    def draw(self) -> None:
        with self._lock:
            if self.activities and not self._mid_line:
                lines = [self._plain(line) for line in self.activities[-1].lines(self.width() - 1)]
                drawing = f"\r{f'{ERASE_LINE}{os.linesep}'.join(lines)}{ERASE_BELOW}\r{UP * (len(lines) - 1)}"
                if drawing != self._drawn:
                    self._send(drawing)
                    self._drawn = drawing

    def write_above(self, stream: TextIO, text: str) -> int:
        with self._lock:
            self._erase()
            count = stream.write(text)
            stream.flush()
            self._mid_line = not text.endswith("\n") if text else self._mid_line
            self.draw()
            return count

    def remove(self, activity: Activity) -> None:
        with self._lock:
            self.activities.remove(activity)
            if not self.activities:
                self._closed.set()
                self._erase()

    def _keep_fresh(self) -> None:
        while not self._closed.wait(REFRESH_SECONDS):
            self.draw()

    def _erase(self) -> None:
        if self._drawn:
            self._send(f"\r{ERASE_BELOW}")
            self._drawn = ""

    def _send(self, text: str) -> None:
        with suppress(OSError):  # A terminal that has gone away must not end a run.
            self._terminal.write(text)
            self._terminal.flush()

    def width(self) -> int:
        try:
            return os.get_terminal_size(self._terminal.fileno()).columns or 80
        except OSError:
            return 80

    def _plain(self, line: str) -> str:
        line = printable(line).replace("\n", " ")
        has_unicode = (self._terminal.encoding or "utf").lower().startswith("utf")
        return line if has_unicode else line.replace("━", "#").replace("·", ".")


class _Above:
    """Stands in for standard error or output, so that what anyone prints lands above the drawing."""

    def __init__(self, stream: TextIO, screen: _Screen) -> None:
        self._stream, self._screen = stream, screen

    def write(self, text: str) -> int:
        return self._screen.write_above(self._stream, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


_screen: _Screen | None = None


@contextmanager
def drawn(activity: Activity) -> Iterator[None]:
    """Draws the activity on standard error during the block, in place of any outer one."""
    with ExitStack() as stack:
        screen = _screen or stack.enter_context(_open_screen())
        screen.activities.append(activity)
        stack.callback(screen.remove, activity)
        screen.draw()
        yield


def redraw() -> None:
    """Shows a change now, rather than at the next refresh."""
    if _screen:
        _screen.draw()


def show_fitted(columns: Sequence[Column]) -> None:
    """Prints a line that stays, with as many of the columns as the terminal has room for. Elsewhere it does nothing."""
    if _screen:
        with suppress(OSError):
            print(printable(fit(columns, _screen.width())), file=sys.stderr)


@contextmanager
def _open_screen() -> Iterator[_Screen]:
    global _screen
    with ExitStack() as stack:
        terminal: Any = sys.stderr
        with suppress(io.UnsupportedOperation):
            # A descriptor of its own, because standard error is held back while TensorFlow loads.
            own = stack.enter_context(open(os.dup(terminal.fileno()), "wb", buffering=0))
            terminal = io.TextIOWrapper(own, terminal.encoding, "replace", write_through=True)
        _screen = _Screen(terminal)
        try:
            stack.enter_context(redirect_stderr(_Above(sys.stderr, _screen)))
            if sys.stdout and sys.stdout.isatty():
                stack.enter_context(redirect_stdout(_Above(sys.stdout, _screen)))
            yield _screen
        finally:
            _screen = None
