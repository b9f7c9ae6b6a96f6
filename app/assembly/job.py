"""The start-up that `train`, `bench` and `find_lr` share: from a request to a job, its step and its evaluator."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..config import Config, Resolved
from ..console import doing
from ..data.pipeline.features import FeatureStream
from ..data.pipeline.stream import Stream
from ..data.source import Source
from ..engine import Evaluator, Replicas, Schedule, TrainStep
from ..engine.devices.hardware import Hardware
from ..engine.feed.feed import Feed
from ..engine.network.network import Network
from ..tasks import Task
from ..tasks.cross_fitting import cross_fitted_scores, fits_to_validation, lacks_fit
from . import resolve
from .datasets import reading
from .datasets.earlier import Earlier
from .datasets.job_data import Datasets, split_problems
from .inputs.augmentation import warn_of_small_canvas
from .inputs.batch import describe_batch, norm_size_for_engine, split_of
from .inputs.features import from_features, head_alone
from .inputs.intervals import StepIntervals
from .inputs.memory import refuse_impossible_batch, refuse_impossible_part
from .inputs.streams import feed_of
from .network.model import count_parameters
from .network.parent_weights import completed
from .teaching import taught

log = logging.getLogger(__name__)

AUGMENTED_ON = {"host": "", "device": ", augmented on the device", "resident": " and augmented on the device"}


@dataclass(frozen=True)
class Job:
    """A task whose settings have been worked out, and its data."""

    task: Task
    data: Datasets

    @property
    def config(self) -> Resolved:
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
    **instead: Any,
) -> tuple[Job, Replicas]:
    """Returns the job that a request makes, with every setting worked out, and its model on the devices.

    `hardware` is that of `open_devices`, if it has been called. `check` may refuse the job once the data is read,
    before the slow work on the model. `instead` are settings that the command puts in place of the request's.
    """
    draft = resolve.Draft(config, resumed)
    draft.set(**instead)
    if hardware:
        draft.given["hardware"] = hardware
    if not load_first_weights:
        draft.given["weights"] = None
    draft.run(resolve.DEVICES).run(resolve.START)
    with doing("Reading the data"):
        data = draft.run(resolve.DATA).data
        check(Job(draft.task, data))
        if not resumed:
            for source in [data.splits["train"]] if draft.config.holds_out else data.splits.values():
                reading.question_blank_images(source, draft.config)
    with doing("Building the model"):
        draft.run(resolve.MODEL)
    data = draft.data = taught(data, draft.task, draft.hardware, pretend=not load_first_weights)
    task = draft.real_task()
    if not draft.hardware.on_gpu:
        refuse_impossible_part(draft.model, task, draft.config.part_size, training=True)
    if draft.weights and draft.weights.memory:
        task.restore_memory(completed(draft.weights.memory, task.to_remember()))
    return Job(task, data), draft.replicas


def prepare_job(
    config: Config,
    earlier: Earlier | None = None,
    validate: reading.Validate = reading.refuse_problems,
    source: Source | None = None,
    **instead: Any,
) -> Job:
    """Returns a job without devices or a model: only the settings that follow from the task and the data are known.

    It reads the training data unless `source` is given. `validate` gets each source as it is read, and may refuse it.
    """
    draft = resolve.Draft(config, earlier, validate)
    draft.set(**instead)
    if source:
        draft.given["source"] = source
    draft.run(resolve.DATA)
    return Job(draft.task, draft.data)


def make_step(
    job: Job, replicas: Replicas, stream: Stream, schedule: Schedule, feed: Feed | None = None, **options: Any
) -> TrainStep:
    """Returns the job's step. A `feed` takes the place of the stream's, and `options` that of the job's settings."""
    config, norm_size = job.config, norm_size_for_engine(job.config, replicas.network)
    task, replicas = head_alone(job.task, replicas) if isinstance(stream, FeatureStream) else (job.task, replicas)
    options = {"seed": config.seed, "xla": config.xla == "on", "norm_size": norm_size} | options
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
    """Returns an evaluator of the stream. If it `tunes`, it fits the task to it; `was_tuned_here` if a run did."""

    def summarise(records: dict) -> dict:
        stream.bad.check()
        fits = tunes or lacks_fit(task)
        if fits or was_tuned_here:
            return cross_fitted_scores(task, records, stream.source, keeps_fit=fits)
        return task.summarise(records)

    if task.config.fit_folds == 1 and fits_to_validation(task) and (tunes or was_tuned_here or lacks_fit(task)):
        log.warning("--fit_folds=1 scores thresholds on the examples that chose them. For fair scores, give it 5.")
    task.observe_validation(stream.source)
    objective, network = from_features(task, network) if isinstance(stream, FeatureStream) else (task, network)
    objective._evaluated, one_by_one = network.model, task.framing.native_size or task.framing.own_size
    part_size, xla = (1, False) if one_by_one else (part_size, task.config.xla == "on")
    refuse_impossible_batch(part_size * len(hardware.devices), task.config)
    if not (hardware.on_gpu or isinstance(stream, FeatureStream)):
        refuse_impossible_part(network.model, task, part_size, training=False)
    feed, examples, batch_size = feed_of(stream), len(stream.source), task.config.batch_size
    return Evaluator(
        network, hardware, objective, feed, examples, part_size, xla=xla, summarise=summarise, batch_size=batch_size
    )


def describe_job(job: Job, step: TrainStep, stream: Stream) -> None:
    """Logs the devices, the data, the model and the batch."""
    config, data, replicas, model = job.config, job.data, step.replicas, step.replicas.network.model
    examples = f"{len(data.train):,} training and {len(data.val or ()):,} validation examples"
    held_out = f" (--val_fraction={config.val_fraction})" if config.val_fraction else ""
    held_out += f" (--fold={config.fold} of --folds={config.folds})" if config.folds else ""
    classes = f", {len(job.task.classes):,} {data.train.target.names_noun}" if job.task.classes else ""
    cache = "not cached" if stream.cache is None else f"cached in {config.cache}" if "/" in config.cache else "cached"
    cache += AUGMENTED_ON[stream.side]
    if isinstance(stream, FeatureStream):
        cache = "the frozen backbone runs once, and its features are cached"
    for problem in split_problems(job.task, data):
        log.warning("%s: %s.", problem.where, problem.what)
    warn_of_small_canvas(config)
    log.info("Devices  %s, %s, XLA %s", replicas.hardware.describe(), config.precision, config.xla)
    log.info("Data     %s%s%s; %d×%d, %s", examples, held_out, classes, *config.size, cache)
    log.info("Model    %s, %s parameters that learn", config.model, f"{count_parameters(model):,}")
    describe_batch(config, step)
