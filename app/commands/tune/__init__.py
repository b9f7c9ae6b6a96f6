"""`tapewright tune`. `running.py` has the steps of a study, and `child.py` what each of its processes does."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config.commands import TuneOptions
from ...config.fields import as_flags
from ...errors import TapewrightError
from ...reporting.settings import command_words
from ...reporting.study import caveats
from ...results import Result
from ...run.study import Trial
from ..report import report_study
from .opening import OpenStudy, open_study
from .processes import error_of
from .running import run_study

log = logging.getLogger(__name__)

TRIALS_SHOWN = 10


@dataclass(frozen=True)
class TrialResult:
    """One trial: its folder, its searched settings, its best validation score, and how it ended."""

    run: str
    settings: dict[str, Any]
    value: float | None
    status: str  # finished, pruned, failed or paused.
    message: str = ""  # Why it failed.


@dataclass(frozen=True)
class TuneResult(Result):
    """How a call of `tune` ended. A study that is `paused` continues when `tune` is called again."""

    status: str  # finished, or paused by `stop_after` or a signal.
    best: TrialResult | None  # Of the trials that finished.
    trials: list[TrialResult]
    metric: str
    direction: str  # max or min.
    test: dict[str, Any] | None  # What `evaluate` gives for the best trial on the test data, if there is any.
    command: str | None  # It trains the best trial again.
    model_dir: str
    notes: list[str] = field(default_factory=list)  # What a reader of the best score should know.
    chosen_here: bool = True  # The best `value` won on the validation data, which flatters it.
    signal: int = 0

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 0

    def describe(self) -> str:
        if not self.best:
            return ""
        sign, width = 1 if self.direction == "min" else -1, max(10, len(self.metric))
        scored = [trial for trial in self.trials if trial.status in ("finished", "pruned")]
        scored.sort(key=lambda trial: (trial.status, sign * (trial.value or 0), trial != self.best))
        lines = [f"{'':<10} {self.metric:>{width}}"]
        for trial in scored[:TRIALS_SHOWN]:
            flags = " ".join(as_flags(trial.settings))
            lines.append(f"{Path(trial.run).name:<10} {trial.value:>#{width}.5g}  {trial.status:<8}  {flags}")
        if more := len(self.trials) - len(lines) + 1:
            lines.append(f"{'…':<10} {more:,} more, in the report")
        best = f"Best: {self.best.run}, with {self.metric} {self.best.value:.5g}."
        return "\n".join([*lines, "", best, *self.notes, "", "To train it again:", str(self.command)])


def run(options: TuneOptions) -> TuneResult:
    """Runs or continues the study in --model_dir, and writes its report. Raises if every trial has failed."""
    with open_study(options) as opened:
        signal, study = run_study(opened), opened.study
        if not signal:
            try:
                report_study(opened.folder, study, opened.guard)
            except TapewrightError as error:
                log.warning("Could not write the report; `tapewright report` can try again. %s", error)
        if study.is_complete and not study.best:
            first = study.trials[0]
            raise error_of(f"No trial finished. {study.name(first)}: {first.message}", first.exit_status)
        best = study.best
        return TuneResult(
            "finished" if study.is_complete else "paused",
            _result_of(best, opened) if best else None,
            [_result_of(trial, opened) for trial in study.trials],
            study.metric,
            study.direction,
            study.test,
            " ".join(command_words(opened.run_of(best), f"{opened.folder}-best", private=False)) if best else None,
            str(opened.folder),
            caveats(study),
            signal=signal,
        )


def _result_of(trial: Trial, opened: OpenStudy) -> TrialResult:
    value = None if trial.status == "failed" else trial.value
    return TrialResult(str(opened.run_of(trial).path), opened.study.settings(trial), value, trial.status, trial.message)
