"""Works out the settings that a request leaves open. The table below is the only place that decides a run's setting.

It runs from top to bottom, in three stages. A row is a rule for one setting, or a step that makes or checks something.
A rule gets the `Draft`, passes on what it needs of it, and returns a value.
"""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import keras

from ..config import Config, Resolved
from ..data.formats.listing.groups import group_column_of
from ..data.images.sample import Sample, sample_of
from ..data.source import Source
from ..engine import Replicas
from ..engine.devices.hardware import Hardware
from ..models.catalog import complete_options
from ..models.pretrained import Pretrained
from ..run.stored import StoredRun
from ..tasks import Task, find_task
from ..tasks.base import default_eval_crop
from . import rules
from .datasets import reading
from .datasets.earlier import Earlier
from .datasets.job_data import Datasets, declared_validation, load_datasets
from .inputs import batch, features, memory
from .inputs import image_settings as images
from .inputs.augmentation import try_own_augmentation
from .inputs.intervals import StepIntervals
from .network import devices
from .network import model as network
from .unused import warn_of_unused


class Draft:
    """A run while its settings are worked out: those so far, and what the table's steps have made."""

    hardware: Hardware
    task: Task  # Only a draft: `real_task` makes the one that trains.
    declared: Source | None  # The training data's own validation split, if it serves.
    data: Datasets
    model: keras.Model
    replicas: Replicas

    def __init__(
        self, config: Config, earlier: Earlier | None = None, validate: reading.Validate = reading.refuse_problems
    ) -> None:
        self.config, self.earlier, self.validate = Resolved.of(config), earlier, validate
        self.stored = earlier.stored if earlier else None
        self.kept: dict[str, Any] = {}
        self.classes: tuple[str, ...] = ()
        self.class_names: tuple[str, ...] = ()

    def run(self, rows: Iterable[Callable[["Draft"], object]]) -> Self:
        for row in rows:
            row(self)
        return self

    def set(self, **values: Any) -> None:
        self.config = Resolved.of(self.config, **values)
        if hasattr(self, "task"):
            self.task.config = self.config

    # These are made when a row first needs them, unless the caller has assigned them.

    @functools.cached_property
    def kind(self) -> type[Task]:
        return find_task(self.config.task)

    @functools.cached_property
    def source(self) -> Source:
        return reading.read(self.task, "train", self.validate)

    @functools.cached_property
    def sample(self) -> Sample:
        return sample_of(self.source)

    @functools.cached_property
    def weights(self) -> Pretrained | None:
        return None if self.stored else network.first_weights(self.config, self.task.class_names)

    def real_task(self) -> Task:
        """Returns a new task with the settings so far, since a user's `__init__` may have kept what it saw of them."""
        task = self.kind(self.config, self.classes, self.class_names)
        task.observe(self.data.train)
        return task

    # The steps

    def keep_stored(self) -> None:
        self.kept = kept_values(self.config, self.stored) if self.stored else {}
        self.set(**self.kept)

    def make_task(self) -> None:
        self.task = self.kind(self.config, self.classes, self.class_names)

    def choose_classes(self) -> None:
        self.classes, self.class_names = rules.classes_and_names(self.task, self.source, self.stored)

    def read_declared_validation(self) -> None:
        self.declared = declared_validation(self.task, self.source, self.validate)

    def divide_data(self) -> None:
        self.data = load_datasets(self.task, self.source, self.validate, self.declared, self.earlier)

    def build_model(self) -> None:
        weights, self.model = self.weights, network.build_network(self.task, for_gpu=self.hardware.on_gpu)
        if weights:
            network.load_first_weights(weights, self.model, self.task)

    def check_outputs(self) -> None:
        if not self.stored or self.config.allow_change:
            network.refuse_last_activation(self.model, self.task)

    def make_replicas(self) -> None:
        formats = [source.format for source in self.data.splits.values()]
        warn_of_unused(self.task, network.has_batch_norm(self.model), formats)
        self.replicas = Replicas(self.model, self.hardware, network.update_rule(self.model, self.config))


