"""Starts TensorFlow: quietly, and with the settings that can only be made before it loads."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from ..console import shown
from .imports import quick_imports
from .programs import ProgramCache, compile_cache, why_not_cached

QUIET = "3"


def start_tensorflow(optimizer: str = "") -> ProgramCache | None:
    """Imports TensorFlow, unless that has been done. Returns the cache of compiled programs, if it gave it one.

    What the user has set in the environment wins. TF_CPP_MIN_LOG_LEVEL=0 brings all the noise back.
    """
    if "tensorflow" in sys.modules:
        return None
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", QUIET)
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if optimizer.startswith("addons."):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    programs = None if why_not_cached() else ProgramCache(compile_cache())
    with shown("Loading TensorFlow"), hushed(), quick_imports(), programs.attached() if programs else nullcontext():
        import tensorflow as tf

        from ..engine.devices.hardware import reserve_logical_cpus

        reserve_logical_cpus()
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == QUIET:
        tf.get_logger().setLevel("ERROR")
    return programs


@contextmanager
def hushed() -> Iterator[None]:
    """Holds back what native code writes to standard error, and shows it only if the block fails."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != QUIET:
        yield
        return
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)
