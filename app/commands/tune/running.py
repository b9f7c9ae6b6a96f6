"""Takes an open study from the survey to its last trial, and a search on to the test of its best one."""

import logging
import signal

from ...console import RESULT, doing
from ...errors import TapewrightError
from ...reporting.formatting import counted
from .opening import OpenStudy
from .processes import Children, supervised
from .scheduler import Scheduler, Slot, slots_of

log = logging.getLogger(__name__)


def run_study(opened: OpenStudy) -> int:
    """Does whatever the study has left to do. Returns the number of the signal that paused it, or 0."""
    study = opened.study
    with supervised() as children:
        with doing("Checking the data and the settings"):
            facts = children.ask(opened.request("survey"), {})
        if facts is None:
            raise KeyboardInterrupt if children.signal == signal.SIGINT else SystemExit(128 + children.signal)
        opened.begin(facts)
        slots = slots_of(opened.config.devices, facts, study.size)
        _describe(opened, slots)
        Scheduler(opened, children, slots).run()
        if not study.is_complete:
            log.log(RESULT, "Saved and paused. Run the same command to continue.")
        elif study.has_test and study.test is None and not children.signal:
            _test(opened, children, slots[0])
        return children.signal


def _describe(opened: OpenStudy, slots: list[Slot]) -> None:
    study = opened.study
    ended, noun = sum(trial.status != "paused" for trial in study.trials), "trial" if study.search else "fold"
    why = ", one for each combination" if study.search and study.size == study.combinations else ""
    log.info("Devices  %s at a time, on %s", counted(len(slots), noun), ", ".join(dict(slots)))
    log.info(
        "Data     %s training and %s validation examples", *(f"{study.data[s]['examples']:,}" for s in ("train", "val"))
    )
    for axis in study.axes if study.search else ():
        log.info("Search   %s", axis.describe())
    log.info("Study    %s, %s%s%s", opened.folder, counted(study.size, noun), why, f"; {ended} ended" if ended else "")


def _test(opened: OpenStudy, children: Children, slot: Slot) -> None:
    """Scores the best trial on the test data, and keeps the scores, so that it happens once."""
    study = opened.study
    if not (best := study.best):
        return
    try:
        with doing(f"Scoring {study.name(best)} on the test data"):
            scores = children.ask(opened.request("test", best), slot.environ)
    except TapewrightError as error:
        log.warning("Could not score the test data; the same command tries again. %s", error)
        return
    if scores:
        study.tests.append({"trial": best.number, "data": study.test_data, "scores": scores})
        opened.save()
