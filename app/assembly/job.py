"""The start-up that `train`, `bench` and `find_lr` share. Read from the top, it is the order in which settings that
were left open get their values.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from ..config import Config
from ..console import doing
from ..data.images.sample import sample_of
from ..data.pipeline.cache import sample_sizes
from ..data.pipeline.features import FeatureStream
from ..data.pipeline.stream import Stream
from ..data.source import Source
from ..engine import Evaluator, Feed, Hardware, Replicas, Schedule, TrainStep
from ..engine.network.network import Network
from ..errors import UsageError
from ..models.catalog import complete_options
from ..models.surgery.graph import all_layers
from ..tasks import Task, find_task
from ..tasks.cross_fitting import cross_fitted_scores, fits_to_validation
from .best_metric import choose_best_metric
from .datasets import reading
from .datasets.declared_split import declared_validation
from .datasets.earlier import Earlier
from .datasets.job_data import Datasets, load_datasets, split_problems
from .inputs.augment_side import warn_of_small_canvas
from .inputs.augmentation import try_own_augmentation
from .inputs.batch import (
    check_batch,
    choose_norm_size,
    choose_split,
    describe_batch,
    fit_recipe,
    norm_size_for_engine,
    split_of,
)
from .inputs.features import choose_caching, from_features, head_alone
from .inputs.image_settings import (
    settle_conversion,
    settle_eval_crop,
    settle_framing,
    settle_interpolation,
    settle_mirror,
)
from .inputs.intervals import StepIntervals
from .inputs.memory import refuse_impossible_batch, refuse_impossible_part
from .inputs.streams import feed_of
from .kept_settings import keep_resolved
from .network import model as network
from .network.devices import open_devices
from .unused import warn_of_unused

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """A task whose settings have been worked out, and its data."""

    task: Task
    data: Datasets

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def intervals(self) -> StepIntervals:
        """The run's lengths and intervals, in steps."""
        return StepIntervals(self.config, len(self.data.train))


def open_job(
    config: Config,
    hardware: Hardware | None = None,
    resumed: Earlier | None = None,
    *,
    load_first_weights: bool = True,
    check: Callable[[Job], None] = lambda job: None,
) -> tuple[Job, Replicas]:
    """From settings as the user gave them to a job with every setting worked out, and its model on the devices.

    Give `hardware` if `open_devices` has been called already, with the config that it returned.
    `check` may refuse the job once the data is read, before the slow work on the model.
    """
    if hardware is None:
        config, hardware = open_devices(config)  # precision, xla
    config = keep_resolved(config, resumed.stored) if resumed else fit_recipe(config)
    check_batch(config)  # Answered before the data is read.
    with doing("Reading the data"):
        job = prepare_job(config, resumed)
        check(job)
        if not resumed:
            for source in [job.data.train] if job.config.holds_out else job.data.splits.values():
                reading.question_blank_images(source, job.config)
    with doing("Building the model"):
        return make_replicas(job, hardware, load_first_weights=load_first_weights, resumed=bool(resumed))


