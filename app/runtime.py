"""Starts TensorFlow: quietly, and with the settings that can only be made before it loads."""

import os
import platform
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from . import nvidia
from .console import shown
from .data.io.user_cache import cache_folder
from .display import Activity


def start_tensorflow(optimizer: str = "", *, keep_compiled: bool = True) -> None:
    """What the user has set in the environment wins. TF_CPP_MIN_LOG_LEVEL=0 brings all the noise back."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if optimizer.startswith("addons."):
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
    if keep_compiled:
        _keep_compiled_programs()
    with shown(Activity("Loading TensorFlow")), hushed():
        import tensorflow as tf

        from .engine.hardware import reserve_logical_cpus

        reserve_logical_cpus()
    if _wants_quiet():
        tf.get_logger().setLevel("ERROR")


def compile_cache() -> Path:
    """TensorFlow names a program without regard to what compiled it, and a home folder may serve many machines."""
    cpu = Path("/proc/cpuinfo")
    facts = re.findall(r"(?m)^(?:flags|Features).*", cpu.read_text())[:1] if cpu.exists() else [platform.node()]
    for file in sorted(Path("/proc/driver/nvidia").glob("gpus/*/information")):
        facts += re.findall(r"(?m)^Model:.*", file.read_text(errors="replace"))
    facts += [os.environ.get("CUDA_VISIBLE_DEVICES", "")] if len(set(facts)) > 2 else []  # Unlike GPUs.
    facts += [os.environ.get("XLA_FLAGS", ""), nvidia.driver_version(), nvidia.cudnn_version()]
    return cache_folder() / "xla" / f"{version('tensorflow')}-{zlib.crc32(ascii(facts).encode()):08x}"


def _keep_compiled_programs() -> None:
    flags = os.environ.get("TF_XLA_FLAGS", "")
    folder = compile_cache()
    # The variable is split at spaces, and a folder that cannot be written would fail every compilation.
    if "tf_xla_persistent_cache" in flags or any(character.isspace() for character in str(folder)):
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    if os.access(folder, os.W_OK):
        os.environ["TF_XLA_FLAGS"] = f"{flags} --tf_xla_persistent_cache_directory={folder}".strip()


def _wants_quiet() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"


@contextmanager
def hushed() -> Iterator[None]:
    """Holds back what native code writes to standard error, and shows it only if the block fails."""
    if not _wants_quiet():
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
