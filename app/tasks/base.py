"""What a task says about its data, its model and its loss. The defaults suit one label an image."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, cast, get_args, get_origin

import keras
import numpy as np
import tensorflow as tf

from ..config import Config, Resolved
from ..config.hints import did_you_mean
from ..config.train import AUGMENTATIONS
from ..data import synthetic
from ..data.classes import choose_classes, with_classes
from ..data.formats.listing.groups import groups_of
from ..data.formats.options import ReadOptions, Wanted
from ..data.source import Source
from ..data.transforms import Example, Transform, geometry, mixing
from ..data.transforms.crops import Fitted, ResizedCrop
from ..engine import uniform_by_example
from ..errors import UsageError
from ..models.catalog import check_output_size
from ..models.errors import ModelError
from ..models.spec import InputShape, ModelSpec
from ..models.surgery.graph import tensors_of
from ..models.weights.loading import use_only
from .presentation import Presentation, Rows
from .serving.hooks import Serving, resize_mode

RESIZED_CROPS = ("resized_crop", "randaugment")
AIDS = ("mixup", "cutmix", "label_smoothing", "balance")
MIXING_LANE = 2**31  # Far from any that a subclass would take.
NEEDS = {"labels": "a label for each image", "values": "numbers"}
HAS = {
    "tags": "tags; try --task=multilabel",
    "values": "numbers; try --task=regression",
    "boxes": "boxes; try --recipe=detect or --task=detection",
    "masks": "masks; try --recipe=segment",
}
HAS_NOTHING = "no labels; name the file that lists them, or put the images in a folder for each class"


class Task(Serving, Presentation):
    """What is learned from the images. Subclass it, write `score`, and override whatever else differs.

    The hooks below are in the order in which a run calls them. Those of `Objective` give the loss, those of `Serving`
    predict and export, and those of `Presentation` show the results. None touches a tape, a loss scale or a strategy.

    A run works out its settings with drafts of the task, and then makes the one that trains. So keep what you learn of
    the data in `observe`.

    Attributes:
        config: The run's settings.
        classes: The labels as the data spells them. A label's number is its position here.
        class_names: The same classes as people see them.
        options: An instance of `Options`.
    """

    target_kind: ClassVar[Wanted] = "labels"  # What the examples must have.
    default_model: ClassVar[str] = "small_cnn"  # Without --model.
    augmentations: ClassVar[tuple[str, ...]] = AUGMENTATIONS  # Those that keep the label true; the default first.
    aids: ClassVar[tuple[str, ...]] = ()  # Which of AIDS it honours. The others are refused.
    metrics: ClassVar[tuple[str, ...]] = ()  # The first picks the best checkpoint. Without any, the loss does.
    directions: ClassVar[Mapping[str, str]] = {}  # "max" or "min", for each metric whose name does not tell.
    unused_settings: ClassVar[tuple[str, ...]] = ("ignore_regions", "coco_limit")  # Giving one draws a warning.
    takes_logits: ClassVar[bool] = False  # The loss takes raw outputs, so a last activation is refused.
    _built_on: keras.Model | None = None  # The network of --model, if `build_model` made another from its layers.
    _evaluated: keras.Model  # What the evaluator runs, for `records` that need more than one call of it.

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option`, with their defaults. A `Literal` lists a key's choices."""

    def __init__(self, config: Config, classes: Sequence[str] = (), class_names: Sequence[str] = ()) -> None:
        self.config = cast(Resolved, config)  # A draft's is not yet settled.
        self.classes, self.class_names = tuple(classes), tuple(class_names or classes)
        self.options: Any = _parse_options(self.Options, config)
        if config.augment not in (None, *self.augmentations) and not config.has_own_augmentation:
            raise UsageError(
                f"--augment={config.augment} would not keep the labels of --task={config.task} true. "
                f"Choose from {', '.join(self.augmentations)}."
            )
        for aid in AIDS:
            if getattr(config, aid) not in (0, "none") and aid not in self.aids:
                off = "none" if aid == "balance" else 0  # A recipe or a stored run may have set it.
                raise UsageError(f"--{aid} does not suit the labels of --task={config.task}. Pass --{aid}={off}.")

    # Reading the data

    def wanted(self) -> Wanted:
        """Returns what to read where the data offers a choice: `labels`, `boxes`, `images`, `tags` or `values`.

        The last two read a row for each example into `Source.targets`, with a column for each class.
        """
        return self.target_kind

    def adjust_reading(self, options: ReadOptions) -> ReadOptions:
        """Returns how to read a split: as the settings say, with whatever the task's `options` add."""
        return options

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        """Returns the examples of `--train_data=synthetic` at this size, for the split `train` or `val`."""
        return synthetic.shapes(size, split)

    def labels_are_classes(self, source: Source) -> bool:
        """Returns whether to refuse training data whose labels look like no classes."""
        return source.boxes is not None

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        """Returns the training data's classes in the order of the model's outputs, or `()`. A run stores them."""
        require_target(self, source)
        return choose_classes(source, self.config.classes)

    def _turns(self, source: Source) -> bool:
        """Returns whether `transform` turns these images by any angle, which loses their corners."""
        return False

    def fit_size(self, size: geometry.Size, source: Source) -> geometry.Size:
        """Returns the size to train at, from --image_size and the training data. A run stores it."""
        return size

    def select(self, source: Source) -> Source:
        """Returns what is used of the training or validation data, labelled by `classes`."""
        require_target(self, source)
        return with_classes(source, self.classes, drop_others=bool(self.config.classes))

    def groups(self, source: Source) -> np.ndarray | None:
        """Returns a number for each example, or None. The hold-out keeps equal numbers on one side.

        It also keeps the groups of --group_column together, whatever this returns.
        """
        return None

    def strata(self, source: Source) -> np.ndarray | None:
        """Returns a number from 0 for each example, or None. The hold-out takes the same share of each number."""
        if self.target_kind == "labels":
            return source.labels
        groups = groups_of(source)
        return source.target.strata(len(source) if groups is None else len(np.unique(groups)))

    def examples(self, source: Source) -> Source:
        """Returns the examples to go through, which may be more or fewer, for each side of the hold-out."""
        return source

    def _options_for(self, train: Source, val: Source | None) -> dict[str, Any]:
        """Returns the keys of --task_option that follow from a new run's examples."""
        return {}

    def _mirrored_classes(self, train: Source) -> tuple[int, int] | None:
        """Returns two classes that the targets show to be each other's mirror image, if there are any."""
        return None

    # The model

    @property
    def num_outputs(self) -> int:
        """The size of the model's head. By default it has an output for each class."""
        return len(self.classes)

    @property
    def model_input_shape(self) -> InputShape:
        """The height, width and channels that the model is built for. A side of None takes any size."""
        height, width = (None, None) if self.framing.native_size else self.config.size
        return height, width, self.config.channels

    def build_model(self, spec: ModelSpec) -> keras.Model:
        """Returns the model to train, from what --model names. The run's seed and precision are in force.

        For a head of your own, put it on `spec.features(self.model_input_shape)`. Every command that needs the model
        calls this, so it must give the same layers each time.
        """
        return spec.build(self.model_input_shape, self.num_outputs)

    def check_outputs(self, model: keras.Model) -> None:
        """Raises if `score` could not use the outputs of the model that `build_model` returned."""
        check_model(self, model)

    def _initialise(self, model: keras.Model, train: Source) -> None:
        """Sets the first weights that follow from the training examples, before those of --init_from are loaded."""

    def load_first_weights(self, load: Callable[[keras.Model], list[str]], model: keras.Model) -> list[str]:
        """Fills the model from --init_from by calling `load`, and returns the notes for the log that it gives.

        By default the weights fill the whole model, or else the network of --model that `build_model` built it on.
        """
        try:
            return load(model)
        except ModelError as as_whole:
            if self._built_on is None:
                raise
            use_only(self._built_on, model.weights)
            try:
                return [*load(self._built_on), "The layers that the task adds start from random weights."]
            except ModelError as as_part:
                raise ModelError(f"As the backbone's: {as_part}\nAs the whole model's: {as_whole}") from None

    # Training and evaluation

    @functools.cached_property
    def whole_batch(self) -> bool | None:  # type: ignore[override]
        """Whether `score` compares examples. No built-in one does, and of your own the engine finds out."""
        return None if overrides(self, "score") else False

    @functools.cached_property
    def group_size(self) -> int:  # type: ignore[override]
        """How many consecutive examples `prepare` must see together: those that --mixup and --cutmix mix."""
        config = self.config
        if not (config.mixup or config.cutmix):
            return 1
        within_norm = isinstance(config.norm_size, int) and config.norm_size > 1
        return mixing.smallest_group(int(config.norm_size) if within_norm else config.batch_size)

    def observe(self, train: Source) -> None:
        """Learns what the loss needs of the training examples, such as class weights, before the step is traced."""

    def observe_validation(self, val: Source) -> None:
        """Learns what `records` and `summarise` need of the validation examples, before evaluation is traced."""

    def transform(self, source: Source, training: bool) -> Transform:
        """Returns the `Transform` that makes a model's example from an image. Called once for each stream."""
        config = self.config
        augment, crop = config.augment if training else "none", config.eval_crop or 1.0
        both: dict[str, Any] = {"mode": resize_mode(self), "shrink_to": config.shrink_to}
        both["max_objects"] = source.target.most_objects()
        if augment in RESIZED_CROPS:
            return ResizedCrop(
                config.size, config.min_crop_area, augment == "randaugment", canvas=config.canvas, **both
            )
        flip, shift = augment in ("flip", "crop"), augment == "crop"
        return Fitted(config.size, crop, flip, shift, reflect=config.max_shift, **both)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        """Returns the model's inputs and the targets for `score`, from a part as `transform` made it. Traced.

        By default those are the normalised `image`, and all else: `label` and the columns of `Source.targets`.
        Randomness must come from `seed`, through stateless ops.
        """
        return self.normalise(batch["image"]), {name: value for name, value in batch.items() if name != "image"}

    def summarise(self, records: Rows) -> dict[str, Any]:
        """Returns the metrics that are not means, from the `records`, `loss` and metrics of all examples. Eager."""
        return {}

    def fit_to_validation(self, records: Rows) -> None:
        """Fits something to the validation data, such as a threshold. Each call must start afresh.

        Before each `summarise` of that data it gets all folds but one, for each fold in turn, so that no example is
        scored by a fit that saw it. In training it then gets all the examples, and that fit is kept.
        """

    def decisions(self, records: Rows) -> Rows:
        """Returns what the last fit makes of each example of the fold that it did not see.

        `summarise` finds those columns in its `records`. Without any, a score that depends on the fit is the mean of
        the folds' scores.
        """
        return {}

    def to_remember(self) -> dict[str, Any]:
        """Returns JSON for each checkpoint to keep with the weights, such as a scale or thresholds."""
        return {}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        """Takes back what `to_remember` returned, when that checkpoint is loaded and before anything is traced.

        On a resume it follows `observe`. With --init_from it may come from another task with the same classes.
        """


