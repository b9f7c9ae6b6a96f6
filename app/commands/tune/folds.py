"""`tapewright train --folds=K` without `--fold`: a study whose trials are the folds."""

from dataclasses import dataclass

from ...config import Config
from ..report import ReportResult, report_study
from .opening import open_study
from .processes import error_of
from .running import run_study


@dataclass(frozen=True)
class FoldsResult(ReportResult):
    """How a cross-validation ended: `report`'s result for its runs, whose `output` is empty if it wrote no page."""

    status: str = "finished"  # Or paused, by `stop_after` or a signal.
    model_dir: str = ""
    signal: int = 0

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 0


def train_folds(config: Config) -> FoldsResult:
    """Trains or continues every fold, and writes their report. Raises if one has failed."""
    with open_study(config) as opened:
        signal, study = run_study(opened), opened.study
        report = ReportResult("", [str(opened.run_of(trial).path) for trial in study.trials])
        if not signal and any(opened.run_of(trial).stored() for trial in study.trials):
            report = report_study(opened.folder, study, opened.guard)
        for trial in (trial for trial in study.trials if trial.status == "failed" and not signal):
            raise error_of(f"{study.name(trial)} failed. {trial.message}", trial.exit_status)
        status = "finished" if study.is_complete else "paused"
        return FoldsResult(**vars(report), status=status, model_dir=str(opened.folder), signal=signal)
