"""Joins the data, the model and the engine for one set of settings."""

import logging
from dataclasses import dataclass

import keras

from ..config import Config
from ..data.pipeline import order
from ..data.pipeline.cache import sample_sizes
from ..data.pipeline.stream import Stream
from ..data.source import Source
from ..engine import Evaluator, Hardware, Replicas, Schedule, Split, TrainStep
from ..engine.feed import local_parts
from ..engine.memory import fitting_split, host_memory
from ..engine.network import Network
from ..errors import UsageError
from ..models import tuning
from ..models.catalog import describe
from ..models.graph import all_layers
from ..run.folder import StoredRun
from ..tasks import Task, find_task
from . import datasets
from . import model as networks
from .datasets import Datasets
from .declared_split import declared_validation
from .intervals import Cadence
from .streams import feed_of, transform_of
from .unused import warn_of_unused

log = logging.getLogger(__name__)

SMALLEST_GOOD_PART = 8


@dataclass(frozen=True)
class Job:
    """A task whose settings have been worked out, and its data."""

    task: Task
    data: Datasets

    @property
    def config(self) -> Config:
        return self.task.config

    @property
    def cadence(self) -> Cadence:
        return Cadence(self.config, len(self.data.train))


def prepare_job(
    config: Config,
    stored: StoredRun | None = None,
    vet: datasets.Vet = datasets.refuse_problems,
    source: Source | None = None,
) -> Job:
    """Reads the data, unless the training `source` is given. A `stored` run keeps its classes."""
    kind = find_task(config.task)
    config = config.with_values(
        model=config.model or kind.default_model,
        augment=config.augment or kind.augmentations[0],
        best_metric=config.best_metric or (*kind.metrics, "loss")[0],
        decay_for=config.decay_for or config.train_for,
    )
    describe(config.model or "")  # A misspelt name is answered before the data is read.
    if kind.metrics and config.best_metric not in ("loss", *kind.metrics):
        raise UsageError(f"--best_metric={config.best_metric} is not one of loss, {', '.join(kind.metrics)}.")
    source = source or datasets.read(kind(config), "train", vet)
    config = datasets.settle_data(config, source)
    same_choice = stored and config.classes == stored.resolved["classes"]
    classes = stored.classes if stored and same_choice else kind(config).choose_classes(source)
    names = stored.class_names if stored and same_choice and "class_names" not in config.asked else None
    names = names or datasets.display_names(config, classes, source.label_names)
    if not config.image_size:
        config = config.with_values(image_size=_default_size(kind(config), source))
    config, declared = declared_validation(kind(config, classes), source, vet)
    data = datasets.load_datasets(kind(config, classes), source, vet, declared)
    config = config.with_values(eval_crop=config.eval_crop or kind(config).default_eval_crop(data.train))
    return Job(kind(config, classes, names), data)


def _default_size(task: Task, source: Source) -> tuple[int, int]:
    side = datasets.usual_side(task)
    sizes = set(sample_sizes(source)) if task.own_size(source) and not task.config.init_from else set()
    return next(iter(sizes)) if len(sizes) == 1 and max(*next(iter(sizes))) <= side else (side, side)