def overrides(task: Task, hook: str) -> bool:
    """Returns whether the user's own class defines this method."""
    return not getattr(type(task), hook).__module__.startswith(f"{__package__}.")


def require_target(task: Task, source: Source) -> None:
    """Raises a `UsageError` unless the examples have the task's `target_kind`, or the kind that it `wanted`."""
    kind, found = task.target_kind, source.target.kind
    if found in (kind, task.wanted()) or (kind == "labels" and source.labels is not None):
        return
    has = f"({source.format}) has none" if kind in ("boxes", "masks") else f"has {HAS.get(found, HAS_NOTHING)}"
    raise UsageError(f"--task={task.config.task} needs {NEEDS.get(kind, kind)}, but {source.where(0)} {has}.")


def check_model(task: Task, model: keras.Model, *, auxiliary_heads: bool = False) -> None:
    """Raises unless the task can feed the model's inputs and score its outputs."""
    config, example = task.config, "docs/models.md has an example"
    inputs, outputs = (tensors_of(getattr(model, side, None)) for side in ("input", "output"))
    if len(inputs) > 1 and not overrides(task, "prepare"):
        raise UsageError(
            f"--model={config.model} takes {len(inputs)} inputs ({', '.join(tensor.name for tensor in inputs)}), and "
            f"--task={config.task} gives only the images. Subclass the task, return all inputs from its `prepare`, and "
            f"pass --task=FILE.py:NAME; {example}."
        )
    if len(outputs) > 1 and overrides(task, "score"):
        return
    if len(outputs) > 1 and not auxiliary_heads:
        raise UsageError(
            f"--model={config.model} gives {len(outputs)} outputs, and --task={config.task} scores one. Return only "
            f"that one, or pass --task=FILE.py:NAME for a task whose `score` takes them all; {example}."
        )
    check_output_size(config.model or "", model, task.num_outputs)


