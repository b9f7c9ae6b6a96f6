"""Keeps each device busy with a trial, and records how each ends."""

import logging
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...config.fields import as_flags
from ...config.parsers import seconds_in
from ...console import DETAIL, shown
from ...display import Activity, Column
from ...errors import DivergedError
from ...run.study import Trial
from .opening import OpenStudy
from .processes import Child, Children, Event, error_of

log = logging.getLogger(__name__)

OF_MEMORY = re.compile(r"\bmemory\b|\bGiB\b")


class Slot(NamedTuple):
    """A device that runs one trial at a time, and the environment that keeps a process to it."""

    name: str
    environ: dict[str, str]


def slots_of(devices: str, facts: Mapping[str, Any], trials: int) -> list[Slot]:
    """Returns a slot for each device that the survey found for --devices, but no more than there are `trials`."""
    count = facts["devices"]
    used = max(1, min(count, trials))
    shared = {"TAPEWRIGHT_SHARERS": str(used)}  # Each cache in memory takes only its share.
    if not facts["on_gpu"]:
        if count > 1 and "TF_NUM_INTRAOP_THREADS" not in os.environ:
            shared["TF_NUM_INTRAOP_THREADS"] = str(max(1, facts["cores"] // count))
        return [Slot("cpu", shared)] * used
    numbers = [int(number) for number in re.findall(r"\d+", devices)] or list(range(count))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")  # --devices counts within it.
    cards = [card.strip() for card in visible.split(",")] if visible else range(max(numbers) + 1)
    return [Slot(f"gpu:{number}", shared | {"CUDA_VISIBLE_DEVICES": str(cards[number])}) for number in numbers[:used]]


@dataclass
class _Running:
    trial: Trial
    slot: Slot
    progress: Activity
    is_pruned: bool = False


class Scheduler(Activity):
    """Runs a study's trials. On a terminal it shows a line for the study, and one for each trial that is running."""

    def __init__(self, opened: OpenStudy, children: Children, slots: list[Slot]) -> None:
        super().__init__("Trials" if opened.study.search else "Folds")
        self._opened, self._study, self._children, self._free = opened, opened.study, children, list(slots)
        self._running: dict[Child, _Running] = {}
        self._restarted: set[int] = set()
        self._failed: list[Trial] = []
        self._has_worked = False  # Whether the shared settings are known to train.
        self._seconds, self._has_started = seconds_in(opened.options.stop_after or "0"), False

    def run(self) -> None:
        """Returns when no trial is left, or a signal or --stop_after has paused them. Raises for a shared mistake."""
        due = self._due()
        with shown(self):
            while True:
                while self._free and self._may_start() and (trial := next(due, None)):
                    self._start(trial, self._free.pop(0))
                if not self._running:
                    return
                self._hear(*self._children.listen())

    def lines(self) -> list[list[Column]]:
        study, best = self._study, self._study.best
        count = f"{sum(trial.status != 'paused' for trial in study.trials)} of {study.size} ended"
        leader = f"best {study.metric} {best.value:.5g}, {study.name(best)}" if best else ""
        [[title, clock]] = super().lines()
        rows = [[title, Column(count), clock, Column(leader, 2)]]
        for running in list(self._running.values()):
            rows += [[Column(f"  {running.slot.name}", 1), *line] for line in running.progress.lines()]
        return rows

    def _due(self) -> Iterator[Trial]:
        """Yields the trials that were interrupted, then new ones, and last those that failed in an earlier call."""
        study = self._study
        again = [trial for trial in study.trials if trial.may_succeed_later]
        yield from [trial for trial in study.trials if trial.status == "paused"]
        while len(study.trials) < study.size:
            study.trials.append(Trial(len(study.trials), self._next_points()))
            yield study.trials[-1]
        self._has_worked |= study.best is not None  # Or these would end every later call with their old error.
        yield from again

    def _next_points(self) -> dict[str, float]:
        if not self._study.search:
            return {"fold": len(self._study.trials)}
        from .strategy import next_points  # Folds do without Optuna.

        return next_points(self._study)

    def _seconds_left(self) -> float:
        return self._opened.started + self._seconds - time.monotonic() if self._seconds else math.inf

    def _may_start(self) -> bool:
        """One trial starts however late it is, so that every call gets somewhere."""
        return not self._children.signal and (self._seconds_left() > 0 or not self._has_started)

    def _start(self, trial: Trial, slot: Slot) -> None:
        trial.status, trial.message, trial.exit_status = "paused", "", 0
        self._opened.save()  # Before the run's folder exists, so that a kill never leaves a run that is not listed.
        self._has_started = True
        limit = {"stop_after": f"{max(self._seconds_left(), 0.001):.3f}s"} if self._seconds else {}
        child = self._children.start(self._opened.request("train", trial, **limit), slot.environ)
        self._running[child] = _Running(trial, slot, Activity(self._study.name(trial)))
        log.log(DETAIL, "%s starts on %s%s", self._study.name(trial), slot.name, self._flags(trial))

    def _hear(self, child: Child, event: Event) -> None:
        running, study = self._running[child], self._study
        if "steps" in event:
            score = running.trial.value
            running.progress.tick(event["step"], event["steps"], "" if score is None else f"{study.metric} {score:.5g}")
        elif "score" in event:
            running.is_pruned = self._judge(running.trial, event["share"], event["score"]) and event["warm"]
            child.tell("stop" if running.is_pruned else "go")
        else:
            self._end(self._running.pop(child), event)

    def _judge(self, trial: Trial, share: float, score: float) -> bool:
        """Records an evaluation, and returns whether the trial should stop."""
        study = self._study
        log.log(DETAIL, "%s at %.0f%%: %s %.5g", study.name(trial), 100 * share, study.metric, score)
        if not math.isfinite(score):
            return False
        trial.scores = [*(pair for pair in trial.scores if pair[0] < share), [share, score]]  # A resume goes back.
        trial.value = study.best_of([score for _, score in trial.scores])
        self._opened.save()
        if not study.prune:
            return False
        from .strategy import lags

        return lags(study, trial)

    def _end(self, running: _Running, ending: Event) -> None:
        trial, result = running.trial, ending.get("result", {})
        was_killed = ending["exit_status"] < 0 or (result.get("signal") and not running.is_pruned)
        if was_killed and not self._children.signal and trial.number not in self._restarted:
            self._restarted.add(trial.number)
            log.warning("%s was ended by a signal, and resumes.", self._study.name(trial))
            self._start(trial, running.slot)
            return
        self._free.append(running.slot)
        if result.get("status") == "paused":
            trial.status = "pruned" if running.is_pruned else "paused"
        elif result.get("best"):
            trial.status, trial.value = "finished", result["best"]["value"]
            trial.loss = result["val"]["loss"]
        elif result:
            trial.message = f"No evaluation gave a finite {self._study.metric}."
            trial.status, trial.exit_status = "failed", DivergedError.exit_status
        elif not self._children.signal:  # Ctrl-C also reaches a child that has not begun to listen for it.
            trial.status, trial.message, trial.exit_status = "failed", ending["error"], ending["exit_status"]
        self._opened.save()
        self._has_worked |= trial.status in ("finished", "pruned")
        if trial.status == "failed" and not self._has_worked:
            self._refuse_shared_mistake(trial)
        self._announce(trial)

    def _refuse_shared_mistake(self, trial: Trial) -> None:
        """Raises if trials that have no value in common have failed with the same words."""
        self._failed.append(trial)
        alike = [other.points for other in self._failed if other.message == trial.message]
        is_unexplained = all(len({points[name] for points in alike}) > 1 for name in trial.points)
        is_mistake = trial.may_succeed_later and not OF_MEMORY.search(trial.message)
        if is_mistake and is_unexplained:
            raise error_of(trial.message, trial.exit_status)

    def _announce(self, trial: Trial) -> None:
        study = self._study
        if trial.status == "failed":
            log.warning("%s failed%s. %s", study.name(trial), self._flags(trial), trial.message)
        elif trial.status != "paused":
            how = f"pruned at {trial.scores[-1][0]:.0%}" if trial.status == "pruned" else "finished"
            mark = "  best so far" if trial is study.best else ""
            log.info(
                "%s  %-13s  %s %#.5g%s%s", study.name(trial), how, study.metric, trial.value, self._flags(trial), mark
            )

    def _flags(self, trial: Trial) -> str:
        settings: Mapping[str, Any] = self._study.settings(trial) if self._study.search else {}
        return f" with {' '.join(as_flags(settings))}" if settings else ""
