"""Opens a study's folder: a new study, or the one that is there, if the settings still agree with it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from filelock import Timeout

from ...config import Config
from ...config.fields import as_text
from ...config.layering import overlay
from ...config.search import axes_of
from ...console import transcript
from ...data.io.writing import file_lock, make_folder
from ...errors import UsageError
from ...models.user.functions import setting_without_file
from ...run.folder import LOCK, RunFolder
from ...run.study import STUDY_FILE, Study, Trial, read_study
from ...safety.guard import Guard

USUAL_TRIALS = 20
DECIDE_THE_SCORE = ("train_for", "eval_every", "best_metric", "patience")  # A run may change them, but a search not.
LOG_FILE = "study.log"


class OpenStudy:
    """A study, its folder, and the settings of this invocation. Nothing is written before `begin`."""

    def __init__(self, options: Config, stack: ExitStack) -> None:
        self.options, self.folder, self.started, self._stack = options, options.folder, time.monotonic(), stack
        self._exists = read_study(self.folder) is not None
        if self._exists:
            self._lock()
        else:
            self._refuse_other_content()
        self._stored = read_study(self.folder)  # Again, now that nobody else writes it.
        runs = [self.run_of(trial, self._stored) for trial in self._stored.trials] if self._stored else []
        self._has_saved = any(run.has_saved() for run in runs)
        self.study = self._agreed()
        self.config = Config(**self.study.shared).on_behalf_of(options.given, options.config)
        _refuse_impossible(self.config, self.study, options)
        self.guard = Guard(self.config)
        self.guard.folder("model_dir", self.folder)

    def run_of(self, trial: Trial, study: Study | None = None) -> RunFolder:
        return RunFolder(self.folder / (study or self.study).name(trial))

    def begin(self, facts: dict[str, Any]) -> None:
        """Takes what the survey found, unless the data has changed, and from then on keeps the folder up to date."""
        study = self.study
        if self._has_saved and facts["data"] != study.data and not self.options.allow_change:
            raise UsageError(f"The data is not the same as when {self.folder} was started. {self._remedy()}")
        study.metric, study.direction = facts["metric"], facts["direction"]
        study.data, study.has_test = facts["data"], facts["has_test"]
        if not self._exists:
            self._lock()
            self._refuse_other_content()  # Another process may have begun here in the meantime.
        self.save()
        if (log_file := self.folder / LOG_FILE).is_symlink():
            log_file.unlink()
        self._stack.enter_context(transcript()).copy_to(log_file)

    def save(self) -> None:
        self.study.write(self.folder)

    def request(self, job: str, trial: Trial | None = None, **more: Any) -> dict[str, Any]:
        """Returns what a child needs for a job. `more` are settings for that one process."""
        study, options, shared = self.study, self.options, dict(self.study.shared)
        if not shared.keys() & {"train_data", "recipe"}:
            shared["recipe"] = self.config.recipe  # As a whole command, it owes nothing to an attempt that failed.
        if trial:
            shared |= {"model_dir": str(self.run_of(trial).path), "stop_after": options.stop_after}
            shared |= {"devices": shared["devices"].partition(":")[0]} if "devices" in shared else {}
        return {
            "job": job,
            "shared": shared | {"allow_change": options.allow_change, "profile": options.profile} | more,
            "own": study.settings(trial) if trial else {} if study.search else {"fold": 0},
            "search": study.search,
            "prune": study.prune,
            "test_data": study.test_data,
            "given": {name: value for name, value in options.given.items() if name in Config.declared()},
            "named": [value for value in options.given.values() if isinstance(value, str)],
            "search_is_given": "search" in options.given,
            "origin": options.config or str(self.folder / STUDY_FILE),
        }

    def _agreed(self) -> Study:
        """Returns the study that the options ask for, with the stored one's trials if they still count."""
        asked, stored, is_tune = self.options.asked, self._stored, "search" in self.options.declared()
        if stored and bool(stored.search) != is_tune:
            holds, command = ("a search", "tune") if stored.search else ("folds", "train")
            raise UsageError(
                f"{self.folder} holds {holds}. Continue with `tapewright {command}`, or give another folder."
            )
        shared = {name: getattr(self.options, name) if name == "init_from" else asked[name] for name in asked}
        shared = {name: shared[name] for name in Config.names("fixed", "free") if name in shared}
        # As with a run, a whole new command owes nothing to an attempt that saved nothing.
        is_whole = not self._has_saved and asked.keys() & {"train_data", "recipe", "teacher"}
        base = stored if stored and not is_whole else Study({}, {}, USUAL_TRIALS, prune=is_tune)
        shared = overlay(base.shared, shared)
        own = {name: asked[name] for name in ("search", "prune", "test_data") if name in asked}
        wanted = (asked.get("trials") or base.wanted) if is_tune else shared.get("folds") or 0
        study = replace(base, shared=shared, wanted=wanted, **own)
        if is_tune and not study.search:
            raise UsageError("Say what to search, as in --search=learning_rate=1e-4..1e-2 --search=mixup=0,0.2.")
        if not stored:
            return study
        changes = _changes(stored, study)
        if not self._has_saved:
            return replace(study, trials=[] if changes else stored.trials, tests=[])
        strict = (*Config.names("fixed"), "search", *(DECIDE_THE_SCORE if is_tune else ()))
        allowed = () if is_tune or not self.options.allow_change else set(strict) - {"folds"}
        if refused := [text for name, text in changes.items() if name in strict and name not in allowed]:
            listed, remedy = "".join(f"\n  {text}" for text in refused), self._remedy("folds" in changes)
            raise UsageError(f"{self.folder} was started with other settings:{listed}\n{remedy}")
        if not is_tune and (changes or self.options.allow_change):  # Each fold sees for itself what is left to do.
            study.trials = [replace(trial, status="paused") for trial in study.trials]
        return study

    def _remedy(self, is_final: bool = False) -> str:
        if is_final or "search" in self.options.declared():
            return "Its runs would not compare with new ones. Nothing was changed. Use another --model_dir."
        return "Pass --allow_change to continue it so, or use another --model_dir."

    def _refuse_other_content(self) -> None:
        folder = RunFolder(self.folder)
        if folder.config_file.exists():
            raise UsageError(
                f"{self.folder} holds a run, and a study needs a folder of its own. Give another --model_dir."
            )
        folder.refuse_other_content(self.options.cache)

    def _lock(self) -> None:
        make_folder(self.folder)
        try:
            self._stack.enter_context(file_lock(self.folder / LOCK).acquire(timeout=0))
        except Timeout:
            raise UsageError(
                f"Another process is training in {self.folder}. Wait, or give another --model_dir."
            ) from None


