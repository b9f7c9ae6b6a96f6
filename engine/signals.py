"""Turns SIGTERM, SIGINT and SIGUSR1 into a request to save and stop."""

import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGUSR1") if hasattr(signal, name))


class StopRequest:
    """Whether a signal has asked training to stop. The loop looks at it between steps."""

    signal = 0  # The first one to arrive.


@contextmanager
def stop_on_signals() -> Iterator[StopRequest]:
    """A second SIGINT exits at once. Only the main thread can catch signals; elsewhere the request stays unset."""
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return

    def note(number: int, _: object) -> None:
        request.signal = request.signal or number

    # Python runs handlers between bytecodes, never during a step. A thread hears of signals straight away.
    listener, notifier = socket.socketpair()
    notifier.setblocking(False)
    watcher = threading.Thread(target=_exit_on_second_interrupt, args=(listener,), daemon=True)
    watcher.start()
    old_descriptor = signal.set_wakeup_fd(notifier.fileno())
    old_handlers = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    try:
        yield request
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(old_descriptor)
        notifier.close()
        watcher.join()
        listener.close()


def _exit_on_second_interrupt(listener: socket.socket) -> None:
    interrupts = 0
    while received := listener.recv(1):
        interrupts += received[0] == signal.SIGINT
        if interrupts > 1:
            os._exit(128 + signal.SIGINT)
