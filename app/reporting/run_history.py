"""What a run's files say happened. The run may be training, so they can be a little out of step with one another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..results import Best
from ..run.folder import RunFolder
from .findings import read_findings
from .formatting import MISSING, duration
from .paths import shown_text, without_names
from .series import Series, as_number, read_curves

ENDINGS = ("finished", "stopped_early", "paused", "failed")


class RunHistory:
    """All that the report shows of one run, read from its folder: settings, curves, status, best step and timings."""

    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name, self.stored = folder, name, folder.require()
        self.train, self.val = read_curves(folder.metrics_file)
        self.findings = read_findings(folder.findings_file, len(self.stored.class_names))

        events = _since_fresh_start(folder.history())
        starts, ends = ([entry for entry in events if entry["event"] == kind] for kind in ("start", "end"))
        ending = events[-1] if events and events[-1].get("status") in ENDINGS else {}
        self.status: str = ending.get("status", "unfinished")
        self.message = shown_text(str(ending.get("message", "")))
        self.step = int(max(_last_step(self.train), _last_step(self.val), events[-1]["step"] if events else 0))
        self.parameters = as_number(starts[-1].get("parameters")) if starts else math.nan
        # A resume undoes whatever had come after its checkpoint. Running a finished run again resumes nothing.
        resumed = [int(start["step"]) for start in starts if start.get("resumed")]
        self.resumes = [step for at, step in enumerate(resumed, 1) if step < min([self.step, *resumed[at:]])]
        self.folds: int = self.stored.resolved["folds"] or 0
        self.fold: int = self.stored.resolved["fold"] or 0
        self.metric: str = self.stored.resolved["best_metric"] or "loss"
        self.best = self._best(ends, bool(ending))

        timed: dict[str, Any] = next((end for end in reversed(ends) if isinstance(end.get("seconds"), dict)), {})
        self.seconds = {name: float(spent) for name, spent in timed.get("seconds", {}).items() if as_number(spent) > 0}
        self.timed_step = int(timed.get("step", 0))  # The seconds add up over invocations, as far as this step.

    @property
    def result_step(self) -> int:
        """The step whose result is shown: the best evaluation, else the last, else the last line of training."""
        return self.best.step if self.best else int(_last_step(self.val or self.train))

    def result(self) -> dict[str, float]:
        """Returns the validation metrics at `result_step`, the deciding one first."""
        found = {self.best.metric: self.best.value} if self.best else {}
        for key in sorted(self.val, key=lambda key: key != self.metric):
            if (value := self.val[key].at(self.result_step)) is not None:
                found.setdefault(key, value)
        return found

    def last_result(self) -> dict[str, float]:
        """Returns the validation metrics of the last evaluation."""
        return {key: float(series.y[-1]) for key, series in self.val.items()}

    def direction(self) -> int:
        """Returns 1 if the run's metric improves upwards, -1 if downwards, and 0 if that is not known.

        An older run does not store it, and is judged by the scores that its best one beat. A resume may change the
        metric or the data, so evaluations from before both the last resume and the best step do not count.
        """
        if self.stored.direction:
            return -1 if self.stored.direction == "min" else 1
        if not self.best or self.best.metric not in self.val:
            return 0
        steps, scores = self.val[self.best.metric]
        beaten = scores[steps > min(self.best.step, max(self.resumes, default=0))]
        return int((beaten < self.best.value).any()) - int((beaten > self.best.value).any())

    def throughput(self) -> str:
        """Formats the run's median rate in images a second."""
        series = self.train.get("images_per_second")
        if not series or not len(rates := series.finite_values()):
            return MISSING
        return f"{(rate := np.median(rates)):,.{1 if rate < 100 else 0}f}"

    def time_spent(self) -> str:
        """Formats the time of all invocations that have ended."""
        part = f" to step {self.timed_step:,}" if self.timed_step < self.step else ""
        return duration(sum(self.seconds.values())) + part if self.seconds else MISSING

    def _best(self, ends: list[dict[str, Any]], has_ended: bool) -> Best | None:
        """Returns the best step as training recorded it, since only the task knows which way is better."""
        recorded = next((best for end in reversed(ends) if (best := _recorded_best(end))), None)
        if has_ended and "best" in ends[-1]:
            return _recorded_best(ends[-1])
        if self.findings and self.metric in self.val:
            value = self.val[self.metric].at(self.findings.step)
            if value is not None and math.isfinite(value):
                return Best(self.findings.step, self.metric, value)
        return recorded


def read_histories(folders: Sequence[RunFolder]) -> list[RunHistory]:
    """Reads the runs, and names each by the shortest end of its path that tells it from the others."""
    paths = [folder.path.absolute().parts for folder in folders]

    def name(parts: tuple[str, ...]) -> str:
        others = [other for other in paths if other != parts]
        unique = (depth for depth in range(1, len(parts)) if all(parts[-depth:] != o[-depth:] for o in others))
        return "/".join(without_names(parts[1:][-next(unique, len(parts)) :])) or "run"

    names = list(map(name, paths))
    names = [name if names.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(names, 1)]
    return list(map(RunHistory, folders, names))


def _since_fresh_start(history: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns the start and end events since the run last began at step 0, as one killed before any checkpoint does."""
    events: list[dict[str, Any]] = []
    for entry in history:
        if entry.get("event") in ("start", "end") and as_number(entry.get("step")) >= 0:
            if entry["event"] == "start" and not entry.get("resumed"):
                events.clear()
            events.append(entry)
    return events


def _recorded_best(end: dict[str, Any]) -> Best | None:
    best = end.get("best")
    if isinstance(best, dict) and as_number(best.get("step")) >= 0:
        return Best(int(best["step"]), str(best.get("metric")), as_number(best.get("value")))
    return None


def _last_step(curves: dict[str, Series]) -> float:
    return max((series.x[-1] for series in curves.values()), default=0)
