"""Keeps XLA's compiled programs between runs, in such a way that the cache can never fail a run.

TensorFlow's own cache raises an error for any entry that it cannot read, load or write. So it gets a folder in memory.
We fill that with the files whose checksums hold, and copy new programs from it to the disk if the disk takes them.
"""

import atexit
import os
import platform
import re
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from .. import nvidia
from ..data.io.user_cache import cache_folder
from ..data.io.writing import atomic_write
from .function_names import number_functions_by_name

FOLDER_FLAG = "--tf_xla_persistent_cache_directory"
IN_MEMORY = "ram://tapewright-xla"
MOST_BYTES = 128 * 2**20  # Every start reads them all. The programs of a run of ResNet-50 take a few MiB.
SAVE_SECONDS = 2.0
CHECKSUM_BYTES = 4


def compile_cache() -> Path:
    """Returns the folder for programs compiled on this hardware and software, which TensorFlow's own key leaves out."""
    cpu = Path("/proc/cpuinfo")
    features = re.findall(r"(?m)^(?:flags|Features).*", cpu.read_text())[:1] if cpu.exists() else [platform.node()]
    libraries = [nvidia.driver_version(), nvidia.cuda_version(), nvidia.cudnn_version()]
    flags = [os.environ.get(name, "") for name in ("XLA_FLAGS", "TF_XLA_FLAGS")]
    facts = ascii([features, sorted(nvidia.kinds_of_card()), libraries, flags])
    return cache_folder() / "xla" / f"{version('tensorflow')}-{zlib.crc32(facts.encode()):08x}"


def why_not_cached() -> str | None:
    """Returns why a process with this environment does without our cache, or None if it uses it."""
    if "tf_xla_persistent_cache" in os.environ.get("TF_XLA_FLAGS", ""):
        return "TF_XLA_FLAGS sets up TensorFlow's own cache"
    # TensorFlow has one folder for all devices, so each card would be given the other's programs.
    if len(nvidia.kinds_of_card()) > 1:
        return "The cards differ, so each run compiles anew. CUDA_VISIBLE_DEVICES can leave cards of one kind"
    return None


class ProgramCache:
    """Copies programs between a folder on the disk and TensorFlow's folder in memory."""

    def __init__(self, folder: Path, in_memory: str = IN_MEMORY) -> None:
        self._folder, self._in_memory = folder, in_memory
        self._seen: set[str] = set()
        self._saving = threading.Lock()

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Gives the cache to a TensorFlow that starts inside this block, until the process ends."""
        own = os.environ.get("TF_XLA_FLAGS")
        os.environ["TF_XLA_FLAGS"] = f"{own or ''} {FOLDER_FLAG}={self._in_memory}".strip()
        try:
            yield
        finally:  # A child process may have other cards, and must decide for itself.
            del os.environ["TF_XLA_FLAGS"]
            if own is not None:
                os.environ["TF_XLA_FLAGS"] = own
        number_functions_by_name()
        self.load()
        self._save_in_background()

    def load(self) -> None:
        """Hands TensorFlow the newest sound programs, up to `MOST_BYTES`, and deletes the others."""
        import tensorflow as tf

        room = MOST_BYTES
        for file, size in self._newest_first():
            with suppress(OSError):
                content = file.read_bytes() if size <= room else b""
                program = content[CHECKSUM_BYTES:]
                if content[:CHECKSUM_BYTES] != self._checksum(file.name, program):
                    file.unlink()
                    continue
                with tf.io.gfile.GFile(f"{self._in_memory}/{file.name}", "wb") as copy:
                    copy.write(program)
                self._seen.add(file.name)
                room -= size

    def save(self) -> None:
        """Writes the programs that were compiled since the last call. One that the disk refuses is left out."""
        import tensorflow as tf

        with self._saving:
            for name in {Path(path).name for path in tf.io.gfile.glob(f"{self._in_memory}/*.pb")} - self._seen:
                self._seen.add(name)
                with tf.io.gfile.GFile(f"{self._in_memory}/{name}", "rb") as compiled:
                    program = compiled.read()
                with suppress(OSError), atomic_write(self._folder / name) as file:
                    file.write(self._checksum(name, program) + program)

    def _save_in_background(self) -> None:
        """Saves every few seconds: a run that is killed has no orderly exit, and will soon start again."""
        ending = threading.Event()

        def keep_saving() -> None:
            while not ending.wait(SAVE_SECONDS):
                self.save()
            self.save()

        thread = threading.Thread(target=keep_saving, name="compile cache", daemon=True)
        thread.start()
        atexit.register(thread.join)
        atexit.register(ending.set)  # The last to be registered runs first.

    def _newest_first(self) -> list[tuple[Path, int]]:
        """Returns each file and its size. Another process may be deleting them."""
        found = []
        with suppress(OSError):
            for file in self._folder.glob("*.pb"):
                with suppress(OSError):
                    if file.is_file():
                        found.append((file, file.stat()))
        return [(file, status.st_size) for file, status in sorted(found, key=lambda pair: -pair[1].st_mtime_ns)]

    def _checksum(self, name: str, program: bytes) -> bytes:
        """Returns a CRC that covers the names too, so that a sound program in another's place counts as damaged."""
        start = zlib.crc32(os.fsencode(f"{self._folder.name}/{name}"))
        return zlib.crc32(program, start).to_bytes(CHECKSUM_BYTES, "big")
