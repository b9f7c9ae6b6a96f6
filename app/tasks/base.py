"""What a task says about its data, its model and its loss. The defaults suit one label an image."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from ..config import AUGMENTATIONS, Config
from ..config.fields import did_you_mean
from ..data import synthetic
from ..data.classes import choose_classes, with_classes
from ..data.formats.options import ReadOptions, Wanted
from ..data.label_matrix import TAGS, VALUES, matrix_kind
from ..data.source import Source
from ..data.transforms import Example, Fitted, ResizedCrop, Transform, geometry, mixing
from ..engine import Objective, uniform_by_example
from ..errors import UsageError
from ..models.catalog import check_output_size
from ..models.errors import ModelError
from ..models.spec import InputShape, ModelSpec
from ..models.weights.loading import use_only
from .connections import check_connections, is_users
from .directions import direction_by_name
from .presentation import CAPTION_CELLS, CORNERS, Line, Marks, Overlay, Prediction, Presentation, Rows, box_rows, spread
from .serving.hooks import Serving

__all__ = ["CAPTION_CELLS", "CORNERS", "Line", "Marks", "Overlay", "Prediction", "Rows", "Task", "box_rows", "spread"]

log = logging.getLogger(__name__)

RESIZED_CROPS = ("resized_crop", "randaugment")
MIXING_LANE = 2**31  # Far from any that a subclass would take.


class Task(Objective, Serving, Presentation):
    """What is learned from the images. Subclass it, write `score`, and override whatever else differs.

    The hooks below are in the order in which a run calls them. Those of `Objective` give the loss, those of `Serving`
    predict and export, and those of `Presentation` show the results. None touches a tape, a loss scale or a strategy.

    A run makes its task three times: without classes, to read the data; with them, to choose the examples and build the
    model; and once every setting is worked out, to train. So keep what you learn of the data in `observe`.

    Attributes:
        config: The run's settings.
        classes: The labels as the data spells them. A label's number is its position here.
        class_names: The same classes as people see them.
        options: An instance of `Options`.
    """

    description: ClassVar[str] = ""  # For `tapewright list`.
    default_model: ClassVar[str] = "small_cnn"  # Without --model.
    augmentations: ClassVar[tuple[str, ...]] = AUGMENTATIONS  # Those that keep the label true; the default first.
    aids: ClassVar[tuple[str, ...]] = ()  # Which of mixup, cutmix, label_smoothing and balance it honours.
    metrics: ClassVar[tuple[str, ...]] = ()  # The first picks the best checkpoint. Without any, the loss does.
    directions: ClassVar[Mapping[str, str]] = {}  # For each metric, "max" or "min": which way it improves.
    unused_settings: ClassVar[tuple[str, ...]] = ("ignore_regions", "coco_limit")  # Giving one draws a warning.
    takes_logits: ClassVar[bool] = False  # The loss takes raw outputs, so a last activation is refused.
    auxiliary_heads: ClassVar[bool] = False  # A built-in `score` that takes a model with several outputs.
    native_size: ClassVar[bool] = False  # Evaluation takes each image at its own size, one at a time.
    output_noun: ClassVar[str] = "classes"  # What the log calls `classes`.
    built_on: keras.Model | None = None  # The network of --model, if `build_model` made another model from its layers.

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option`, with their defaults."""

    def __init__(self, config: Config, classes: Sequence[str] = (), class_names: Sequence[str] = ()) -> None:
        self.config, self.classes, self.class_names = config, tuple(classes), tuple(class_names or classes)
        self.options: Any = _parse_options(self.Options, config)
        if config.augment not in (None, *self.augmentations) and not config.has_own_augmentation:
            raise UsageError(
                f"--augment={config.augment} would not keep the labels of --task={config.task} true. "
                f"Choose from {', '.join(self.augmentations)}."
            )
        for aid in ("mixup", "cutmix", "label_smoothing", "balance"):
            if getattr(config, aid) not in (0, "none") and aid not in self.aids:
                off = "none" if aid == "balance" else 0  # A recipe or a stored run may have set it.
                raise UsageError(f"--{aid} does not suit the labels of --task={config.task}. Pass --{aid}={off}.")

    # Reading the data

    def wanted(self) -> Wanted:
        """Called before the data is read. Returns what to read if there is a choice: `labels`, `boxes` or `images`.

        `tags` and `values` read a row for each example into `Source.targets`, with a column for each class.
        """
        return "boxes" if self.native_size else "labels"

    def adjust_reading(self, options: ReadOptions) -> ReadOptions:
        """Called before each split is read. Gets how the settings say to read it, and may add what `options` know."""
        return options

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        """For `--train_data=synthetic`: returns generated examples of this size, for the split `train` or `val`."""
        return synthetic.shapes(size, split)

    def labels_are_classes(self, source: Source) -> bool:
        """Gets the training data as read. If it returns True, labels that look like no classes are refused."""
        return source.boxes is not None

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        """Gets the training data as read, and returns the classes in the order of the model's outputs.

        A run stores them, so it is not called again on a resume. Return `()` for a task without classes.
        """
        self.require_labels(source)
        return choose_classes(source, self.config.classes)

    def check_classes(self, source: Source, classes: Sequence[str]) -> None:
        """On a resume: gets the training data as read, and raises if it would be learned under other names."""

    def own_size(self, source: Source) -> bool:
        """Without --image_size: returns whether training images that are all of one small size should keep it."""
        return True

    def fit_size(self, size: geometry.Size, source: Source) -> geometry.Size:
        """Gets --image_size and the training data as read, and returns the size to train at. A run stores it."""
        return size

    def select(self, source: Source) -> Source:
        """Gets the training data, and then the validation data. Returns what is used, labelled by `classes`."""
        self.require_labels(source)
        return with_classes(source, self.classes, drop_others=bool(self.config.classes))

    def groups(self, source: Source) -> np.ndarray | None:
        """Called when validation data is held out. Returns a number for each example, or None for no groups.

        Examples with the same number, such as crops of one photograph, stay on the same side. So do those of one group
        of --group_column, whatever this returns.
        """
        return None

    def stratified(self, source: Source) -> bool:
        """Called when validation data is held out. Returns whether each class gives up the same share."""
        return True

    def strata(self, source: Source) -> np.ndarray | None:
        """If `stratified`: returns what stands for each example's class, as a number from 0. By default, its label."""
        return source.labels

    def examples(self, source: Source) -> Source:
        """Gets each side after the hold-out, and returns the examples to go through, which may be more or fewer."""
        return source

    def default_eval_crop(self, source: Source) -> float:
        """Without --eval_crop: gets the training examples, and returns the centred share that evaluation sees."""
        return 0.875 if self.config.augment in RESIZED_CROPS else 1.0

    def options_for(self, train: Source, val: Source | None) -> dict[str, Any]:
        """Gets a new run's examples, and returns the keys of --task_option that follow from them, to be stored."""
        return {}

    def require_labels(self, source: Source) -> None:
        """A helper for the hooks above: raises a `UsageError` if the examples have no labels."""
        if source.labels is None:
            has = other_labels(source)
            raise UsageError(
                f"--task={self.config.task} needs a label for each image, but {source.where(0)} has {has}."
            )

    # The model

    @property
    def num_outputs(self) -> int:
        """The size of the model's head. By default it has an output for each class."""
        return len(self.classes)

    @property
    def model_input_shape(self) -> InputShape:
        """The height, width and channels that the model is built for. A side of None takes any size."""
        height, width = (None, None) if self.native_size else self.config.size
        return height, width, self.config.channels

    def build_model(self, spec: ModelSpec) -> keras.Model:
        """Gets what --model names, and returns the model to train, with the run's seed and precision in force.

        For a head of your own, put it on `spec.features(self.model_input_shape)`. Every command that needs the model
        calls this, so it must give the same layers each time.
        """
        return spec.build(self.model_input_shape, self.num_outputs)

    def check_outputs(self, model: keras.Model) -> None:
        """Gets the model that `build_model` returned, and raises if `score` could not use its outputs."""
        check_connections(self, model)
        if not (is_users(self, "score") and len(getattr(model, "outputs", ())) > 1):
            check_output_size(self.config.model or "", model, self.num_outputs)

    def load_first_weights(self, load: Callable[[keras.Model], list[str]], model: keras.Model) -> list[str]:
        """With --init_from: gets a function that fills a model with those weights. Both return notes for the log.

        By default they fill the whole model, or else the network of --model that `build_model` built it on.
        """
        try:
            return load(model)
        except ModelError as as_whole:
            if self.built_on is None:
                raise
            use_only(self.built_on, model.weights)
            try:
                return [*load(self.built_on), "The layers that the task adds start from random weights."]
            except ModelError as as_part:
                raise ModelError(f"As the backbone's: {as_part}\nAs the whole model's: {as_whole}") from None

    # Training and evaluation

    @functools.cached_property
    def whole_batch(self) -> bool | None:  # type: ignore[override]
        """Whether `score` compares examples. No built-in one does, and of your own the engine finds out."""
        return None if is_users(self, "score") else False

    @functools.cached_property
    def group_size(self) -> int:  # type: ignore[override]
        """How many consecutive examples `prepare` must see together: those that --mixup and --cutmix mix."""
        config = self.config
        if not (config.mixup or config.cutmix):
            return 1
        within_norm = isinstance(config.norm_size, int) and config.norm_size > 1
        return mixing.smallest_group(int(config.norm_size) if within_norm else config.batch_size)

    def mixed(self, images: tf.Tensor, shares: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A helper for `prepare`: applies any --mixup and --cutmix to images, and to each one's share of each class."""
        if not (self.config.mixup or self.config.cutmix):
            return images, shares
        with tf.init_scope():
            mixer = mixing.Mixer(self.config.mixup, self.config.cutmix, self.group_size)
        return mixer(images, shares, uniform_by_example(seed, [images.shape[0], mixing.MIXING_DRAWS], MIXING_LANE))

    def observe(self, train: Source) -> None:
        """Gets the training examples just before the step is traced: the place to compute class weights or means."""

    def observe_validation(self, val: Source) -> None:
        """Gets the validation examples just before evaluation is traced: the place to decide what `records` keeps."""

    def maximises(self, metric: str) -> bool:
        """Called once, with --best_metric. Returns whether higher is better: by `directions`, else by its name."""
        direction = self.directions.get(metric) or direction_by_name(metric) or "max"
        if direction not in ("min", "max"):
            raise UsageError(f"The task gives {metric} the direction {direction!r}. Give 'min' or 'max'.")
        return direction == "max"

    def transform(self, source: Source, training: bool) -> Transform:
        """Called once for each stream. Returns the `Transform` that makes a model's example from an image."""
        config = self.config
        augment, crop = config.augment if training else "none", config.eval_crop or 1.0
        both: dict[str, Any] = {"mode": self.resize_mode, "shrink_to": config.shrink_to}
        if augment in RESIZED_CROPS:
            return ResizedCrop(
                config.size, config.min_crop_area, augment == "randaugment", canvas=config.canvas, **both
            )
        return Fitted(config.size, crop, augment in ("flip", "crop"), augment == "crop", **both)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        """Traced: gets a part as `transform` made it, and returns the model's inputs and the targets for `score`.

        By default those are the normalised `image`, and all else: `label` and the columns of `Source.targets`.
        Randomness must come from `seed`, through stateless ops.
        """
        return self.normalise(batch["image"]), {name: value for name, value in batch.items() if name != "image"}

    def summarise(self, records: Rows) -> dict[str, Any]:
        """After each evaluation, in plain Python: gets the `records` of all examples, with `loss` and the metrics.

        Returns the metrics that are not means, such as average precision.
        """
        return {}

    def fit_to_validation(self, records: Rows) -> None:
        """The place to fit something to the validation data, such as a threshold. Each call must start afresh.

        Before each `summarise` of that data it gets all folds but one, for each fold in turn, so that no example is
        scored by a fit that saw it. In training it then gets all the examples, and that fit is kept.
        """

    def decisions(self, records: Rows) -> Rows:
        """Gets the fold that the last fit did not see, and returns what that fit makes of each example.

        `summarise` finds those columns in its `records`. Without any, a score that depends on the fit is the mean of
        the folds' scores.
        """
        return {}

    @property
    def lacks_fit(self) -> bool:
        """Whether `evaluate` should fit to the data that it scores, since the checkpoint holds no fit."""
        return False

    def to_remember(self) -> dict[str, Any]:
        """Called at each save. Returns JSON to keep with the weights, such as a scale or thresholds."""
        return {}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        """Gets what `to_remember` returned, when that checkpoint's weights are loaded and before anything is traced.

        On a resume it follows `observe`. With --init_from it may come from another task with the same classes.
        """


def other_labels(source: Source) -> str:
    """What the examples have, and the remedy, for a task that cannot use them."""
    if kind := matrix_kind(source):
        return {TAGS: "tags; try --task=multilabel", VALUES: "numbers; try --task=regression"}[kind]
    if source.boxes:
        return "boxes; try --recipe=detect or --task=detection"
    return "no labels; name the file that lists them, or put the images in a folder for each class"


def _parse_options(options: Any, config: Config) -> Any:
    defaults = {entry.name: entry.default for entry in fields(options)}
    for key, value in config.task_option.items():
        if key not in defaults:
            known = f"It has {', '.join(defaults)}." if defaults else "It has none."
            raise UsageError(f"--task={config.task} has no option {key}.{did_you_mean(key, list(defaults))} {known}")
        wanted = type(defaults[key])
        if wanted in (bool, int, float, str) and type(value) is not wanted and (wanted, type(value)) != (float, int):
            raise UsageError(f"--task_option={key}={value}: give a value like its default, {defaults[key]!r}.")
    return options(**config.task_option)
