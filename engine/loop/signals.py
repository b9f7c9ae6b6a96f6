"""Turns SIGTERM, SIGINT and SIGUSR1 into a request to save and stop."""

import logging
import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType

log = logging.getLogger(__name__)

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name))

CallSite = list[tuple[CodeType, int]]

_stops: list[tuple[int, CallSite]] = []  # The signals that runs have heard, and where each run was called.


class StopRequest:
    """Whether a signal has asked training to stop. The loop looks at it between steps."""

    signal = 0  # The first one to arrive, or SIGTERM if that has.

    def note(self, number: int) -> None:
        self.signal = number if number == signal.SIGTERM else self.signal or number


@contextmanager
def one_run() -> Iterator[StopRequest]:
    """Wraps a call that trains, and ends the program there if an earlier one was asked to stop.

    A run that hears a signal returns, so that its caller can tidy up. After SIGTERM no other run begins. SIGINT and
    SIGUSR1 end only a loop, which calls again from the same place: a later line or a notebook's next cell may train.
    Give the request to `Loop.run`.
    """
    here = [(frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe())]
    for number, there in reversed(_stops):
        # By identity: a cell that is run again has equal code.
        is_loop = [(id(code), line) for code, line in here] == [(id(code), line) for code, line in there]
        if number == signal.SIGTERM or is_loop:
            _stops[:] = [stop for stop in _stops if stop[0] == signal.SIGTERM]
            log.warning("Not training again, because %s asked this program to stop.", signal.Signals(number).name)
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
    request = StopRequest()
    try:
        yield request
    finally:
        if request.signal:
            _stops.append((request.signal, here))


@contextmanager
def stop_on_signals(request: StopRequest) -> Iterator[None]:
    """Notes signals in `request`. Only the main thread can catch them; elsewhere it stays unset.

    A second SIGINT exits at once. In a notebook or at a prompt, whose state would be lost, it raises KeyboardInterrupt.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    is_interactive = hasattr(sys, "ps1") or bool(sys.flags.interactive) or "ipykernel" in sys.modules

    def note(number: int, _: object) -> None:
        if is_interactive and number == request.signal == signal.SIGINT:
            raise KeyboardInterrupt
        request.note(number)

    # Python runs handlers between bytecodes, never during a step. A thread hears of signals straight away.
    listener, notifier = socket.socketpair()
    notifier.setblocking(False)
    watcher = threading.Thread(target=_exit_on_second_interrupt, args=(listener, is_interactive), daemon=True)
    watcher.start()
    old_descriptor = signal.set_wakeup_fd(notifier.fileno())
    old_handlers = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(old_descriptor)
        notifier.close()
        watcher.join()
        listener.close()


def _exit_on_second_interrupt(listener: socket.socket, is_interactive: bool) -> None:
    interrupts = 0
    while received := listener.recv(1):
        interrupts += received[0] == signal.SIGINT
        if interrupts > 1 and not is_interactive:
            os._exit(128 + signal.SIGINT)