def mixed(task: Task, images: tf.Tensor, shares: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Applies any --mixup and --cutmix to the images, and to each one's share of each class. Traced."""
    if not (task.config.mixup or task.config.cutmix):
        return images, shares
    with tf.init_scope():
        mixer = mixing.Mixer(task.config.mixup, task.config.cutmix, task.group_size)
    return mixer(images, shares, uniform_by_example(seed, [images.shape[0], mixing.MIXING_DRAWS], MIXING_LANE))


def _parse_options(options: Any, config: Config) -> Any:
    known = {entry.name: entry for entry in fields(options)}
    for key, value in config.task_option.items():
        if key not in known:
            listed = f"It has {', '.join(known)}." if known else "It has none."
            raise UsageError(f"--task={config.task} has no option {key}.{did_you_mean(key, list(known))} {listed}")
        default, kind = known[key].default, type(known[key].default)
        if kind in (bool, int, float, str) and type(value) is not kind and (kind, type(value)) != (float, int):
            raise UsageError(f"--task_option={key}={value}: give a value like its default, {default!r}.")
        if get_origin(known[key].type) is Literal and value not in (choices := get_args(known[key].type)):
            raise UsageError(f"--task_option={key}={value}: choose from {', '.join(map(str, choices))}.")
    return options(**config.task_option)
