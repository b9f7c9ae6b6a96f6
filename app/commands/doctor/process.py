"""Runs probes in another process, so that a hang or a crash is a finding and not the end of the examination."""

import json
import os
import select
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import IO, Any

from ...errors import UsageError
from ...runtime.child import child_command

QUOTED_CHARACTERS = 400


class ProbeFailed(Exception):
    """A probe raised, hung or crashed. The message says how."""


class Prober:
    """Runs the probes of a set of devices in one process. After a failure or `close`, the next probe gets a new one."""

    def __init__(self, devices: str, seconds: float, cache: str) -> None:
        self._devices, self._seconds, self._environ = devices, seconds, os.environ | {"TAPEWRIGHT_CACHE": cache}
        self._running: tuple[subprocess.Popen[str], IO[bytes]] | None = None

    def __call__(self, probe: str, **arguments: Any) -> Any:
        """Returns the result of the probe of that name."""
        try:
            reply = self._ask(json.dumps([probe, {"devices": self._devices, **arguments}]))
            if "refused" in reply:
                raise UsageError(reply["refused"])
            if "error" in reply:
                raise ProbeFailed(_quoted(reply["error"]))
            return reply["result"]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._running:
            (process, errors), self._running = self._running, None
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # A process that is stuck in the driver cannot even be killed.
                process.communicate(timeout=10)
            errors.close()

    def _ask(self, request: str) -> dict[str, Any]:
        if not self._running:
            command, pipe = child_command(f"{__package__}.serve"), subprocess.PIPE
            errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True, env=self._environ)
            self._running = process, errors
        process, errors = self._running
        assert process.stdout is not None
        print(request, file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], self._seconds or None)[0]:
            raise ProbeFailed(f"No answer within {self._seconds:g} s; if it is only slow, raise --check_timeout")
        if reply := process.stdout.readline():
            return json.loads(reply)
        status = process.wait()
        errors.seek(0)
        last_words = errors.read().decode(errors="replace")[-QUOTED_CHARACTERS:]
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise ProbeFailed(f"The process crashed ({how}): {_quoted(last_words) or 'it said nothing'}")


def _quoted(text: str) -> str:
    return " ".join(text.split())[:QUOTED_CHARACTERS].rstrip(".")