@dataclass(frozen=True)
class Adjust:
    """A rule that always runs, so it may overrule a recipe's value.

    `kept` says when a resumed run starts from its stored value. True: unless the user now asks for another.
    """

    setting: str
    choose: Callable[[Draft], Any]
    kept: bool | Callable[[Config, StoredRun], bool] = False

    def __call__(self, draft: Draft) -> None:
        draft.set(**{self.setting: self.choose(draft)})

    def is_kept(self, config: Config, stored: StoredRun) -> bool:
        if callable(self.kept):
            return self.kept(config, stored)
        return self.kept and _is_unchanged(config, stored, self.setting)


class Fill(Adjust):
    """A rule that runs only while its setting is None or `auto`."""

    def __call__(self, draft: Draft) -> None:
        if getattr(draft.config, self.setting) in (None, "auto"):
            super().__call__(draft)


def _is_unchanged(config: Config, stored: StoredRun, *names: str) -> bool:
    return all(getattr(config, name) == stored.settings[name] for name in names)


def _same_groups(config: Config, stored: StoredRun) -> bool:
    return _is_unchanged(config, stored, "batch_size", "norm_size", "freeze", "freeze_bn")


def _same_parts(config: Config, stored: StoredRun) -> bool:
    tries_again = config.accum_steps == "auto" and config.allow_change and "accum_steps" in config.asked
    return (
        _same_groups(config, stored) and _is_unchanged(config, stored, "accum_steps", "part_size") and not tries_again
    )


def _same_hold_out(config: Config, stored: StoredRun) -> bool:
    """Returns True if the user names no validation data, so that a split that the data has gained is not used."""
    return reading.leaves_validation_open(config)


Stage = tuple[Callable[[Draft], object], ...]

