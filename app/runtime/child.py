"""Starts a module of ours in a process that the kernel ends when this one ends, even by SIGKILL."""

import ctypes
import os
import runpy
import signal
import sys

from .imports import claim_process

PR_SET_PDEATHSIG = 1


def child_command(module: str, *arguments: str) -> list[str]:
    """Returns the command line. The thread that starts it must wait for it: the kernel watches that thread."""
    # Without -P, a file in the working folder could stand in for any module.
    return [sys.executable, "-P", "-m", __name__, str(os.getpid()), module, *arguments]


def _main() -> None:
    parent, module = int(sys.argv.pop(1)), sys.argv.pop(1)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() == parent:  # Or it has ended already.
        claim_process()
        runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _main()
