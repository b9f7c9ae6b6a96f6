"""Works out the settings that a request leaves open. The table below is the only place that decides a run's setting.

It runs from top to bottom. Each row gets the `Draft`, `d`, and passes on the inputs that it needs:

    Fill(setting, rule)     sets the setting if it is still None or `auto`.
    Adjust(setting, rule)   sets it in any case, so the rule may overrule a recipe.
    Make(name, function)    makes `d.name`, such as the data or the model, for the rows below.
    Do(function)            checks something, or applies settings to the model.

A resumed run starts from its stored value of each setting that is marked `kept`, unless the user now asks for another.
Where `kept` is a function, that says whether it does.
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
from ..tasks.run_setup import default_eval_crop
from . import rules
from .datasets import reading
from .datasets.earlier import Earlier
from .datasets.job_data import Datasets, declared_validation, load_datasets
from .inputs import batch, features, memory
from .inputs import image_settings as images
from .inputs.augmentation import try_own_augmentation
from .inputs.intervals import StepIntervals
from .network import devices, parent, weight_groups, whitening
from .network import model as network
from .unused import warn_of_unused


class Draft:
    """A run while its settings are worked out. `config` has those so far, and the table's rows make the rest."""

    hardware: Hardware
    task: Task  # Only a draft: `real_task` makes the one that trains.
    source: Source  # The training data, as it was read.
    classes_and_names: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())
    declared: Source | None  # The training data's own validation split, if it serves.
    data: Datasets
    weights: Pretrained | None
    model: keras.Model
    replicas: Replicas

    def __init__(
        self, config: Config, earlier: Earlier | None = None, validate: reading.Validate = reading.refuse_problems
    ) -> None:
        self.config, self.earlier, self.validate = Resolved.of(config), earlier, validate
        self.stored = earlier.stored if earlier else None
        self.kept = kept_values(config, earlier.stored) if earlier else {}
        self.given: dict[str, Any] = {}  # What the caller has already, in place of a `Make` row's.

    def run(self, rows: Iterable["Row"]) -> Self:
        for row in rows:
            row.apply(self)
        return self

    def set(self, **values: Any) -> None:
        self.config = Resolved.of(self.config, **values)
        if hasattr(self, "task"):
            self.task.config = self.config

    @functools.cached_property
    def kind(self) -> type[Task]:
        return find_task(self.config.task)

    @functools.cached_property
    def sample(self) -> Sample:
        return sample_of(self.source)

    def new_task(self) -> Task:
        return self.kind(self.config, *self.classes_and_names)

    def real_task(self) -> Task:
        """Returns a new task with the settings so far, since a user's `__init__` may have kept what it saw of them."""
        task = self.new_task()
        task.observe(self.data.train)
        return task


@dataclass(frozen=True)
class Adjust:
    """A row that sets a setting."""

    setting: str
    rule: Callable[[Draft], object]
    kept: bool | Callable[[Config, StoredRun], bool] = False

    def apply(self, draft: Draft) -> None:
        draft.set(**{self.setting: self.rule(draft)})

    def is_kept(self, config: Config, stored: StoredRun) -> bool:
        if callable(self.kept):
            return self.kept(config, stored)
        return self.kept and _is_unchanged(config, stored, self.setting)


class Fill(Adjust):
    """A row that sets a setting which is still open."""

    def apply(self, draft: Draft) -> None:
        if getattr(draft.config, self.setting) in (None, "auto"):
            super().apply(draft)


@dataclass(frozen=True)
class Make:
    """A row that sets an attribute of the draft."""

    name: str
    make: Callable[[Draft], object]

    def apply(self, draft: Draft) -> None:
        setattr(draft, self.name, draft.given[self.name] if self.name in draft.given else self.make(draft))


@dataclass(frozen=True)
class Do:
    """A row that runs only for its effect."""

    apply: Callable[[Draft], object]


Row = Adjust | Make | Do


def _is_unchanged(config: Config, stored: StoredRun, *names: str) -> bool:
    return all(getattr(config, name) == stored.settings[name] for name in names)


def _same_groups(config: Config, stored: StoredRun) -> bool:
    return _is_unchanged(config, stored, "batch_size", "norm_size", "freeze", "freeze_bn")


