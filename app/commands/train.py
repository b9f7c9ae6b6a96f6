"""`tapewright train`."""

import logging
import time
from typing import Any

from ..config import Config
from ..console import Transcript, doing, shown, transcript
from ..errors import DivergedError, TapewrightError, UsageError
from ..results import Result, TrainResult
from ..run.folder import RunFolder
from ..run.study import Trial, read_study
from ..runtime import start_tensorflow
from ..safety.guard import Guard

log = logging.getLogger(__name__)


def run(config: Config, observers: Any = ()) -> Result:
    """Trains or resumes the run in --model_dir, or all its folds, and writes the report."""
    if _wants_all_folds(config):
        if observers:
            raise UsageError("Each fold has a process of its own, which `observers` cannot watch. Give one `fold`.")
        from .tune.folds import train_folds

        return train_folds(config)
    with shown("Starting"):  # For the moments between the activities that have names.
        return _train(config, observers)


def _wants_all_folds(config: Config) -> bool:
    """Returns whether --folds comes without a --fold, or the folder is that of such a command. Refuses a search's."""
    if not (study := read_study(config.folder)):
        return bool(config.folds) and config.fold is None and not RunFolder(config.folder).stored()
    if study.search or config.fold is not None:
        inner = config.folder / study.name(study.best or Trial(config.fold or 0, {}))
        raise UsageError(f"{config.folder} holds several runs. Give --model_dir one of them, such as {inner}.")
    return True


def _train(config: Config, observers: Any) -> TrainResult:
    started, folder = time.monotonic(), RunFolder(config.folder)
    stored = folder.stored()
    if not stored:
        folder.refuse_other_content(config.cache)
    # A whole new command owes nothing to an attempt that failed before its first checkpoint.
    elif folder.has_saved() or not config.asked.keys() & {"train_data", "recipe"}:
        config = config.over(stored.settings, stored.asked)
    guard = Guard(config, folder)
    guard.folder("model_dir", folder.path)
    guard.cache()
    start_tensorflow(config.optimizer)

    from ..training.session import train

    with transcript() as lines:
        try:
            result = train(config, folder, stored, lines, started, observers)
        except DivergedError:
            _write_report(folder, lines, guard)
            raise
        if not result.signal:
            _write_report(folder, lines, guard)
    return result


def _write_report(folder: RunFolder, lines: Transcript, guard: Guard) -> None:
    if lines.file is None:  # Only the chief writes to the folder.
        return
    try:
        with doing("Writing the report"):
            from ..reporting import REPORT, write_report

            with guard.output_file("output", folder.report_file, REPORT).drafting() as draft:
                write_report([folder], draft)
        log.info("Report: %s", folder.report_file)
    except TapewrightError as error:
        log.warning("Could not write the report; `tapewright report` can try again. %s", error)
    except Exception as error:  # The run is safe, and `report` can try again.
        log.warning("Could not write the report: %r", error)
