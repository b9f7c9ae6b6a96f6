"""What a task says about data, the model, scoring and results. The defaults suit one label an image."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from ..config import AUGMENTATIONS, Config
from ..config.fields import did_you_mean
from ..data import synthetic
from ..data.classes import choose_classes, with_classes
from ..data.formats.options import Wanted
from ..data.source import Source
from ..data.transforms import Example, Fitted, ResizedCrop, Transform, geometry
from ..engine import Objective
from ..errors import UsageError
from .serving import preprocessing

log = logging.getLogger(__name__)

Rows = dict[str, np.ndarray]
Line = dict[str, Any]  # What `predict` says of one image, as JSON.
RESIZED_CROPS = ("resized_crop", "randaugment")
LOWER_IS_BETTER = re.compile(
    r"(loss|error)$|(^|_)(mae|r?mse|mape|r?msle|err|nll|distance|perplexity)(_|$)", re.IGNORECASE
)
CAPTION_CELLS = 4
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Marks(NamedTuple):
    """What to show with an example. Boxes are (ymin, xmin, ymax, xmax), as fractions of its image."""

    caption: str
    true_boxes: Sequence[Sequence[float]] = ()
    found_boxes: Sequence[Sequence[float]] = ()


class Prediction(NamedTuple):
    found: Rows  # What `decode` gave: one row for the image, or one for each of its windows.
    size: geometry.Size  # The upright image's own, before any --shrink_to.
    windows: np.ndarray | None = None  # As fractions of the image, like the boxes of `Marks`.

    def in_pixels(self, boxes: np.ndarray) -> list[list[float]]:
        """From such fractions to (xmin, ymin, xmax, ymax)."""
        return (boxes * np.tile(self.size, 2))[:, [1, 0, 3, 2]].tolist()


class Overlay(NamedTuple):
    """What `predict --draw` does to an image. Boxes are (xmin, ymin, xmax, ymax) in its pixels."""

    caption: str = ""
    boxes: Sequence[Sequence[float]] = ()
    box_captions: Sequence[str] = ()
    given_boxes: Sequence[Sequence[float]] = ()
    turn: float = 0.0  # Degrees, counter-clockwise.


class Task(Objective):
    """Subclass it, write `score`, and override what else differs. It never touches a tape, a scale or a strategy.

    A task is made twice: first to read the data, and again with the classes, once every setting is worked out.
    """

    description: ClassVar[str] = ""
    default_model: ClassVar[str] = "small_cnn"
    augmentations: ClassVar[tuple[str, ...]] = AUGMENTATIONS  # Those that keep the label true; the default first.
    aids: ClassVar[tuple[str, ...]] = ()  # Which of mixup, cutmix, label_smoothing and balance it honours.
    metrics: ClassVar[tuple[str, ...]] = ()  # The first picks the best checkpoint. Without any, the loss does.
    directions: ClassVar[Mapping[str, str]] = {}  # For each metric, "max" or "min": which way it improves.
    unused_settings: ClassVar[tuple[str, ...]] = ("ignore_regions",)  # Giving one of these draws a warning.
    takes_logits: ClassVar[bool] = False  # The loss applies a softmax, so the model must end without an activation.
    native_size: ClassVar[bool] = False  # Evaluation takes each image at its own size, one at a time.

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option`, with their defaults."""

    def __init__(self, config: Config, classes: Sequence[str] = (), class_names: Sequence[str] = ()) -> None:
        self.config, self.classes, self.class_names = config, tuple(classes), tuple(class_names or classes)
        self.options: Any = _parse_options(self.Options, config)
        if config.augment not in (None, *self.augmentations):
            raise UsageError(
                f"--augment={config.augment} would not keep the labels of --task={config.task} true. "
                f"Choose from {', '.join(self.augmentations)}."
            )
        for aid in ("mixup", "cutmix", "label_smoothing", "balance"):
            if getattr(config, aid) not in (0, "none") and aid not in self.aids:
                off = "none" if aid == "balance" else 0  # A recipe or a stored run may have set it.
                raise UsageError(f"--{aid} does not suit the labels of --task={config.task}. Pass --{aid}={off}.")

    # Data

    def wanted(self) -> Wanted:
        """What to read where the data offers a choice: `labels`, `boxes`, or just `images`."""
        return "boxes" if self.native_size else "labels"

    def labels_are_classes(self, source: Source) -> bool:
        """If so, labels that look like measurements, coordinates or combinations of others draw a warning."""
        return source.boxes is not None

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        return synthetic.shapes(size, split)

    def own_size(self, source: Source) -> bool:
        """Whether images that are all of one small size should set the default image size."""
        return True

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        """From the training data."""
        self.require_labels(source)
        return choose_classes(source, self.config.classes)

    def select(self, source: Source) -> Source:
        """What of a source is used, with its labels numbered by `classes`."""
        self.require_labels(source)
        return with_classes(source, self.classes, drop_others=bool(self.config.classes))

    def groups(self, source: Source) -> np.ndarray | None:
        """Examples with one number stay on one side when validation data is held out."""
        return None

    def stratified(self, source: Source) -> bool:
        return True

    def examples(self, source: Source) -> Source:
        """After the hold-out: the examples that a run goes through."""
        return source

    def observe(self, train: Source) -> None:
        """Sees the training examples before the step is traced."""

    def default_eval_crop(self, source: Source) -> float:
        return 0.875 if self.config.augment in RESIZED_CROPS else 1.0

    def transform(self, source: Source, training: bool) -> Transform:
        config = self.config
        augment, crop = config.augment if training else "none", config.eval_crop or 1.0
        if augment in RESIZED_CROPS:
            return ResizedCrop(config.size, config.min_crop_area, augment == "randaugment", shrink_to=config.shrink_to)
        return Fitted(config.size, crop, flip=augment != "none", shift=augment == "crop", shrink_to=config.shrink_to)

    def require_labels(self, source: Source) -> None:
        if source.labels is None:
            unlabelled = "no labels; name the file that lists them, or put the images in a folder for each class"
            has = "boxes; try --task=detection" if source.boxes else unlabelled
            raise UsageError(
                f"--task={self.config.task} needs a label for each image, but {source.where(0)} has {has}."
            )

    # The model and its score; see Objective

    @property
    def num_outputs(self) -> int:
        return len(self.classes)

    def normalise(self, images: tf.Tensor) -> tf.Tensor:
        return preprocessing.normalise(images, self.config.normalize or "unit")

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        return self.normalise(batch["image"]), {name: value for name, value in batch.items() if name != "image"}

    def summarise(self, records: Rows) -> dict[str, Any]:
        """Eager: the metrics that are not means, from the `records` of all examples."""
        return {}

    def maximises(self, metric: str) -> bool:
        """By `directions`. A metric that is not among them is judged by its name, and the log says how."""
        direction = self.directions.get(metric)
        if direction is None:
            direction = "min" if LOWER_IS_BETTER.search(metric) else "max"
            if not metric.endswith(("loss", "error", "accuracy")):
                log.warning(
                    "The task does not say which way %s improves, so its %s is taken as the best. "
                    "Say so in the task: directions = {%r: %r}",
                    *(metric, {"min": "lowest", "max": "highest"}[direction], metric, direction),
                )
        if direction not in ("min", "max"):
            raise UsageError(f"The task gives {metric} the direction {direction!r}. Give 'min' or 'max'.")
        return direction == "max"

    # After training

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        """Traced and exported: from uint8 images of any one size to the uint8 images that evaluation gives."""
        return preprocessing.fit(images, self.config.size, self.config.eval_crop or 1.0)

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Traced and exported: what a user wants of the model's outputs. Only `keras.ops` can go into a .keras file.

        `images` are those after `preprocess`, or those before it in a task of `native_size`.
        """
        return {"outputs": outputs}

    def infer(self, network: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Traced: all that an export holds."""
        prepared = self.preprocess(images)
        return self.decode(network(self.normalise(prepared)), images if self.native_size else prepared)

    def difference(self, expected: Rows, actual: Rows) -> float:
        """Between two results of `decode` for one image, on a scale where 1 is a wholly different answer."""
        gaps = (
            np.abs(1.0 * actual[name] - value).max() / max(1, np.abs(value).max()) for name, value in expected.items()
        )
        return float(np.max(list(gaps)))

    def window_transform(self) -> Transform | None:
        """If `predict` works on the boxes that come with its input: what cuts one of them out."""
        return None

    def keep_scores_from(self, threshold: float) -> None:
        """Hears --score_threshold before `decode` is traced."""

    def line(self, prediction: Prediction) -> Line:
        return {name: rows[0].tolist() for name, rows in prediction.found.items()}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        """A line in a CSV file. There is at least one row, and all rows of a run have the same columns."""
        row: dict[str, Any] = {}
        for name, value in line.items():
            row |= {f"{name}_{i}": cell for i, cell in enumerate(np.ravel(value))} if np.ndim(value) else {name: value}
        return [row]

    def overlay(self, line: Line) -> Overlay:
        cells = list(self.table_rows(line)[0].items())[:CAPTION_CELLS]
        return Overlay(", ".join(f"{k} {v:.3g}" if isinstance(v, float) else f"{k} {v}" for k, v in cells))

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        """For one example as the model sees it, and its row of `records` if it has been scored."""
        return Marks(self.class_names[int(example["label"])] if "label" in example and self.classes else "")

    def badness(self, records: Rows) -> np.ndarray:
        """Ranks the examples for the report. Those at 0 are not mistakes."""
        return records["loss"]

    def charts(self, records: Rows) -> dict[str, Any]:
        """For the report, any of `confusion`, `precision_recall` and `spread`; docs/run-format.md has their form."""
        return {}


def box_rows(line: Line) -> list[dict[str, Any]]:
    """A row for each box, or an empty one for an image without any."""
    boxes = zip(line["labels"], line["scores"], line["boxes"], strict=True)
    rows = [(label, score, *box) for label, score, box in boxes] or [("",) * 6]
    return [dict(zip(("label", "score", *CORNERS), row, strict=True)) for row in rows]


def spread(title: str, values: np.ndarray, low: float, high: float) -> dict[str, Any]:
    counts, edges = np.histogram(values[np.isfinite(values)], 36, (low, high))
    return {"spread": {"title": title, "edges": edges.tolist(), "counts": counts.tolist()}}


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