# fmt: off
DEVICES: Stage = (
    Fill("precision", lambda d: devices.auto_precision(d.hardware)),
    Fill("xla", lambda d: devices.auto_xla(d.config, d.hardware)),
    Adjust("augment_on", lambda d: devices.choose_augment_on(d.config, d.hardware)),
    Draft.keep_stored,
    Adjust("accept", lambda d: reading.accepted_for_known_data(d.config.accept) if d.stored else d.config.accept),
    Adjust("norm_size", lambda d: d.config.norm_size if "norm_size" in d.kept else batch.fitted_norm_size(d.config)),
    Adjust("part_size", lambda d: d.config.part_size if "norm_size" in d.kept else batch.fitted_part_size(d.config)),
    lambda d: batch.check_batch(d.config),
)
DATA: Stage = (
    # What the task's class decides. A mistake here is answered before the data is read.
    Adjust("model", lambda d: network.choose_model(d.config, d.kind.default_model, d.stored), kept=True),
    Fill("augment", lambda d: d.kind.augmentations[0], kept=True),
    Fill("best_metric", lambda d: (*d.kind.metrics, "loss")[0]),
    Fill("decay_for", lambda d: None if d.config.train_for == "0" else d.config.train_for, kept=True),
    Adjust("model_option", lambda d: complete_options(d.config.model, d.config.model_option), kept=True),
    Adjust("label_smoothing", lambda d: rules.choose_label_smoothing(d.config, d.kind)),
    lambda d: network.spec_of(d.config),
    lambda d: rules.check_metric_and_fold(d.config, d.kind),
    Draft.make_task,
    Adjust("best_metric", lambda d: rules.choose_best_metric(d.task, d.stored)),

    # What the training data decides, as it is read.
    lambda d: d.source,
    Fill("pixel_range", lambda d: images.choose_pixel_range(d.source, d.sample), kept=True),
    Fill("alpha", lambda d: images.choose_alpha(d.source, d.sample), kept=True),
    Fill("group_column", lambda d: group_column_of(d.source), kept=True),
    Fill("val_data", lambda d: rules.choose_val_data(d.config, d.source)),
    Fill("val_fraction", lambda d: rules.choose_val_fraction(d.config, d.source, d.stored), kept=_same_hold_out),
    Adjust("classes", lambda d: rules.usable_classes(d.config, d.source), kept=True),
    Draft.choose_classes,
    Adjust("image_size", lambda d: images.choose_size(d.task, d.source, d.stored), kept=True),
    lambda d: try_own_augmentation(d.config),
    Draft.make_task,  # Again, since `__init__` takes the classes.
    Adjust("augment", lambda d: images.fitted_augment(d.task, d.source, d.stored)),
    Fill("resize", lambda d: images.choose_resize(d.task, d.source, d.sample), kept=True),
    Adjust("eval_crop", lambda d: images.fitted_eval_crop(d.task, d.source, d.stored), kept=True),

    # What the examples decide, once they are divided.
    Draft.read_declared_validation,
    Fill("val_fraction", lambda d: rules.default_val_fraction(d.config) if d.declared is None else None),
    Draft.divide_data,
    Fill("eval_crop", lambda d: default_eval_crop(d.task, d.data.train)),
    Adjust("task_option", lambda d: rules.choose_task_options(d.task, d.data, d.stored), kept=True),
    Fill("mirror", lambda d: images.choose_mirror(d.task, d.data.sides), kept=True),
    Adjust("log_every", lambda d: StepIntervals(d.config, len(d.data.train)).log_every(d.stored)),
)
MODEL: Stage = (
    lambda d: memory.refuse_impossible_batch(d.config.batch_size // d.hardware.workers, d.config),
    Draft.build_model,
    Adjust("eval_crop", lambda d: images.published_eval_crop(d.task, d.data.train, d.weights)),
    Adjust("normalize", lambda d: network.choose_normalization(d.model, d.config, d.weights, d.stored), kept=True),
    Fill("interpolation", lambda d: images.choose_interpolation(d.weights), kept=True),
    Draft.check_outputs,
    lambda d: network.choose_what_learns(d.model, d.config),
    Adjust("cache_features", lambda d: features.choose_caching(d.task, d.data, d.model, d.hardware.workers), kept=True),
    Draft.make_replicas,
    Adjust("norm_size", lambda d: batch.choose_norm_size(d.config, d.replicas.network), kept=_same_groups),
    Adjust("part_size", lambda d: batch.choose_part_size(
        d.real_task() if d.config.accum_steps == "auto" else d.task,  # Only a trial traces the task.
        d.data.train, d.replicas, resumed=bool(d.stored)), kept=_same_parts),
    Adjust("accum_steps", lambda d: None, kept=_same_parts),  # The part size says it, on any number of devices.
    lambda d: network.set_statistics_momentum(d.model, d.config),
)
# fmt: on
RULES = [row for row in (*DEVICES, *DATA, *MODEL) if isinstance(row, Adjust)]


def kept_values(config: Config, stored: StoredRun) -> dict[str, Any]:
    """Returns the stored values that a run keeps when it is resumed with these settings."""
    return {rule.setting: stored.resolved[rule.setting] for rule in RULES if rule.is_kept(config, stored)}


def _rules_for(*settings: str) -> list[Adjust]:
    return [rule for rule in RULES if rule.setting in settings]


def draft_task(config: Config) -> Task:
    """Returns a task without classes, for a command that only reads data with it."""
    return Draft(config).run([*_rules_for("label_smoothing"), Draft.make_task]).task


def resolve_only(task: Task, source: Source, *settings: str) -> Resolved:
    """Works out these settings of a `draft_task`, from data that it has read. Returns its new config."""
    draft = Draft(task.config)
    draft.task, draft.source = task, source
    return draft.run(_rules_for(*settings)).config


def reopen(stored: StoredRun, **changes: Any) -> tuple[Resolved, Hardware]:
    """Returns a trained run's settings with these changes, and the devices that they ask for."""
    draft = Draft(Resolved.of(Config(), **stored.resolved | changes, ever_asked=stored.asked))
    draft.hardware = devices.open_devices(draft.config)
    return draft.run(_rules_for("precision", "xla", "augment_on")).config, draft.hardware


def variant(task: Task, **changes: Any) -> Task:
    """Returns a copy of a run's task with other settings, such as no cache for a measurement. No rule runs again.

    With another `image_size` it is a new task, since grids and anchors follow from that.
    """
    config = Resolved.of(task.config, **changes)
    if "image_size" in changes:
        return type(task)(config, task.classes, task.class_names)
    task = copy.copy(task)
    task.config = config
    return task
