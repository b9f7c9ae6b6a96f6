"""One or several real numbers an image."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf
from keras import ops

from ..config import Config
from ..data import synthetic
from ..data.formats.matrices.values import UNNAMED
from ..data.formats.options import ReadOptions
from ..data.labels import some
from ..data.source import Source
from ..data.targets.numbers import Numbers
from ..data.transforms import Example, geometry
from ..engine import Terms
from ..errors import UsageError
from ..models.surgery.graph import tensors_of
from .base import Task, require_target
from .presentation import CAPTION_CELLS, Line, Marks, Overlay, Prediction, Rows, by_name, score_table
from .teaching import ANSWERS, Teachable, blended

log = logging.getLogger(__name__)

DECIMAL_MARKS = {"auto": None, "point": ".", "comma": ","}
FARTHEST_SCALE = 10  # How many times another run's scale may differ from the data's, and still be kept.
OTHER_UNIT = 8  # Numbers that are this many times larger, and never as small, may be in another unit.
PLOTTED_COLUMNS, PLOTTED_EXAMPLES = 12, 1000

Scale = list[Any]  # A column's unit, and the least, the median and the most of its sizes.


class Regression(Teachable):
    """One or several numbers an image.

    The label columns are the task's `classes`. The model learns them standardised by the training data, and the loss is
    summed over the columns in that scale. Metrics, predictions and exports are in the columns' own units.
    """

    target_kind = "values"
    metrics = ("mae", "rmse", "r2")
    unused_settings: ClassVar[tuple[str, ...]] = (*Task.unused_settings, "temperature")
    takes_logits = True
    flip_invariant = True
    _will_learn = False  # Whether `mean` and `deviation` are those of data that is about to be trained on.

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for regression."""

        loss: Literal["mse", "huber", "mae"] = "mse"  # Outliers pull less on the last two.
        decimal: Literal["auto", "point", "comma"] = "auto"  # The decimal mark in a table.

    def __init__(self, config: Config, classes: Sequence[str] = (), class_names: Sequence[str] = ()) -> None:
        super().__init__(config, classes, class_names)
        self.mean, self.deviation = np.zeros(len(classes), np.float32), np.ones(len(classes), np.float32)
        self._scales: dict[str, Scale] = {}

    def adjust_reading(self, options: ReadOptions) -> ReadOptions:
        return replace(options, decimal_mark=DECIMAL_MARKS[self.options.decimal])

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        return synthetic.measured_discs(size, split)

    def select(self, source: Source) -> Source:
        """Matches the run's columns by name, or else in order if they have none or the user named them."""
        require_target(self, source)
        names, classes = source.label_names, self.classes
        position_of = {name: position for position, name in enumerate(names)}
        if set(classes) <= set(names):
            return self._in_same_units(source, [position_of[name] for name in classes])
        unnamed = _has_unnamed(*names, *classes)
        misplaced = any(name != wanted and name in classes for name, wanted in zip(names, classes, strict=False))
        if len(names) == len(classes) and (unnamed or self.config.label_column) and not misplaced:
            return self._in_same_units(source, range(len(names)))
        raise UsageError(
            f"The run estimates {some(classes)}, but {source.where(0)} has {some(names)}. Rename the columns, or name "
            "them in the run's order with `evaluate --label_column`."
        )

    def observe(self, train: Source) -> None:
        self._scales = _scales_of(train)
        values = train.targets["values"].astype(np.float64)
        constant = np.ptp(values, 0) == 0
        if names := [name for name, same in zip(self.class_names, constant, strict=True) if same]:
            log.warning("Every training example has the same %s, so there is nothing to learn of it.", some(names))
        self.mean = values.mean(0).astype(np.float32)
        self.deviation = np.where(constant, 1, values.std(0)).astype(np.float32)
        self._will_learn = self.config.train_for != "0"

    def to_remember(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "deviation": self.deviation.tolist(), "scales": self._scales}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        """Takes back the scale that the head learned, unless the new data could not be learned in it."""
        if "mean" not in memory:
            return
        self._scales = self._scales or memory.get("scales", {})
        mean, deviation = (np.array(memory[name], np.float32) for name in ("mean", "deviation"))
        ratios = [np.abs(self.mean - mean) / deviation, self.deviation / deviation, deviation / self.deviation]
        far = (np.max(ratios, 0) > FARTHEST_SCALE) & self._will_learn
        if names := [name for name, is_far in zip(self.class_names, far, strict=True) if is_far]:
            log.warning("The weights learned %s at quite another scale, so it is standardised anew.", some(names))
        self.mean, self.deviation = np.where(far, self.mean, mean), np.where(far, self.deviation, deviation)

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        def errors_and_loss(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            errors = tf.abs(outputs - (values - self.mean) / self.deviation)
            near = tf.minimum(errors, 1.0)
            losses = {"mse": tf.square(errors), "huber": near * (errors - near / 2), "mae": errors}[self.options.loss]
            return errors, tf.reduce_sum(losses, -1)

        errors, loss = errors_and_loss(targets["values"])
        if ANSWERS in targets:
            loss = blended(loss, errors_and_loss(targets[ANSWERS])[1], targets)
        return Terms(loss, metrics={"mae": tf.reduce_mean(errors * self.deviation, -1)})

    def answers_as_teacher(self, outputs: Any) -> tf.Tensor:
        """Returns the numbers, in their own units."""
        return self._in_own_units(tensors_of(outputs)[0])

    def likeliest_target(self, answers: np.ndarray) -> Numbers:
        return Numbers(self.classes, answers)

    def check_teacher(self, teacher: Task, name: str) -> None:
        self._refuse_other_units(teacher.to_remember().get("scales", {}), name)

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        return {"true": targets["values"], "predicted": self._in_own_units(outputs)}

    def summarise(self, records: Rows) -> dict[str, Any]:
        scores = self._keep_for_charts(records, _column_scores(records))
        means = {key: float(values.mean()) for key, values in scores.items()}
        return means | {"per_column": by_name(self.class_names, scores)}

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"values": self._in_own_units(outputs)}

    def difference(self, expected: Rows, actual: Rows) -> float:
        """Returns the largest gap in standard deviations, unless those are lost in the rounding of a large number."""
        scale = np.maximum(self.deviation, 1e-3 * np.abs(expected["values"]))
        return float(np.max(np.abs(actual["values"] - expected["values"]) / scale))

    def line(self, prediction: Prediction) -> Line:
        return {"values": dict(zip(self.class_names, prediction.found["values"][0].tolist(), strict=True))}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        return [line["values"]]

    def overlay(self, line: Line) -> Overlay:
        shown = list(line["values"].items())[:CAPTION_CELLS]
        return Overlay(", ".join(f"{name} {_rounded(value)}" for name, value in shown))

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        true, names = example["values"], self.class_names
        if record is None:
            return Marks(", ".join(f"{name} {_rounded(value, 7)}" for name, value in zip(names, true, strict=True)))
        found = record["predicted"]
        worst = np.argsort(-np.abs(found - true) / self.deviation, kind="stable")[:2]
        return Marks("; ".join(f"{names[at]} {_rounded(true[at])}, taken for {_rounded(found[at])}" for at in worst))

    def charts(self, records: Rows) -> dict[str, Any]:
        count = len(records["true"])
        shown = np.linspace(0, count - 1, min(count, PLOTTED_EXAMPLES)).astype(np.int64)
        plots = [
            {"title": name, **{key: records[key][shown, at].tolist() for key in ("true", "predicted")}}
            for at, name in enumerate(self.class_names[:PLOTTED_COLUMNS])
        ]
        rows = by_name(self.class_names, self._kept_for_charts(records) or _column_scores(records))
        return score_table("column", "in each column's own units", rows) | {"scatter": plots}

    def _in_same_units(self, source: Source, positions: Sequence[int]) -> Source:
        """Returns these columns. Refuses those whose units differ from the data's that the run saw first."""
        units = {
            name: source.units.get(source.label_names[at], "") for name, at in zip(self.classes, positions, strict=True)
        }
        columns = Numbers(source.label_names, source.targets["values"]).with_columns(positions, self.classes)
        selected = source.with_target(columns, ordered=True, units=units)
        scales = _scales_of(selected)
        self._scales = self._scales or scales
        self._refuse_other_units(scales, source.where(0))
        return selected

    def _refuse_other_units(self, scales: dict[str, Scale], where: str) -> None:
        for name in filter(self._scales.__contains__, scales):
            pair = sorted((scales[name], self._scales[name]), key=lambda scale: scale[2])
            (unit, _, median, most), (other_unit, least, other_median, _) = pair
            start = f"{name!r} of {where} cannot be compared with the run's other data"
            if unit and other_unit and unit.casefold() != other_unit.casefold():
                raise UsageError(f"{start}: one is in {unit}, and one in {other_unit}. Convert them to one unit.")
            if most < least and 0 < OTHER_UNIT * median < other_median and "outliers" not in self.config.accept:
                raise UsageError(
                    f"{start}: one is usually {median:g}, and one {other_median:g}. Convert them to one unit. If it is "
                    "right as it is, pass --accept=outliers."
                )

    def _in_own_units(self, outputs: tf.Tensor) -> tf.Tensor:
        mean, deviation = (self.unrounded(values[None], outputs) for values in (self.mean, self.deviation))
        return ops.add(ops.multiply(outputs, deviation), mean)


