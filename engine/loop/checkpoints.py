"""One folder of checkpoints under a CheckpointManager, safe against kills, full disks and damage."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from boltons.fileutils import atomic_save
from tensorflow.python.util import deprecation

from ..devices.buffers import View, to_host
from ..errors import SaveError, SetupError

VALUE_KEY = re.compile(r"(\w+)(?:/(\d+))?/\.ATTRIBUTES/VARIABLE_VALUE")
CHECKPOINT_FILE = re.compile(r"ckpt-(\d+)(?:\.index|\.data-\d+-of-\d+)")


class DamagedCheckpointError(ValueError):
    """A checkpoint that cannot be read whole."""


@dataclass(frozen=True)
class Saved:
    """A checkpoint, read whole and verified before any variable is touched."""

    step: int
    groups: dict[str, list[np.ndarray]]
    note: dict[str, Any]

    @property
    def evaluated_weights(self) -> list[np.ndarray]:
        return self.groups.get("ema") or self.groups["model"]


class CheckpointFolder:
    """Reads and writes a folder's checkpoints. It goes by the files: TensorFlow's list may be empty or wrong."""

    def __init__(self, path: Path, keep: int = 1) -> None:
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", str(path)):
            raise SetupError("Checkpoints need a local folder, not a URL. Use a disk, or mount the bucket.")
        self.path, self._keep = path, keep
        self._damaged: set[int] = set()
        self._manager: tf.train.CheckpointManager | None = None
        self._alias: Path | None = None

    def steps(self) -> list[int]:
        """Returns the finished checkpoints, oldest first. The index is written last, so they are those with one."""
        return self._indexed("ckpt")

    def _indexed(self, kind: str) -> list[int]:
        indexes = (re.fullmatch(rf"{kind}-(\d+)\.index", file.name) for file in self.path.glob("*.index"))
        return sorted(int(match[1]) for match in indexes if match)

    def digests(self) -> set[bytes]:
        """Returns a digest for each checkpoint. An index has all values' checksums, so a step saved again differs."""
        found = set()
        for file in self.path.glob("ckpt-*.index"):
            with suppress(OSError):  # Its writer may have just deleted it.
                found.add(hashlib.sha256(file.read_bytes()).digest())
        return found

    def listed_steps(self) -> list[int]:
        """Returns the checkpoints that were once complete here, by TensorFlow's list."""
        listing = self.path / "checkpoint"
        text = listing.read_text(errors="replace") if listing.is_file() else ""
        return sorted({int(step) for step in re.findall(r'ckpt-(\d+)"', text)})

    def read(self, step: int, kind: str = "ckpt") -> Saved:
        """Reads a checkpoint, or its spare copy if it is damaged. Raises `DamagedCheckpointError` if neither serves."""
        groups: dict[str, dict[int, Any]] = {}
        try:
            reader = tf.train.load_checkpoint(str(self._safe_path() / f"{kind}-{step}"))
            for key in reader.get_variable_to_shape_map():
                value = reader.get_tensor(key)  # Checks the checksum.
                if match := VALUE_KEY.fullmatch(key):
                    groups.setdefault(match[1], {})[int(match[2] or 0)] = value
            groups.pop("save_counter", None)  # TensorFlow's own.
            note = json.loads(groups.pop("note")[0])
            return Saved(step, {name: [items[i] for i in range(len(items))] for name, items in groups.items()}, note)
        except (tf.errors.OpError, LookupError, ValueError, RuntimeError) as error:
            self._damaged.add(step)
            if kind == "ckpt" and (self.path / f"spare-{step}.index").exists():
                return self.read(step, "spare")
            reason = str(getattr(error, "message", error)).partition("\n")[0]
            raise DamagedCheckpointError(f"{self.path / f'{kind}-{step}'} is damaged ({reason[:200]})") from error

    def newest_good(self, warn: Callable[[str], None]) -> Saved | None:
        for step in sorted({*self.steps(), *self.listed_steps(), *self._indexed("spare")}, reverse=True):
            try:
                return self.read(step)
            except DamagedCheckpointError as error:
                warn(f"{error}; passing over it.")
        return None

    def save(
        self,
        step: int,
        groups: dict[str, list[tf.Variable]],
        note: dict[str, Any],
        facts: Callable[[list[tf.Variable]], dict[str, Any]] = lambda weights: {},
    ) -> None:
        """Writes a checkpoint. It is on the disk, not only in its cache, before an old one is deleted.

        `facts` gives further keys for the note, from the host's copy of the evaluated weights.
        """
        try:
            if self._manager is None:
                self._manager = self._new_manager(groups)
            for name, group in groups.items():
                _copy_to_host(group, getattr(self._manager.checkpoint, name))
            evaluated = getattr(self._manager.checkpoint, "ema" if groups.get("ema") else "model", ())
            self._manager.checkpoint.note.assign(json.dumps(note | facts(list(evaluated))))
            self._keep_spare(step)
            options = tf.train.CheckpointOptions(experimental_write_callbacks=[lambda: self._sync(self._files(step))])
            self._manager.save(step, options=options)
            for spare in self.path.glob("spare-*"):
                spare.unlink()
        except (tf.errors.OpError, OSError) as error:
            self._clear_leftovers()
            reason = str(getattr(error, "message", error)).rpartition("; ")[2].partition("\n")[0].partition(" [Op")[0]
            raise SaveError(
                f"Could not write the checkpoint of step {step} to {self.path}: {reason}. The disk may be full. "
                "Earlier checkpoints are untouched."
            ) from error

    def set_aside_after(self, step: int) -> None:
        """Moves later checkpoints in with the damaged ones, unless none would be left."""
        later = {other for other in self.steps() if other > step}
        if self._manager and later and len(later) < len(self.steps()):
            self._damaged |= later
            self._tidy()
            self._manager = None

    def _keep_spare(self, step: int) -> None:
        """Copies a step that is about to be saved again, since its two files are overwritten one after the other."""
        for file in self._files(step):
            spare = str(file.with_name(file.name.replace("ckpt", "spare")))
            with file.open("rb") as original, atomic_save(spare, overwrite_part=True) as copy:
                shutil.copyfileobj(original, copy)
        self._sync([])

    def _new_manager(self, groups: dict[str, list[tf.Variable]]) -> tf.train.CheckpointManager:
        self._tidy()
        with tf.device("CPU:0"):
            saved = {name: list(map(_saveable, group)) for name, group in groups.items()}
            checkpoint = tf.train.Checkpoint(note=tf.Variable(""), **saved)
            return tf.train.CheckpointManager(checkpoint, str(self._safe_path()), max_to_keep=self._keep)

    def _tidy(self) -> None:
        """Moves damaged checkpoints aside and lists the others, so that a manager counts and deletes rightly."""
        self.path.mkdir(parents=True, exist_ok=True)
        for file in [file for step in self._damaged for file in self._files(step)]:
            (self.path / "damaged").mkdir(exist_ok=True)
            file.replace(self.path / "damaged" / file.name)
        self._damaged.clear()
        self._clear_leftovers()
        folder = self._safe_path()
        prefixes = [str(folder / f"ckpt-{step}") for step in self.steps()]
        if prefixes:
            with deprecation.silence():  # Its notice advises the manager that this list is for.
                tf.compat.v1.train.update_checkpoint_state(
                    str(folder), prefixes[-1], prefixes, None, [1.0 + i for i in range(len(prefixes))], 0.0
                )
        else:
            (self.path / "checkpoint").unlink(missing_ok=True)

    def _files(self, step: int) -> list[Path]:
        return sorted(self.path.glob(f"ckpt-{step}.*"))

    def _clear_leftovers(self) -> None:
        finished = self.steps()
        for entry in self.path.glob("c*"):
            match = CHECKPOINT_FILE.fullmatch(entry.name)
            if entry.is_dir() and re.match(r"ckpt-\d+_temp", entry.name):
                shutil.rmtree(entry, ignore_errors=True)
            elif re.search(r"\.(tmp|tempstate)", entry.name) or (match and int(match[1]) not in finished):
                entry.unlink(missing_ok=True)

    def _sync(self, files: list[Path]) -> None:
        for path in (*files, self.path):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def _safe_path(self) -> Path:
        """Returns a path that TensorFlow, which reads it as a glob in UTF-8, can use: for `run[1]`, a link."""
        if not re.search(r"[*?\[\]\\\udc80-\udcff]", str(self.path.absolute())):
            return self.path.absolute()
        if self._alias is None:
            holder = tempfile.mkdtemp(prefix="tapewright-")
            weakref.finalize(self, shutil.rmtree, holder, ignore_errors=True)
            self._alias = Path(holder) / "checkpoints"
            self._alias.symlink_to(self.path.absolute())
        return self._alias


def _saveable(variable: tf.Variable | View) -> tf.Variable:
    """Returns the variable, or a stand-in on the host if it is in a flat variable or on a GPU."""
    if isinstance(variable, View) or "GPU" in variable.device:
        return tf.Variable(tf.zeros(variable.shape, variable.dtype))
    return variable


def _copy_to_host(variables: list[tf.Variable], saved: list[tf.Variable]) -> None:
    pairs = [(variable, copy) for variable, copy in zip(variables, saved, strict=True) if variable is not copy]
    for (_, copy), value in zip(pairs, to_host([variable for variable, _ in pairs]), strict=True):
        with tf.device("CPU:0"):
            copy.assign(value)
