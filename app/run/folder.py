"""A run's folder: its config, its history and its lock. docs/run-format.md describes the files."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.io.writing import PARTIAL, copy_whole, is_hard_linked, write_whole
from ..errors import UsageError
from ..results import plain
from .stored import StoredRun, read_stored_run
from .study import read_study

LOCK = ".lock"
LINKS_SHOWN = 10
LEFT_BY_SYSTEMS = (".DS_Store", "Thumbs.db", "lost+found")
# Left by an attempt that ended before its config was whole, or by a cache that has the run's folder for its own.
LEFT_BY_AN_ATTEMPT = re.compile(
    rf"\.?(config|study)\.json(\.\w+)?\{PARTIAL}|\.?[0-9a-f]{{16}}(\.lock|-[0-9a-f]{{16}}\..+)"
)


class RunFolder:
    """The paths of a run's files, and the ways to read and lock them. The folder need not exist yet.

    The folder of a search stands for its best trial, whose folder is then the `path`.
    """

    def __init__(self, path: Path) -> None:
        self._study = study = read_study(path)
        self.path = path = path / study.name(study.best) if study and study.best else path
        self.config_file, self.metrics_file = path / "config.json", path / "metrics.jsonl"
        self.history_file, self.findings_file = path / "history.jsonl", path / "findings.json"
        self.examples_file = path / "examples.npz"
        self.log_file, self.report_file = path / "train.log", path / "report.html"
        self.checkpoints, self.tensorboard = path / "checkpoints", path / "tensorboard"

    def own_files(self) -> list[Path]:
        """Returns the run's own files: not its folders, nor the report, which can be made again."""
        records = [self.config_file, self.metrics_file, self.history_file, self.findings_file, self.log_file]
        return [*records, self.examples_file, self.path / LOCK]

    def stored(self) -> StoredRun | None:
        """Returns the stored run, or None if the folder holds none."""
        return read_stored_run(self.config_file) if self.config_file.is_file() else None

    def require(self) -> StoredRun:
        if stored := self.stored():
            return stored
        if self._study and not self._study.best:
            lacks = "a search with no finished trial" if self._study.search else "a run for each fold"
            raise UsageError(f"{self.path} holds {lacks}. Give the folder of one of the runs in it.")
        raise UsageError(f"{self.path} holds no run: it has no config.json. Give the folder that `train` wrote.")

    def refuse_other_content(self, cache: str) -> None:
        """Refuses a folder for a new run unless it is empty. The run's `cache` may be in it."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"--model_dir={self.path} is a file. Give a new or empty folder.")
        ours = [LOCK, *LEFT_BY_SYSTEMS]
        for folder in (Path(cache), *Path(cache).parents) if os.path.isabs(cache) else ():
            ours += [folder.name] if os.path.realpath(folder.parent) == os.path.realpath(self.path) else []
        names = sorted(entry.name for entry in self.path.glob("*"))
        if others := [name for name in names if name not in ours and not LEFT_BY_AN_ATTEMPT.fullmatch(name)]:
            raise UsageError(
                f"{self.path} holds no run, but it is not empty ({', '.join(others[:3])}). "
                "Nothing was changed. Give --model_dir a new or empty folder."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the run for a trainer to write in, and makes sure that none of its files and folders is a link."""
        from ..engine.loop.lock import locked  # It loads TensorFlow, which reading a run must not.

        self._refuse_symbolic_links()
        with locked(self.path, self):
            for file in filter(is_hard_linked, self._written_in_place()):
                copy_whole(file, file)  # As after `cp -al`: the other name keeps what it has.
            yield

    def _written_in_place(self) -> list[Path]:
        """Returns the files and folders that training changes in place. A checkpoint's files are replaced whole."""
        entries = [self.metrics_file, self.history_file, self.log_file, self.checkpoints, self.tensorboard]
        entries += [] if self.tensorboard.is_symlink() else self.tensorboard.rglob("*")
        within = [] if self.checkpoints.is_symlink() else self.checkpoints.rglob("*")
        return entries + [entry for entry in within if not entry.is_file()]

    def _refuse_symbolic_links(self) -> None:
        if links := [entry for entry in self._written_in_place() if entry.is_symlink()]:
            listed = "".join(f"\n  {link} → {os.readlink(link)}" for link in links[:LINKS_SHOWN])
            raise UsageError(
                f"Training would write through {len(links):,} link(s) inside the run:{listed}\nNothing was changed. "
                "Put a copy of what each leads to in its place, or delete it if it leads nowhere."
            )

    def store(self, run: StoredRun) -> None:
        write_whole(self.config_file, json.dumps({"format": run.format, **asdict(run)}, indent=2) + "\n")

    def history(self) -> list[dict[str, Any]]:
        return list(read_lines(self.history_file))

    def record(self, event: str, **facts: Any) -> None:
        """Appends an event to the history."""
        line = json.dumps(plain({"event": event, "time": round(time.time()), **facts}))
        with self.history_file.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            torn = file.read() not in (b"", b"\n")
            file.write((b"\n" if torn else b"") + line.encode() + b"\n")

    def has_saved(self) -> bool:
        """Returns whether a checkpoint was ever finished here, even if it has since been lost."""
        return any(self.checkpoints.glob("*/*.index")) or any(e.get("event") == "saved" for e in self.history())


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the objects of a JSON-lines file, without any that a kill cut short."""
    if path.is_file():
        with path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:
                    continue
                if isinstance(entry, dict):
                    yield entry
