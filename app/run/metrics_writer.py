"""A run's curves on disk: metrics.jsonl and TensorBoard's event files, which a resume rewinds to its checkpoint."""

import json
import os
import time
from pathlib import Path
from typing import Any, BinaryIO

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from ..results import plain
from .folder import RunFolder

Mark = dict[str, int]
"""The length of each file, by its path within the run."""

EVENT_FILES = "*/events.out.tfevents.*.tapewright"


class MetricsWriter:
    """Appends rows to the curves' files, once it has cut each back to its length at a checkpoint (`mark`)."""

    def __init__(self, folder: RunFolder, mark: Mark, step: int) -> None:
        self._folder, self._first_step = folder, step + 1
        self._open: dict[str, BinaryIO] = {}
        for file in self._files():
            length = mark.get(self._name(file), 0)
            if not length:
                file.unlink()
            elif file.stat().st_size > length:
                os.truncate(file, length)
        self._open["metrics"] = folder.metrics_file.open("ab")

    def write(self, row: dict[str, Any]) -> None:
        self._open["metrics"].write(json.dumps(plain(row)).encode() + b"\n")
        scalars = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k not in ("step", "split")]
        self._add_event(row["split"], step=row["step"], summary=Summary(value=scalars))
        for file in self._open.values():
            file.flush()

    def mark(self) -> Mark:
        """Syncs the files to the disk, and returns their lengths."""
        for file in self._open.values():
            os.fsync(file.fileno())
        return {self._name(file): file.stat().st_size for file in self._files()}

    def close(self) -> None:
        for file in self._open.values():
            file.close()

    def _add_event(self, split: str, **content: Any) -> None:
        if split not in self._open:
            folder = self._folder.tensorboard / split
            folder.mkdir(parents=True, exist_ok=True)
            self._open[split] = (folder / f"events.out.tfevents.{time.time_ns()}.tapewright").open("ab")
            self._add_event(split, file_version="brain.Event:2")
            # A TensorBoard that is already running drops what it has read from this step on.
            self._add_event(split, step=self._first_step, session_log=SessionLog(status=SessionLog.START))
        RecordWriter(self._open[split]).write(Event(wall_time=time.time(), **content).SerializeToString())

    def _files(self) -> list[Path]:
        files = [self._folder.metrics_file, *sorted(self._folder.tensorboard.glob(EVENT_FILES))]
        return [file for file in files if file.exists()]

    def _name(self, file: Path) -> str:
        return file.relative_to(self._folder.path).as_posix()
