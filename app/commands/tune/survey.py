"""Checks a study before its first trial. It runs in a child, so that the study's own process never opens a GPU."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...assembly import resolve
from ...assembly.datasets.earlier import fingerprint_of
from ...assembly.datasets.reading import read_unchecked
from ...assembly.datasets.teacher import following_teacher
from ...assembly.held_back import places, read_test_part
from ...assembly.inputs.intervals import StepIntervals
from ...assembly.job import Job, prepare_job
from ...assembly.network.devices import open_devices
from ...assembly.network.model import first_weights
from ...config import Config
from ...config.search import Axis, settings_at
from ...data.errors import DataError
from ...data.images.scan import available_cores
from ...data.source import Source
from ...data.synthetic import SYNTHETIC
from ...engine import UpdateRule
from ...errors import UsageError, explained
from ...models.catalog import is_user_code
from ...models.user.importer import load_symbol
from ...safety.trust import trusting
from ...tasks.run_setup import direction_of

ConfigOf = Callable[[dict[str, Any]], Config]
SHAPE_THE_LOSS = ("label_smoothing", "balance", "task_option")
AFTER_THE_DATA = ("Optimizer", "Schedule", "Batch")  # These groups of settings need no new look at the data.
OF_OTHER_DATA = ("data_root", "val_root", "val_masks", "data_format")  # They say nothing of --test_data.
MOST_COMBINATIONS = 512


def survey(config_of: ConfigOf, axes: Sequence[Axis], test_data: str | None, named: list[str]) -> dict[str, Any]:
    """Returns the devices, the metric and the data of a study. `config_of` gives the settings of a trial.

    It raises for a mistake in the shared settings, for a value that works beside no others, and for a search whose
    trials would not be scored alike. `named` is all that the user gave, which may hold code to trust.
    """
    first = config_of(settings_at(axes, {axis.name: axis.landmarks()[0] for axis in axes}))
    with explained():
        hardware = open_devices(first)
    checker = _Checker(config_of, axes, test_data, named)
    if not axes:
        checker.check({})
    flaws = [(axis, point, checker.flaw_of(axis, point)) for axis in axes for point in axis.landmarks()]
    for axis, point, flaw in flaws:
        if flaw:
            works = not all(other for _, _, other in flaws)
            raise UsageError(f"No trial can have {axis.name}={axis.label(point)}. {flaw}" if works else flaw)
    return checker.facts | {"devices": len(hardware.devices), "on_gpu": hardware.on_gpu, "cores": available_cores()}


class _Final(UsageError):
    """A refusal of the study, which no other combination of settings can lift."""


class _Checker:
    """Tries combinations of settings, and reads the data once for all that agree in what it depends on."""

    def __init__(self, config_of: ConfigOf, axes: Sequence[Axis], test_data: str | None, named: list[str]) -> None:
        self._config_of, self._axes, self._test_data, self._named = config_of, axes, test_data, named
        self._of_data = [axis for axis in axes if _needs_data(axis.setting)]
        self._read: dict[tuple[float, ...], int | str] = {}  # The number of training examples, or the refusal.
        self._first: tuple[Mapping[str, float], dict[str, Any]] | None = None  # Its points, and how it is scored.
        self.facts: dict[str, Any] = {}

    def flaw_of(self, axis: Axis, point: float) -> str:
        """Returns why no trial with this value can start, or nothing if one can."""
        flaw, ways = "", [[point] if other is axis else other.landmarks() for other in self._axes]
        for points in itertools.islice(itertools.product(*ways), MOST_COMBINATIONS):
            try:
                self.check({other.name: at for other, at in zip(self._axes, points, strict=True)})
                return ""
            except UsageError as error:
                is_of_the_data = not self._first and list(self._read.values()).count(str(error)) > 1
                if isinstance(error, _Final) or is_of_the_data:  # To read it again may be slow.
                    raise
                flaw = flaw or str(error)
        return flaw

    def check(self, points: Mapping[str, float]) -> None:
        """Raises `UsageError` for what `train` would refuse before it builds the model."""
        config = self._config_of(settings_at(self._axes, points))
        with explained(), trusting(config, self._named):
            resolve.Draft(config).run(resolve.START)
            UpdateRule(config.optimizer, config.momentum, config.optimizer_option)
            StepIntervals(config, self._examples(config, points)).schedule()

    def _examples(self, config: Config, points: Mapping[str, float]) -> int:
        if (key := tuple(points[axis.name] for axis in self._of_data)) not in self._read:
            try:
                with explained(), trusting(config):
                    job = prepare_job(following_teacher(config))
                    _open_model(job)
            except UsageError as error:
                self._read[key] = str(error)
            else:
                self._compare(job, points)
                self._read[key] = len(job.data.train)
        if isinstance(examples := self._read[key], str):
            raise UsageError(examples)
        return examples

    def _compare(self, job: Job, points: Mapping[str, float]) -> None:
        """Keeps the facts of the first job, and refuses a later one that is scored in another way."""
        if job.data.val is None:
            raise _Final("Trials are compared on validation data. Give --val_data or --val_fraction.")
        config, data = job.config, job.data.identities
        val = len(job.data.val) if job.data.val.format == SYNTHETIC else data["val"]  # Those are drawn at any size.
        scoring: dict[str, Any] = {"task": config.task, "metric": config.best_metric, "validation data": val}
        scoring["loss"] = [getattr(config, name) for name in SHAPE_THE_LOSS if config.best_metric == "loss"]
        if not self._first:
            self._first, direction = (points, scoring), direction_of(config.best_metric, job.task.directions)
            self.facts = {"metric": config.best_metric, "direction": direction, "data": data}
            self.facts["has_test"] = bool(self._axes) and _has_test(job, self._test_data)
        for what in (what for what in scoring if scoring[what] != self._first[1][what]):
            names = " and ".join(f"--{a.name}" for a in self._of_data if points[a.name] != self._first[0][a.name])
            remedy = {"loss": ", or choose another --best_metric", "validation data": ", or fix that with --val_data"}
            raise _Final(
                f"The search over {names} changes the {what}, so the trials would not compare. Give it one "
                f"value{remedy.get(what, '')}."
            )


def _needs_data(setting: str) -> bool:
    return setting in SHAPE_THE_LOSS or Config.declared()[setting].metadata["group"] not in AFTER_THE_DATA


def _open_model(job: Job) -> None:
    """Imports a user's model and finds the first weights, which are so downloaded once for all trials."""
    if is_user_code(job.config.model):
        load_symbol(job.config.model)
    first_weights(job.config, job.task.class_names)


def _has_test(job: Job, test_data: str | None) -> bool:
    """Returns whether there is labelled data that neither trains nor chooses. Refuses a --test_data that is not so."""
    assert job.data.val is not None
    test = None
    if test_data:
        test = read_unchecked(resolve.variant(job.task, val_data=test_data, **dict.fromkeys(OF_OTHER_DATA)), "val")
    else:
        with suppress(DataError):  # A competition's test images have no labels.
            test = read_test_part(job.task, job.config.train_data)
    if test is None:
        return False
    flaw = _flaw_of_test(test, job.data.splits["train"], job.data.val)
    if test_data and flaw:
        raise _Final(f"--test_data={test_data} {flaw}. Give other data.")
    return not flaw


def _flaw_of_test(test: Source, train: Source, val: Source) -> str:
    def mostly_copies(other: Source) -> bool:
        return bool(np.isin(fingerprint_of(test, None).keys, fingerprint_of(other, None).keys).mean() > 0.5)

    if test.target.is_empty and not val.target.is_empty:
        return "has no labels"
    if places(test) & places(val) or mostly_copies(val):
        return "has images of the validation data, which chooses the best trial"
    return "is mostly training images" if mostly_copies(train) else ""
