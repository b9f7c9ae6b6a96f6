"""Any number of tags an image."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from ..data import synthetic
from ..data.classes import choose_classes, with_classes
from ..data.formats.options import ReadOptions
from ..data.labels import label_key, some
from ..data.source import Source
from ..data.targets.tags import Tags
from ..data.transforms import Example, geometry
from ..engine import Terms
from ..errors import UsageError
from ..models.surgery.graph import tensors_of
from .base import AIDS, require_target
from .presentation import Line, Marks, Overlay, Prediction, Rows, score_table
from .serving.hooks import USUAL_THRESHOLD
from .tag_scores import best_thresholds, precision_by_recall, tag_scores
from .teaching import ANSWERS, SOFT, Teachable, blended, divergence, mixed_with_teacher

log = logging.getLogger(__name__)

NAMED_SEPARATORS = {"auto": None, "none": "", "space": " "}


class Multilabel(Teachable):
    """Any number of tags an image.

    The loss is the sum of each tag's binary cross-entropy. Smoothing, mixing and class weights shape training only.
    Each evaluation of a run chooses a threshold for each tag, which its checkpoints keep.
    """

    target_kind = "tags"
    aids = AIDS
    metrics = ("map", "micro_f1", "macro_f1")
    takes_logits = True
    flip_invariant = True

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for tags."""

        separator: str = "auto"  # Between the tags of a cell: any text, `space`, `none`, or `auto` to find it.
        threshold: float = 0.0  # One for all tags; 0 chooses each tag's on the validation data.

        def __post_init__(self) -> None:
            if not 0 <= self.threshold < 1:
                raise UsageError(f"--task_option=threshold={self.threshold}: give a number from 0 to below 1.")

    _weights: np.ndarray | None = None  # For each tag: of an example without it, and of one with it.
    _warned = False

    @cached_property
    def thresholds(self) -> np.ndarray:
        """The probability from which an image has each tag."""
        return np.full(self.num_outputs, self.options.threshold or USUAL_THRESHOLD, np.float32)

    def adjust_reading(self, options: ReadOptions) -> ReadOptions:
        separator = self.options.separator
        return replace(options, tag_separator=NAMED_SEPARATORS.get(separator, separator))

    def synthetic(self, size: geometry.Size, split: str) -> Source:
        return synthetic.tagged_shapes(size, split)

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        require_target(self, source)
        if not source.targets["tags"].any():
            raise UsageError(f"No image, from {source.where(0)} on, has a tag. Name their column with --label_column.")
        return choose_classes(source, self.config.classes)

    def select(self, source: Source) -> Source:
        """Keeps the run's tags. A long tail always has some that training lacks, so those only draw a warning."""
        require_target(self, source)
        selected, known = with_classes(source, self.classes, drop_others=True), set(map(label_key, self.classes))
        others = [name for name in choose_classes(source) if label_key(name) not in known]
        if others and not selected.targets["tags"].any():
            raise UsageError(
                f"The tags from {source.where(0)} on are {some(others)}, and none is among the run's "
                f"({some(self.classes)}). Correct them, or name their column with --label_column."
            )
        if others and not (self.config.classes or self._warned):
            self._warned = True
            log.warning("The training data lacks the tags %s, so they are not scored.", some(others))
        return selected

    def observe(self, train: Source) -> None:
        if self.config.balance == "loss":
            having = train.targets["tags"].sum(0)
            counts = np.stack([len(train) - having, having])
            self._weights = (len(train) / np.count_nonzero(counts, 0) / np.maximum(counts, 1)).astype(np.float32)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        images, targets = super().prepare(batch, seed, training)
        yes = tf.cast(batch["tags"], tf.float32)
        if not training:
            return images, {**targets, "yes": yes, "no": 1 - yes}
        soft = tf.sigmoid(batch[ANSWERS] / self.config.temperature) if ANSWERS in batch else None
        images, yes, taught = mixed_with_teacher(self, images, yes, soft, batch, seed)
        weight = 1.0 if self._weights is None else (1 - yes) * self._weights[0] + yes * self._weights[1]
        yes += self.config.label_smoothing * (0.5 - yes)
        if taught:  # Each tag is a choice between two classes.
            taught[SOFT] = tf.stack([weight * taught[SOFT], weight * (1 - taught[SOFT])], -1)
        return images, {**targets, **taught, "yes": weight * yes, "no": weight * (1 - yes)}

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        losses = targets["yes"] * tf.nn.softplus(-outputs) + targets["no"] * tf.nn.softplus(outputs)
        loss = tf.reduce_sum(losses, -1)
        if SOFT in targets:
            logits = tf.stack([outputs, tf.zeros_like(outputs)], -1)
            loss = blended(loss, tf.reduce_sum(divergence(targets[SOFT], logits, self.config.temperature), -1), targets)
        return Terms(loss)

    def answers_as_teacher(self, outputs: Any) -> tf.Tensor:
        """Returns the logits."""
        return tensors_of(outputs)[0]

    def likeliest_target(self, answers: np.ndarray) -> Tags:
        return Tags(self.classes, answers > 0)

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        return {"tags": targets["tags"], "probabilities": tf.sigmoid(outputs)}

    def fit_to_validation(self, records: Rows) -> None:
        if not self.options.threshold:
            self.thresholds = best_thresholds(records["tags"], records["probabilities"])

    def decisions(self, records: Rows) -> Rows:
        return {"found": records["probabilities"] >= self.thresholds}

    def to_remember(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds.tolist()}

    def restore_memory(self, memory: Mapping[str, Any]) -> None:
        if "thresholds" in memory and not self.options.threshold:
            self.thresholds = np.array(memory["thresholds"], np.float32)

    def summarise(self, records: Rows) -> dict[str, Any]:
        return dict(self._keep_for_charts(records, self._scores(records)))

    def merge_views(self, outputs: Any) -> Any:
        """Returns the logits of the mean of the views' probabilities."""
        yes, no = (ops.mean(ops.sigmoid(logits), 1) + 1e-12 for logits in (outputs, -outputs))
        return ops.log(yes) - ops.log(no)

    def keep_scores_from(self, threshold: float | None, *, exporting: bool = False) -> None:
        if threshold is not None:  # Otherwise each tag keeps its own.
            self.thresholds = np.full(self.num_outputs, threshold, np.float32)

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = ops.sigmoid(outputs)
        present = ops.greater_equal(probabilities, self.unrounded(self.thresholds[None], outputs))
        return {"probabilities": probabilities, "tags": ops.cast(present, "int32")}

    def export_facts(self) -> dict[str, Any]:
        return {"thresholds": self.thresholds.tolist()}

    def difference(self, expected: Rows, actual: Rows) -> float:
        """Returns the largest gap. A tag that differs counts by how far it was from its threshold."""
        margins = np.abs(expected["probabilities"] - self.thresholds) * (expected["tags"] != actual["tags"])
        return float(np.max([margins, np.abs(actual["probabilities"] - expected["probabilities"])]))

    def line(self, prediction: Prediction) -> Line:
        scores, present = (prediction.found[name][0] for name in ("probabilities", "tags"))
        ranked = [tag for tag in np.argsort(-scores, kind="stable") if present[tag]]
        return {"labels": [self.class_names[tag] for tag in ranked], "scores": scores[ranked].tolist()}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        return [{"labels": "|".join(line["labels"]), "scores": "|".join(f"{score:.6g}" for score in line["scores"])}]

    def overlay(self, line: Line) -> Overlay:
        tags = zip(line["labels"], line["scores"], strict=True)
        return Overlay(", ".join(f"{name} {score:.0%}" for name, score in tags) or "no tag")

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        true = example["tags"]
        if record is None:
            return Marks(self._listed(true) or "no tag")
        found = self._found(record)
        parts = {"missed": true & ~found, "wrong": found & ~true, "right": true & found}
        return Marks("; ".join(f"{verdict}: {self._listed(tags)}" for verdict, tags in parts.items() if tags.any()))

    def badness(self, records: Rows) -> np.ndarray:
        return records["loss"] * (self._found(records) != records["tags"]).any(1)

    def charts(self, records: Rows) -> dict[str, Any]:
        by_tag = (self._kept_for_charts(records) or self._scores(records))["per_class"]
        rows = dict(sorted(by_tag.items(), key=lambda item: (not item[1]["examples"], item[1]["f1"])))
        remark = "lowest F1 first"
        if self.config.fit_folds == 1 and not self.options.threshold:
            remark += "; the thresholds were chosen on these examples, which flatters them"
        curve = precision_by_recall(records["tags"], records["probabilities"])
        return score_table("tag", remark, rows) | {"precision_recall": curve}

    def _scores(self, records: Rows) -> dict[str, Any]:
        found = self._found(records)
        return tag_scores(self.class_names, records["tags"], records["probabilities"], self.thresholds, found)

    def _found(self, records: Rows) -> np.ndarray:
        return (records if "found" in records else self.decisions(records))["found"]

    def _listed(self, tags: np.ndarray) -> str:
        return ", ".join(self.class_names[tag] for tag in np.flatnonzero(tags))
