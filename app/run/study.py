"""A study's study.json: the trials of `tune`, or the folds of `train --folds`. Each is a run in the study's folder."""

import json
import math
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.files import read_json_object
from ..config.search import Axis, axes_of, searches, settings_at
from ..data.io.writing import write_whole
from ..errors import DivergedError, UsageError

STUDY_FILE, FORMAT = "study.json", 1
STATUSES = ("finished", "pruned", "failed", "paused")


@dataclass
class Trial:
    """One run of a study. It counts as `paused` from when it is chosen until it ends, so a kill needs no record."""

    number: int
    points: dict[str, float]  # Its place on each axis of the search.
    status: str = "paused"
    value: float | None = None  # Its best validation score.
    scores: list[list[float]] = field(default_factory=list)  # For each evaluation: the share of its steps, its score.
    message: str = ""  # Why it failed.
    exit_status: int = 0
    loss: float | None = None  # On the validation data, at its end.

    @property
    def may_succeed_later(self) -> bool:
        """Whether it failed for a reason that can pass, such as a bad file or a full disk. Divergence would recur."""
        return self.status == "failed" and self.exit_status != DivergedError.exit_status


@dataclass
class Study:
    """What study.json holds. Without a `search`, the trials are the folds."""

    shared: dict[str, Any]  # The settings that the user gave for all trials.
    search: dict[str, Any]
    wanted: int  # The number of trials.
    prune: bool = False
    test_data: str | None = None
    metric: str = ""
    direction: str = ""  # max or min.
    data: dict[str, Any] = field(default_factory=dict)  # A count and a digest for each split.
    has_test: bool = False
    trials: list[Trial] = field(default_factory=list)
    tests: list[dict[str, Any]] = field(default_factory=list)  # Each has `trial`, `data` and `evaluate`'s `scores`.

    @cached_property
    def axes(self) -> list[Axis]:
        return axes_of(self.search) or [Axis("fold", choices=tuple(range(self.wanted)))]

    @property
    def combinations(self) -> float:
        """How many different trials there can be."""
        return math.prod(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        """The number of trials in the end."""
        return int(max(len(self.trials), min(self.wanted, self.combinations)))

    @property
    def is_complete(self) -> bool:
        return len(self.trials) == self.size and all(trial.status != "paused" for trial in self.trials)

    @property
    def best(self) -> Trial | None:
        """The finished trial with the best score; of equals, that with the lowest loss. Folds have none."""
        return next((trial for trial in self.ranked() if trial.status == "finished" and self.search), None)

    @property
    def test(self) -> dict[str, Any] | None:
        """The best trial's scores on the test data, if it has been scored there."""
        wanted = (self.best and self.best.number, self.test_data)
        return next((test["scores"] for test in self.tests if (test["trial"], test["data"]) == wanted), None)

    def ranked(self) -> list[Trial]:
        """Returns the trials by status, and then from the best score to the worst."""
        sign = 1 if self.direction == "min" else -1
        by_loss = sorted(self.trials, key=lambda t: math.inf if t.loss is None else t.loss)  # Few examples often tie.
        return sorted(by_loss, key=lambda t: (STATUSES.index(t.status), t.value is None, sign * (t.value or 0)))

    def best_of(self, scores: list[float]) -> float | None:
        return (min if self.direction == "min" else max)(scores, default=None)

    def name(self, trial: Trial) -> str:
        """Returns the name of the trial's folder."""
        return f"trial-{trial.number:02}" if self.search else f"fold-{trial.number}"

    def settings(self, trial: Trial) -> dict[str, Any]:
        """Returns the settings that are the trial's own."""
        return settings_at(self.axes, trial.points)

    def write(self, folder: Path) -> None:
        write_whole(folder / STUDY_FILE, json.dumps({"study_format": FORMAT, **asdict(self)}, indent=1) + "\n")


def read_study(folder: Path) -> Study | None:
    """Returns the study in the folder, or None if it holds none."""
    if not (file := folder / STUDY_FILE).is_file() or (folder / "config.json").exists():
        return None
    document = read_json_object(file)
    if "study_format" not in document:  # Another program's.
        return None
    if (version := document.pop("study_format")) != FORMAT:
        raise UsageError(f"{file} has study format {version}, and this Tapewright reads {FORMAT}. Upgrade it.")
    try:
        study = Study(trials=[Trial(**trial) for trial in document.pop("trials")], **document)
        # What is for one invocation only, such as --trust_code, is never taken from here.
        study.shared = Config.parse(
            {name: study.shared[name] for name in study.shared if name not in Config.names("once")}
        )
        study.search = searches(study.search)
        for number, trial in enumerate(study.trials):
            if trial.number != number or not all(axis.has(trial.points[axis.name]) for axis in study.axes):
                raise ValueError(f"trial {number} is not one of its search")
        study.ranked()
    except (KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{file} is damaged ({error}). Undo the edit, or restore the file from a backup.") from None
    return study