def prepare_job(
    config: Config,
    earlier: Earlier | None = None,
    validate: reading.Validate = reading.refuse_problems,
    source: Source | None = None,
) -> Job:
    """Works out the settings that follow from the task and the data, and returns the task with its examples.

    It reads the training data unless `source` is given. `validate` gets each source as it is read, and may refuse it.
    An `earlier` run keeps its classes and its split.
    """
    kind, stored = find_task(config.task), earlier.stored if earlier else None
    config = config.with_values(
        model=(stored and config.model) or network.choose_model(config, kind.default_model),
        augment=config.augment or kind.augmentations[0],
        best_metric=config.best_metric or (*kind.metrics, "loss")[0],
        decay_for=config.decay_for or (None if config.train_for == "0" else config.train_for),
    )
    config = config.with_values(model_option=complete_options(config.model or "", config.model_option))
    network.spec_of(config)  # A misspelt name is answered before the data is read.
    if kind.metrics and config.best_metric not in ("loss", *kind.metrics):
        raise UsageError(f"--best_metric={config.best_metric} is not one of loss, {', '.join(kind.metrics)}.")
    reading.check_fold(config)

    reader = kind(config)
    config = reader.config = config.with_values(best_metric=choose_best_metric(reader, stored))
    source = source or reading.read(reader, "train", validate)
    sample = sample_of(source)
    config = settle_conversion(config, source, sample)  # pixel_range, alpha
    config = reader.config = reading.settle_data(config, source, is_new=not stored)  # val_fraction, classes
    same_choice = stored and config.classes == stored.resolved["classes"]
    classes = stored.classes if stored and same_choice else reader.choose_classes(source)
    if same_choice:
        reader.check_classes(source, classes)
    names = stored.class_names if stored and same_choice and "class_names" not in config.asked else None
    names = names or reading.display_names(config, classes, source.label_names)
    size = config.image_size or _default_size(reader, source)
    is_settled = stored and size == stored.resolved["image_size"]
    config = config.with_values(image_size=size if is_settled else reader.fit_size(size, source))
    try_own_augmentation(config)

    task = kind(config, classes, names)
    task.config = config = settle_framing(task, source, sample, stored)  # resize, and a recipe's crops
    task.config, declared = declared_validation(
        task, source, validate
    )  # val_fraction, if the data's own split is unfit
    data = load_datasets(task, source, validate, declared, earlier)
    task.config = task.config.with_values(eval_crop=config.eval_crop or task.default_eval_crop(data.train))
    if not (stored and config.task_option == stored.resolved["task_option"]):
        task.config = task.config.with_values(
            task_option={**task.options_for(data.train, data.val), **config.task_option}
        )
    task.config = settle_mirror(task, data.sides)
    task.config = task.config.with_values(log_every=StepIntervals(task.config, len(data.train)).log_every(stored))
    return Job(task, data)