@contextmanager
def open_study(options: Config) -> Iterator[OpenStudy]:
    """Yields the study that these settings of `tune` or `train` ask for. The folder is locked until the block ends."""
    with ExitStack() as stack:
        yield OpenStudy(options, stack)


def _changes(before: Study, now: Study) -> dict[str, str]:
    """Returns a line for each setting that would give a trial another value than before."""
    searched = {axis.setting for axis in axes_of(now.search) if not axis.key}
    old, new = (Config(**study.shared).remembered() for study in (before, now))
    pairs = {name: (old[name], new[name]) for name in new if name not in searched and old[name] != new[name]}
    if before.search != now.search:
        pairs["search"] = (_search_text(before), _search_text(now))
    return {
        name: f"--{name}: {as_text(was) or 'none'} → {as_text(value) or 'none'}" for name, (was, value) in pairs.items()
    }


def _search_text(study: Study) -> str:
    return "; ".join(axis.describe() for axis in study.axes)


def _refuse_impossible(config: Config, study: Study, options: Config) -> None:
    """Refuses the settings that a study cannot honour."""
    if config.cluster != "none":
        raise UsageError("A study runs on one machine. Leave out --cluster, or train each run with its own command.")
    if study.search and config.folds and config.fold is None:
        raise UsageError(
            "`tune` scores each trial on one hold-out. Leave out --folds or add --fold=0, and afterwards "
            "cross-validate the best settings with `tapewright train --folds`."
        )
    if study.search and options.allow_change:
        raise UsageError("Trials with other shared settings would not compare, so `tune` takes no --allow_change.")
    choices = [choice for axis in study.axes for choice in axis.choices]
    for setting in filter(None, map(setting_without_file, (*study.shared.values(), *choices))):
        raise UsageError(
            f"Each run of a study has its own process, which cannot import the function given as `{setting}`. "
            f"Put it in a file, and pass {setting}='FILE.py:FUNCTION'."
        )
