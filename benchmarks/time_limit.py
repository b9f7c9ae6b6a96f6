"""Runs a command under a time limit, and ends its whole process group afterwards. It needs POSIX and no packages."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

POLL_SECONDS, LAST_WORDS_SECONDS, DYING_SECONDS = 0.05, 1, 5


def run_limited(
    command: Sequence[str],
    seconds: float,
    output: IO[bytes],
    environment: Mapping[str, str] | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> int | None:
    """Returns the exit status, or None if time ran out. `meanwhile` is called many times a second until then.

    A command that is out of time gets SIGTERM, so that it can say where it was, and a second later SIGKILL.
    """
    deadline, process = time.monotonic() + seconds, None
    # The group's leader waits on a pipe from us, so it ends the group even if we are killed outright.
    with subprocess.Popen(["sh", "-c", "read _; kill -KILL 0"], stdin=subprocess.PIPE, process_group=0) as leader:
        try:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, env=environment, process_group=leader.pid, **streams)
            while process.poll() is None and time.monotonic() < deadline:
                meanwhile()
                time.sleep(POLL_SECONDS)
            if (status := process.poll()) is None:
                process.terminate()
                _wait(process, LAST_WORDS_SECONDS)
            return status
        finally:
            os.killpg(leader.pid, signal.SIGKILL)
            if process:
                _wait(process, DYING_SECONDS)  # Not for ever: a process that is stuck in a driver outlives SIGKILL.


def _wait(process: subprocess.Popen, seconds: float) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
