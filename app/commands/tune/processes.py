"""The processes of a study. Each does one job of `child.py`, and tells of it in JSON lines."""

import json
import logging
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ...errors import DivergedError, TapewrightError, UsageError
from ...runtime.child import child_command

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
QUOTED_CHARACTERS = 400
Event = dict[str, Any]
"""A line from a child. The last has `exit_status`, negative for a signal, and either `result` or `error`."""


class Child:
    """A process with one job. Its events go to `events`, each together with this object."""

    def __init__(self, request: Mapping[str, Any], environ: Mapping[str, str], events: queue.SimpleQueue) -> None:
        self._errors, self._events, pipe = tempfile.TemporaryFile(), events, subprocess.PIPE  # noqa: SIM115
        command, environ = child_command(f"{__package__}.child"), {**os.environ, **environ}
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._errors, env=environ)
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()
        self.tell({**request, "path": sys.path})  # A script's own modules may hold the model.

    def tell(self, message: Any) -> None:
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):  # Its last event will say why.
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()

    def close(self) -> None:
        """Waits for the process to end. It gets no more answers."""
        assert self.process.stdin is not None
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        self.reader.join()

    def _read(self) -> None:
        assert self.process.stdout is not None
        ending = None
        with self.process.stdout as lines, self._errors:
            for event in (json.loads(line) for line in lines if line.endswith(b"\n")):  # A kill may cut one short.
                if "exit_status" in event:
                    ending = event
                else:
                    self._events.put((self, event))
            status = self.process.wait()  # Only now is its card free.
            self._events.put((self, ending or {"exit_status": status or 1, "error": self._why(status)}))

    def _why(self, status: int) -> str:
        if status == -signal.SIGKILL:
            return "The process was killed, most likely for lack of memory."
        self._errors.seek(0)
        last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2][-QUOTED_CHARACTERS:]
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"The process crashed ({how}): {last_words or 'it said nothing'}"


class Children:
    """The processes that are running. `signal` is the number of the one that asked the study to stop, or 0."""

    def __init__(self) -> None:
        self.running: list[Child] = []
        self.signal = 0
        self._events: queue.SimpleQueue[tuple[Child, Event]] = queue.SimpleQueue()
        self._warned: set[str] = set()

    def start(self, request: Mapping[str, Any], environ: Mapping[str, str]) -> Child:
        self.running.append(child := Child(request, environ, self._events))
        if self.signal:
            child.process.terminate()
        return child

    def listen(self) -> tuple[Child, Event]:
        """Waits for the next event. A warning is logged instead, once for all children."""
        while True:
            with suppress(queue.Empty):  # Another thread may get a signal, whose handler runs only when this one wakes.
                child, event = self._events.get(timeout=0.5)
                if "exit_status" in event:
                    self.running.remove(child)
                    child.close()
                if "warning" not in event:
                    return child, event
                if event["warning"] not in self._warned:
                    self._warned.add(event["warning"])
                    log.warning("%s", event["warning"])

    def ask(self, request: Mapping[str, Any], environ: Mapping[str, str]) -> Any:
        """Runs one job alone. Returns its result, or None if a signal came first, and raises its error."""
        self.start(request, environ)
        _, ending = self.listen()
        if "error" in ending and not self.signal:
            raise error_of(ending["error"], ending["exit_status"])
        return ending.get("result")

    def stop(self, number: int, _: object = None) -> None:
        """Asks every child to save and end. A second SIGINT ends them at once."""
        for child in self.running:
            child.process.send_signal(signal.SIGKILL if number == self.signal == signal.SIGINT else signal.SIGTERM)
        self.signal = self.signal or number


@contextmanager
def supervised() -> Iterator[Children]:
    """Yields a set of children that hears of signals. None of them outlives the block."""
    children, catches = Children(), threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, children.stop) for number in STOP_SIGNALS if catches}
    try:
        yield children
    finally:
        for child in children.running:
            child.process.terminate()
        for child in children.running:
            child.close()
        for number, handler in before.items():
            signal.signal(number, handler)


def error_of(message: str, exit_status: int) -> TapewrightError:
    """Returns the error that a child raised."""
    kinds = {kind.exit_status: kind for kind in (UsageError, DivergedError)}
    return kinds.get(exit_status, TapewrightError)(message)