def _same_parts(config: Config, stored: StoredRun) -> bool:
    tries_again = config.accum_steps == "auto" and config.allow_change and "accum_steps" in config.asked
    is_unchanged = _same_groups(config, stored) and _is_unchanged(config, stored, "accum_steps", "part_size")
    return is_unchanged and not tries_again


def _same_hold_out(config: Config, stored: StoredRun) -> bool:
    """Returns True if the user names no validation data, so that a split that the data has gained is not used."""
    return reading.leaves_validation_open(config)


# fmt: off
DEVICES: tuple[Row, ...] = (
    Make("hardware", lambda d: devices.open_devices(d.config)),
    Fill("precision", lambda d: devices.auto_precision(d.hardware)),
    Fill("xla", lambda d: devices.auto_xla(d.config, d.hardware)),
    Adjust("augment_on", lambda d: devices.choose_augment_on(d.config, d.hardware)),
)
START: tuple[Row, ...] = (
    # A resumed run takes back what it keeps. A recipe's groups and parts give way to the user's batch.
    Do(lambda d: d.set(**d.kept)),
    Adjust("accept", lambda d: reading.accepted_for_known_data(d.config.accept) if d.stored else d.config.accept),
    Adjust("norm_size", lambda d: batch.fitted_norm_size(d.config, d.kept)),
    Adjust("part_size", lambda d: batch.fitted_part_size(d.config, d.kept)),
    Do(lambda d: batch.check_batch(d.config)),
)
DATA: tuple[Row, ...] = (
    Do(lambda d: d.set(**parent.adopted_settings(d.config, d.stored))),  # What the run of --init_from decides.

    # What the task's class decides. A mistake here is answered before the data is read.
    Adjust("model", lambda d: network.choose_model(d.config, d.kind.default_model, d.stored), kept=True),
    Fill("augment", lambda d: d.kind.augmentations[0], kept=True),
    Adjust("best_metric", lambda d: d.config.best_metric or (*d.kind.metrics, "loss")[0]),
    Adjust("model_option", lambda d: complete_options(d.config.model, d.config.model_option), kept=True),
    Adjust("weight_group", lambda d: weight_groups.choose_groups(d.config)),
    Adjust("label_smoothing", lambda d: rules.choose_label_smoothing(d.config, d.kind)),
    Do(lambda d: network.spec_of(d.config)),  # It refuses an unknown model.
    Do(lambda d: rules.check_metric_and_fold(d.config, d.kind)),
    Make("task", Draft.new_task),
    Adjust("best_metric", lambda d: rules.choose_best_metric(d.task, d.stored)),

    # What the training data decides.
    Make("source", lambda d: reading.read(d.task, "train", d.validate)),
    Fill("pixel_range", lambda d: images.choose_pixel_range(d.source, d.sample), kept=True),
    Fill("alpha", lambda d: images.choose_alpha(d.source, d.sample), kept=True),
    Fill("group_column", lambda d: group_column_of(d.source), kept=True),
    Fill("val_data", lambda d: rules.choose_val_data(d.config, d.source)),
    Fill("val_fraction", lambda d: rules.choose_val_fraction(d.config, d.source, d.stored), kept=_same_hold_out),
    Adjust("classes", lambda d: rules.usable_classes(d.config, d.source), kept=True),
    Make("classes_and_names", lambda d: rules.classes_and_names(d.task, d.source, d.stored)),
    Adjust("image_size", lambda d: images.choose_size(d.task, d.source, d.stored), kept=True),
    Do(lambda d: try_own_augmentation(d.config)),

    # How an image is framed. The task is made again, now with its classes.
    Make("task", Draft.new_task),
    Adjust("augment", lambda d: images.fitted_augment(d.task, d.source, d.stored)),
    Fill("resize", lambda d: images.choose_resize(d.task, d.source, d.sample), kept=True),
    Adjust("eval_crop", lambda d: images.fitted_eval_crop(d.task, d.source, d.stored), kept=True),

    # The split, and what its examples decide.
    Make("declared", lambda d: declared_validation(d.task, d.source, d.validate)),
    Fill("val_fraction", lambda d: rules.default_val_fraction(d.config) if d.declared is None else None),
    Make("data", lambda d: load_datasets(d.task, d.source, d.validate, d.declared, d.earlier)),
    Adjust("batch_size", lambda d: batch.fitted_batch_size(d.config, len(d.data.train), d.kept), kept=True),
    Adjust("train_for", lambda d: StepIntervals(d.config, len(d.data.train)).train_for()),
    Fill("decay_for", lambda d: None if d.config.train_for == "0" else d.config.train_for, kept=True),
    Fill("eval_crop", lambda d: default_eval_crop(d.task, d.data.train)),
    Adjust("task_option", lambda d: rules.choose_task_options(d.task, d.data, d.stored), kept=True),
    Make("task", Draft.new_task),  # With those options.
    Fill("mirror", lambda d: images.choose_mirror(d.task, d.data.sides), kept=True),
    Adjust("log_every", lambda d: StepIntervals(d.config, len(d.data.train)).log_every(d.stored)),
)
MODEL: tuple[Row, ...] = (
    # The model, and what its first weights decide.
    Do(lambda d: memory.refuse_impossible_batch(d.config.batch_size // d.hardware.workers, d.config)),
    Make("weights", lambda d: None if d.stored else network.first_weights(d.config, d.task.class_names)),
    Make("model", lambda d: network.build_network(d.task, for_gpu=d.hardware.on_gpu)),
    Do(lambda d: d.task._initialise(d.model, d.data.train)),
    Do(lambda d: network.load_first_weights(d.weights, d.model, d.task)),
    Adjust("eval_crop", lambda d: images.published_eval_crop(d.task, d.data.train, d.weights)),
    Adjust("normalize", lambda d: network.choose_normalization(d.model, d.config, d.weights, d.stored), kept=True),
    Fill("interpolation", lambda d: images.choose_interpolation(d.weights), kept=True),
    Do(lambda d: None if d.stored else whitening.fit_stem(d.model, d.task, d.data.train)),
    Do(lambda d: network.refuse_last_activation(d.model, d.task, d.stored)),

    # What learns.
    Do(lambda d: network.choose_what_learns(d.model, d.config)),
    Adjust("cache_features", lambda d: features.choose_caching(d.task, d.data, d.model, d.hardware.workers), kept=True),
    Do(lambda d: warn_of_unused(d.task, network.has_batch_norm(d.model), [s.format for s in d.data.splits.values()])),
    Make("replicas", lambda d: Replicas(d.model, d.hardware, weight_groups.with_groups(
        network.update_rule(d.model, d.config), d.model, d.config))),

    # How the batch is divided.
    Adjust("norm_size", lambda d: batch.choose_norm_size(d.config, d.replicas.network), kept=_same_groups),
    Adjust("part_size", lambda d: batch.choose_part_size(
        d.real_task() if d.config.accum_steps == "auto" else d.task,  # Only a trial traces the task.
        d.data.train, d.replicas, resumed=bool(d.stored)), kept=_same_parts),
    Adjust("accum_steps", lambda d: None, kept=_same_parts),  # The part size says it, on any number of devices.
    Do(lambda d: network.set_statistics_momentum(d.model, d.config)),
)
# fmt: on
RULES = [row for row in (*DEVICES, *START, *DATA, *MODEL) if isinstance(row, Adjust)]


def kept_values(config: Config, stored: StoredRun) -> dict[str, Any]:
    """Returns the stored values that a run keeps when it is resumed with these settings."""
    return {rule.setting: stored.resolved[rule.setting] for rule in RULES if rule.is_kept(config, stored)}


def _rules_for(*settings: str) -> list[Adjust]:
    return [rule for rule in RULES if rule.setting in settings]


def draft_task(config: Config) -> Task:
    """Returns a task without classes, for a command that only reads data with it."""
    draft = Draft(config)
    draft.set(**parent.adopted_settings(config, quietly=True))
    return draft.run(_rules_for("label_smoothing")).new_task()


def resolve_only(task: Task, source: Source, *settings: str) -> Resolved:
    """Works out these settings of a `draft_task`, from data that it has read. Returns its new config."""
    draft = Draft(task.config)
    draft.task, draft.source = task, source
    return draft.run(_rules_for(*settings)).config


def reopen(stored: StoredRun, **changes: Any) -> tuple[Resolved, Hardware]:
    """Returns a trained run's settings with these changes, and the devices that they ask for."""
    draft = Draft(Resolved.as_stored(stored.resolved | changes, stored.asked)).run(DEVICES)
    return draft.config, draft.hardware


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