def make_replicas(
    job: Job, hardware: Hardware, *, load_first_weights: bool = True, resumed: bool = False
) -> tuple[Job, Replicas]:
    """Builds the model on the devices. Returns it, after the job with `normalize` and the batch's cut worked out."""
    config = job.config
    refuse_impossible_batch(config.batch_size // hardware.workers, config)
    weights = network.first_weights(config, job.task.class_names) if load_first_weights and not resumed else None
    model = network.build_network(job.task, for_gpu=hardware.on_gpu)
    if weights:
        network.load_first_weights(weights, model, job.task)
        config = config.with_values(eval_crop=settle_eval_crop(job.task, job.data.train, weights.eval_crop))
    if not (resumed and config.normalize):  # A run that has begun is not questioned again.
        trained_with = weights.normalize if weights else None
        config = config.with_values(normalize=network.choose_normalization(model, config, trained_with))
    config = settle_interpolation(config, weights.interpolation if weights else None)
    if not resumed or config.allow_change:
        network.question_outputs(model, job.task)

    has_batch_norm = any(isinstance(layer, keras.layers.BatchNormalization) for layer in all_layers(model))
    network.choose_what_learns(model, config)
    config = config.with_values(cache_features=choose_caching(job.task, job.data, model, hardware.workers))
    formats = [source.format for source in (job.data.train, job.data.val) if source]
    warn_of_unused(job.task, has_batch_norm, formats, cached_features=config.cache_features == "on")
    replicas = Replicas(model, hardware, network.update_rule(model, config))

    config = job.task.config = config.with_values(norm_size=choose_norm_size(config, replicas.network))
    tried = _ready(job, config).task if config.accum_steps == "auto" else job.task  # Only a trial traces the task.
    split = choose_split(tried, job.data.train, replicas, resumed)
    network.set_statistics_momentum(model, config)
    job = _ready(job, config.with_values(part_size=split.part_size, accum_steps=None))
    if not hardware.on_gpu:
        refuse_impossible_part(model, job.task, split.part_size, training=True)
    if weights and weights.memory:
        job.task.restore_memory(weights.memory)
    return job, replicas


def _default_size(task: Task, source: Source) -> tuple[int, int]:
    side = reading.usual_side(task)
    sizes = set(sample_sizes(source)) if task.own_size(source) and not task.config.init_from else set()
    return next(iter(sizes)) if len(sizes) == 1 and max(*next(iter(sizes))) <= side else (side, side)


def _ready(job: Job, config: Config) -> Job:
    """The task is made anew, since a user's `__init__` may have kept what it saw of the settings."""
    task = type(job.task)(config, job.task.classes, job.task.class_names)
    task.observe(job.data.train)
    return Job(task, job.data)


def make_step(
    job: Job, replicas: Replicas, stream: Stream, schedule: Schedule, feed: Feed | None = None, **options: Any
) -> TrainStep:
    """Returns the job's step. A `feed` takes the place of the stream's, and `options` that of the job's settings."""
    config = job.config
    task, replicas = head_alone(job.task, replicas) if isinstance(stream, FeatureStream) else (job.task, replicas)
    options = {"seed": config.seed, "xla": config.xla == "on", "norm_size": norm_size_for_engine(config)} | options
    return TrainStep(replicas, task, feed or feed_of(stream), split_of(config, replicas.hardware), schedule, **options)


def make_evaluator(
    task: Task,
    network: Network,
    hardware: Hardware,
    stream: Stream,
    part_size: int,
    *,
    tunes: bool = False,
    was_tuned_here: bool = False,
) -> Evaluator:
    """If it `tunes`, each evaluation fits the task to these examples. `was_tuned_here` says that a run did so."""

    def summarise(records: dict) -> dict:
        stream.bad.check()
        fits = tunes or task.lacks_fit
        if fits or was_tuned_here:
            return cross_fitted_scores(task, records, stream.source, keeps_fit=fits)
        return task.summarise(records)

    if task.config.fit_folds == 1 and fits_to_validation(task) and (tunes or was_tuned_here or task.lacks_fit):
        log.warning("--fit_folds=1 scores thresholds on the examples that chose them. For fair scores, give it 5.")
    task.observe_validation(stream.source)
    objective, network = from_features(task, network) if isinstance(stream, FeatureStream) else (task, network)
    part_size, xla = (1, False) if task.native_size else (part_size, task.config.xla == "on")
    refuse_impossible_batch(part_size * len(hardware.devices), task.config)
    if not (hardware.on_gpu or isinstance(stream, FeatureStream)):
        refuse_impossible_part(network.model, task, part_size, training=False)
    feed, examples, batch_size = feed_of(stream), len(stream.source), task.config.batch_size
    return Evaluator(
        network, hardware, objective, feed, examples, part_size, xla=xla, summarise=summarise, batch_size=batch_size
    )


def describe_job(job: Job, step: TrainStep, stream: Stream) -> None:
    config, data, replicas, model = job.config, job.data, step.replicas, step.replicas.network.model
    examples = f"{len(data.train):,} training and {len(data.val or ()):,} validation examples"
    held_out = f" (--val_fraction={config.val_fraction})" if config.val_fraction else ""
    held_out += f" (--fold={config.fold} of --folds={config.folds})" if config.folds else ""
    classes = f", {len(job.task.classes):,} {job.task.output_noun}" if job.task.classes else ""
    cache = "not cached" if stream.cache is None else "cached" + f" in {config.cache}" * ("/" in config.cache)
    cache += {"host": "", "device": ", augmented on the device", "resident": " and augmented on the device"}[
        stream.side
    ]
    if isinstance(stream, FeatureStream):
        cache = "the frozen backbone runs once, and its features are cached"
    for problem in split_problems(job.task, data):
        log.warning("%s: %s.", problem.where, problem.what)
    warn_of_small_canvas(config)
    log.info("Devices  %s, %s, XLA %s", replicas.hardware.describe(), config.precision, config.xla)
    log.info("Data     %s%s%s; %d×%d, %s", examples, held_out, classes, *config.size, cache)
    log.info("Model    %s, %s parameters that learn", config.model, f"{count_parameters(model):,}")
    describe_batch(config, step)


def count_parameters(model: keras.Model) -> int:
    return sum(variable.shape.num_elements() for variable in model.trainable_variables)