def drops_smoothing(kind: type[Task]) -> bool:
    """Returns whether a recipe's --label_smoothing is switched off rather than refused: numbers have no use for it."""
    return kind.target_kind == "values"


def require_same_columns(task: Task, source: Source, classes: Sequence[str]) -> None:
    """Raises if a resumed run would learn this training data's numbers under other names than their own."""
    names = source.label_names
    if task.target_kind == "values" and not (set(classes) <= set(names) or _has_unnamed(*names, *classes)):
        raise UsageError(
            f"The run estimates {some(classes)}, but {source.where(0)} has {some(names)}. If those are the same, "
            "give the columns their old names. To learn others, start a new run with this one as --init_from."
        )


def _column_scores(records: Rows) -> dict[str, np.ndarray]:
    true = records["true"].astype(np.float64)
    errors, variance = records["predicted"] - true, true.var(0)
    squared = np.square(errors).mean(0)
    # As in scikit-learn, a constant column scores 1 if it is met exactly, and else 0.
    r2 = np.where(variance > 0, 1 - squared / np.where(variance > 0, variance, 1), squared == 0)
    return {"mae": np.abs(errors).mean(0), "rmse": np.sqrt(squared), "r2": r2}


def _has_unnamed(*names: str) -> bool:
    return any(name.partition("_")[0] == UNNAMED for name in names)


def _scales_of(source: Source) -> dict[str, Scale]:
    sizes = np.quantile(np.abs(source.targets["values"]), [0, 0.5, 1], axis=0).T.tolist()
    return {name: [source.units.get(name, ""), *row] for name, row in zip(source.label_names, sizes, strict=True)}


def _rounded(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"