def make_replicas(job: Job, hardware: Hardware, *, load_first_weights: bool = True) -> tuple[Job, Replicas]:
    """The job comes back with its normalisation and its split worked out."""
    config = job.config
    fixed_split = None if config.accum_steps == "auto" else split_of(config, hardware.replicas)
    _refuse_impossible_batch(config.batch_size // hardware.workers, config)
    weights = networks.first_weights(config, job.task.class_names) if load_first_weights else None
    model = networks.build_network(job.task, for_gpu=hardware.on_gpu)
    for note in weights.load_into(model) if weights else ():
        log.info("%s", note)
    job = _with_values(
        job, normalize=networks.choose_normalization(model, config, weights.normalize if weights else None)
    )
    networks.question_outputs(model, job.task)
    warn_of_unused(job.task, any(isinstance(layer, keras.layers.BatchNormalization) for layer in all_layers(model)))
    networks.choose_what_learns(model, config)
    replicas = Replicas(model, hardware, networks.update_rule(model, config))
    split = fixed_split or _largest_split(job, replicas)
    networks.set_statistics_momentum(model, config, split.parts)
    if split.part_size < SMALLEST_GOOD_PART and tuning.has_batch_norm(model):
        log.warning(
            "Batch norm sees only one part, here %d examples, and its statistics are poor under %d. "
            "Use larger parts, or --freeze_bn with pretrained weights.",
            split.part_size,
            SMALLEST_GOOD_PART,
        )
    return _with_values(job, part_size=split.part_size, accum_steps=None), replicas


def _refuse_impossible_batch(images: int, config: Config) -> None:
    """The images of a step are in the host's memory together, beside those of the next."""
    most = max(1, host_memory() // (2 * 3 * config.size[0] * config.size[1]))
    if images > most:
        raise UsageError(
            f"A batch of {images:,} images of {config.size[0]}×{config.size[1]} does not fit in this machine's memory, "
            f"where the limit is {most:,}. Lower --batch_size or --image_size."
        )


def split_of(config: Config, replicas: int) -> Split:
    if config.part_size:
        return Split.of_part_size(config.batch_size, replicas, config.part_size)
    return Split(config.batch_size, replicas, int(config.accum_steps or 1))


def fit_recipe_part(config: Config, replicas: int) -> Config:
    """A recipe's part size gives way to a batch that the user made smaller."""
    if config.part_size and "part_size" not in config.asked and config.batch_size < config.part_size * replicas:
        return config.with_values(part_size=None)
    return config


def make_step(job: Job, replicas: Replicas, stream: Stream, schedule: Schedule) -> TrainStep:
    config = job.config
    split = split_of(config, replicas.hardware.replicas)
    return TrainStep(replicas, job.task, feed_of(stream), split, schedule, seed=config.seed, xla=config.xla == "on")


def make_evaluator(task: Task, network: Network, hardware: Hardware, stream: Stream, part_size: int) -> Evaluator:
    def summarise(records: dict) -> dict:
        stream.bad.check()
        return task.summarise(records)

    part_size, xla = (1, False) if task.native_size else (part_size, task.config.xla == "on")
    _refuse_impossible_batch(part_size * len(hardware.devices), task.config)
    return Evaluator(
        network, hardware, task, feed_of(stream), len(stream.source), part_size, xla=xla, summarise=summarise
    )


def describe_job(job: Job, replicas: Replicas, stream: Stream) -> None:
    config, data, model = job.config, job.data, replicas.network.model
    split = split_of(config, replicas.hardware.replicas)
    examples = f"{len(data.train):,} training and {len(data.val or ()):,} validation examples"
    held_out = f" (--val_fraction={config.val_fraction})" if config.val_fraction else ""
    classes = f", {len(job.task.classes):,} classes" if job.task.classes else ""
    cache = "not cached" if stream.cache is None else "cached" + f" in {config.cache}" * ("/" in config.cache)
    for source in filter(None, (data.train, data.val)):
        datasets.warn_of_blank_images(source, config)
    log.info("Devices  %s, %s, XLA %s", replicas.hardware.describe(), config.precision, config.xla)
    log.info("Data     %s%s%s; %d×%d, %s", examples, held_out, classes, *config.size, cache)
    log.info("Model    %s, %s parameters that learn", config.model, f"{count_parameters(model):,}")
    log.info(
        "Batch    %d = %d device(s) × %d accumulation step(s) × parts of %d",
        *(split.batch_size, split.replicas, split.accum_steps, split.part_size),
    )


def count_parameters(model: keras.Model) -> int:
    return sum(variable.shape.num_elements() for variable in model.trainable_variables)


def _with_values(job: Job, **values: object) -> Job:
    task = type(job.task)(job.config.with_values(**values), job.task.classes, job.task.class_names)
    task.observe(job.data.train)
    return Job(task, job.data)


def _largest_split(job: Job, replicas: Replicas) -> Split:
    train = job.data.train
    stream = Stream(train, transform_of(job.task, train, training=True), order.in_order(len(train)))
    spec = local_parts(replicas.hardware, feed_of(stream), Split(1), 0).element_spec
    split = fitting_split(replicas, job.task, spec, job.config.batch_size, job.config.xla == "on")
    log.info("--accum_steps=auto: parts of %d fit in memory.", split.part_size)
    return split
