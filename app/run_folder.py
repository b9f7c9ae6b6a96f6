"""A run's folder: its config, its history and its lock. docs/run-format.md describes the files."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .config import Config
from .config_file import FORMAT, check_format, read_json_object
from .errors import UsageError
from .results import plain

LOCK, PARTIAL = ".lock", ".partial"
LEFT_BY_SYSTEMS = (".DS_Store", "Thumbs.db", "lost+found")


@dataclass(frozen=True)
class StoredRun:
    """The content of config.json."""

    asked: dict[str, Any]  # What the user gave, over all invocations.
    settings: dict[str, Any]  # That, over the recipe and the defaults.
    resolved: dict[str, Any]  # That, with every `auto` and None worked out.
    classes: tuple[str, ...]
    class_names: tuple[str, ...]
    data: dict[str, dict[str, Any]]
    environment: dict[str, Any]
    versions: dict[str, str]
    train_steps: int

    def config(self) -> Config:
        """As the run last trained."""
        return Config().with_values(**Config.defaults() | self.resolved)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file, self.metrics_file = path / "config.json", path / "metrics.jsonl"
        self.history_file, self.findings_file = path / "history.jsonl", path / "findings.json"
        self.log_file, self.report_file = path / "train.log", path / "report.html"
        self.checkpoints, self.tensorboard = path / "checkpoints", path / "tensorboard"

    def stored(self) -> StoredRun | None:
        """None if the folder holds no run."""
        if not self.config_file.is_file():
            return None
        document, origin = read_json_object(self.config_file), str(self.config_file)
        check_format(document, origin)
        try:
            layers = {name: Config.parse(document[name], origin) for name in ("asked", "settings", "resolved")}
            lacking = Config.defaults() | Config.first_release()
            return StoredRun(
                layers["asked"],
                lacking | layers["settings"],
                lacking | layers["resolved"],
                tuple(document["classes"]),
                tuple(document["class_names"]),
                dict(document["data"]),
                dict(document["environment"]),
                dict(document["versions"]),
                int(document["train_steps"]),
            )
        except UsageError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise UsageError(f"{origin} is damaged: {error!r}. Restore it from a backup.") from None

    def require(self) -> StoredRun:
        if stored := self.stored():
            return stored
        raise UsageError(f"{self.path} holds no run: it has no config.json. Give the folder that `train` wrote.")

    def refuse_other_content(self, cache: str) -> None:
        """For a folder that holds no run. The run's `cache` may be in it."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"--model_dir={self.path} is a file. Give a new or empty folder.")
        ours = [LOCK, self.config_file.name + PARTIAL, *LEFT_BY_SYSTEMS]
        ours += [Path(cache).name] if Path(cache).parent == self.path else []
        if others := sorted(entry.name for entry in self.path.glob("*") if entry.name not in ours):
            raise UsageError(
                f"{self.path} holds no run, but it is not empty ({', '.join(others[:3])}). "
                "Nothing was changed. Give --model_dir a new or empty folder."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process ends, however that happens."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.path / LOCK).acquire(timeout=0)
        except Timeout:
            raise UsageError(f"Another process is training in {self.path}. Stop it, or use another folder.") from None
        except OSError as error:
            raise UsageError(f"--model_dir={self.path} cannot be written: {error.strerror}.") from None
        with held:
            yield

    def store(self, run: StoredRun) -> None:
        write_whole(self.config_file, json.dumps({"format": FORMAT, **asdict(run)}, indent=2) + "\n")

    def history(self) -> list[dict[str, Any]]:
        return list(read_lines(self.history_file))

    def record(self, event: str, **facts: Any) -> None:
        line = json.dumps(plain({"event": event, "time": round(time.time()), **facts}))
        with self.history_file.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            torn = file.read() not in (b"", b"\n")
            file.write(b"\n" * torn + line.encode() + b"\n")

    def has_saved(self) -> bool:
        """Whether a checkpoint was ever finished here, even if it has since been lost."""
        return any(self.checkpoints.glob("*/*.index")) or any(e.get("event") == "saved" for e in self.history())


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The objects of a JSON-lines file, without any that a kill cut short."""
    if path.is_file():
        with path.open("rb") as file:
            for line in file:
                try:
                    entry = json.loads(line)
                except ValueError:
                    continue
                if isinstance(entry, dict):
                    yield entry


def write_whole(path: Path, text: str) -> None:
    """The file has its old content or its new one, even after a power cut."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error
