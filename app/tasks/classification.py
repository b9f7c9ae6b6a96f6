"""One label an image."""

import logging
from dataclasses import dataclass
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from ..class_scores import class_scores, macro_auc
from ..data.source import Source
from ..data.targets.classes import Classes
from ..data.transforms import Example
from ..engine import Terms
from ..errors import UsageError
from ..models.spec import DETECTION_EXTRAS
from ..models.surgery.graph import first_output, tensors_of
from .base import AIDS, Task, check_model
from .presentation import Line, Marks, Overlay, Prediction, Rows, by_name
from .teaching import ANSWERS, SOFT, Teachable, blended, divergence, mixed_with_teacher

log = logging.getLogger(__name__)

MOST_CLASSES_IN_A_MATRIX = 2000
# AUC needs every probability of every example. They are kept if the classes are few, or if all fit in 64 MiB.
FEW_CLASSES, MOST_PROBABILITIES = 16, 2**24
TOP = 5
AUXILIARY_WEIGHT = 0.4  # As for slim's Inception networks.


class Classification(Teachable):
    """One label an image.

    The loss is the cross-entropy of the model's first output. Others of that shape are auxiliary heads, whose losses
    are added. They, smoothing, mixing and class weights shape training only, and not the validation loss.
    """

    aids: ClassVar[tuple[str, ...]] = AIDS
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "top5_accuracy", "mean_class_accuracy", "macro_f1", "auc")
    takes_logits = True
    flip_invariant = True
    auxiliary_heads = True  # The model may have several outputs.

    @dataclass(frozen=True)
    class Options:
        """The keys of `--task_option` for classification."""

        aux_weight: float = AUXILIARY_WEIGHT  # What each auxiliary head's loss is multiplied by.

        def __post_init__(self) -> None:
            if not 0 <= self.aux_weight < np.inf:
                raise UsageError(f"--task_option=aux_weight={self.aux_weight}: give a number of at least 0.")

    _class_weights: np.ndarray | None = None
    _keeps_probabilities = True

    def labels_are_classes(self, source: Source) -> bool:
        return True

    def choose_classes(self, source: Source) -> tuple[str, ...]:
        classes = super().choose_classes(source)
        if len(classes) < 2:
            raise UsageError(
                f"The training data has only the class {classes[0]!r}, as in {source.where(0)}. A classifier needs "
                "two or more: point --train_data at the folder that holds a folder for each class."
            )
        return classes

    def check_outputs(self, model: keras.Model) -> None:
        check_model(self, model, auxiliary_heads=self.auxiliary_heads)
        shape = tuple(first_output(model).shape)
        if len(shape) == 3 and shape[-1] == self.num_outputs + DETECTION_EXTRAS:
            raise UsageError(
                f"--model={self.config.model} is a detector, and --task={self.config.task} needs one score a class. "
                f"Pass --task=detection for data with boxes, or a classifier such as --model={self.default_model}."
            )

    def observe(self, train: Source) -> None:
        if self.config.balance == "loss":
            counts = train.target.counts()
            self._class_weights = (counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)).astype(np.float32)

    def observe_validation(self, val: Source) -> None:
        classes = self.num_outputs
        self._keeps_probabilities = classes <= FEW_CLASSES or len(val) * classes <= MOST_PROBABILITIES
        if not self._keeps_probabilities:
            reason = f"{len(val):,} examples × {classes:,} classes are over {MOST_PROBABILITIES:,} probabilities"
            if self.config.best_metric == "auc":
                log.warning("AUC is left out, so it cannot pick a best checkpoint: %s. Try macro_f1.", reason)
            else:
                log.info("AUC is left out: %s.", reason)

    def prepare(self, batch: Example, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, Example]:
        images, targets = super().prepare(batch, seed, training)
        shares = tf.one_hot(batch["label"], self.num_outputs)
        if not training:
            return images, {**targets, "shares": shares, "wanted": shares}
        soft = None
        if ANSWERS in batch:  # An image counts by the teacher's probability that it is of any of these classes.
            known = tf.minimum(tf.reduce_sum(tf.exp(batch[ANSWERS]), -1, keepdims=True), 1.0)
            soft = known * tf.nn.softmax(batch[ANSWERS] / self.config.temperature)
        images, shares, taught = mixed_with_teacher(self, images, shares, soft, batch, seed)
        wanted = shares + self.config.label_smoothing * (1 / self.num_outputs - shares)
        if self._class_weights is not None:
            weight = tf.reduce_sum(shares * self._class_weights, -1, keepdims=True)
            wanted *= weight
            taught |= {SOFT: weight * taught[SOFT]} if taught else {}
        aux_weight = tf.constant(getattr(self.options, "aux_weight", AUXILIARY_WEIGHT), tf.float32)
        return images, {**targets, **taught, "shares": shares, "wanted": wanted, "aux_weight": aux_weight}

    def score(self, outputs: tf.Tensor, targets: Example) -> Terms:
        def cross_entropy(logits: tf.Tensor) -> tf.Tensor:
            loss = -tf.reduce_sum(targets["wanted"] * tf.nn.log_softmax(logits), -1)
            if SOFT not in targets:
                return loss
            return blended(loss, divergence(targets[SOFT], logits, self.config.temperature), targets)

        outputs, *others = tensors_of(outputs)
        loss = cross_entropy(outputs)
        for head in others if "aux_weight" in targets else ():
            if head.shape[1:] == outputs.shape[1:] and head.dtype.is_floating:
                loss += targets["aux_weight"] * cross_entropy(head)
        accuracy = tf.reduce_sum(targets["shares"] * tf.one_hot(tf.argmax(outputs, -1), self.num_outputs), -1)
        return Terms(loss, metrics={"accuracy": accuracy})

    def answers_as_teacher(self, outputs: Any) -> tf.Tensor:
        """Returns the logarithms of the probabilities."""
        return tf.nn.log_softmax(tensors_of(outputs)[0])

    def likeliest_target(self, answers: np.ndarray) -> Classes:
        return Classes(self.classes, answers.argmax(1).astype(np.int32))

    def records(self, outputs: tf.Tensor, targets: Example) -> Example:
        outputs = tensors_of(outputs)[0]
        own = tf.reduce_sum(outputs * targets["shares"], -1, keepdims=True)
        probabilities = tf.nn.softmax(outputs)
        return {
            "label": targets["label"],
            "predicted": tf.argmax(outputs, -1, tf.int32),
            "score": tf.reduce_max(probabilities, -1),
            "rank": tf.reduce_sum(tf.cast(~(outputs < own), tf.int32), -1),  # Ties and NaN count against it.
            **({"probabilities": probabilities} if self._keeps_probabilities else {}),
        }

    def summarise(self, records: Rows) -> dict[str, Any]:
        labels, predicted, count = records["label"], records["predicted"], self.num_outputs
        scores = class_scores(labels, predicted, count)
        columns = {name: getattr(scores, name) for name in ("precision", "recall", "f1", "examples")}
        auc = macro_auc(labels, records["probabilities"]) if "probabilities" in records else None
        confusion = None
        if count <= MOST_CLASSES_IN_A_MATRIX:
            confusion = np.bincount(labels * count + predicted, minlength=count**2).reshape(count, count).tolist()
        return {
            "top5_accuracy": float(np.mean((records["rank"] <= TOP) | (labels == predicted))),
            "mean_class_accuracy": float(np.mean(scores.recall[scores.examples > 0])),
            "macro_f1": scores.macro_f1,
            "auc": np.nan if auc is None and self.config.best_metric == "auc" else auc,  # The best needs a number.
            "per_class": by_name(self.class_names[:count], columns),
            "confusion": confusion,
        }

    def merge_views(self, outputs: Any) -> Any:
        """Returns logits whose softmax is the mean of the views' probabilities."""
        first = tensors_of(outputs)[0]
        # The largest term is taken out of the mean, which could otherwise underflow.
        logs = ops.log_softmax(first)
        largest = ops.max(logs, 1)
        merged = largest + ops.log(ops.mean(ops.exp(logs - ops.expand_dims(largest, 1)), 1))
        every = keras.tree.map_structure(lambda views: merged if views is first else ops.mean(views, 1), outputs)
        return {name: every[name] for name in outputs} if isinstance(outputs, dict) else every

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probabilities": ops.softmax(tensors_of(outputs)[0])}

    def accuracy_lost(self, expected: Rows, actual: Rows) -> float | None:
        """Returns how much less likely the checkpoint finds the export's class than its own."""
        if "probabilities" not in expected:  # A subclass decodes in its own way.
            return None
        return float(expected["probabilities"].max() - expected["probabilities"].flat[actual["probabilities"].argmax()])

    def minor_metrics(self) -> tuple[str, ...]:
        return ("macro_f1", "auc")

    def line(self, prediction: Prediction) -> Line:
        scores = prediction.found["probabilities"][0]
        ranked = np.argsort(-scores, kind="stable")[:TOP]
        top = [{"label": self.class_names[label], "score": float(scores[label])} for label in ranked]
        return {**top[0], "top": top}

    def table_rows(self, line: Line) -> list[dict[str, Any]]:
        return super().table_rows({name: value for name, value in line.items() if name != "top"})

    def overlay(self, line: Line) -> Overlay:
        return Overlay(f"{line['label']} {line['score']:.0%}")

    def marks(self, example: Rows, record: Rows | None = None) -> Marks:
        truth = super().marks(example).caption
        if record is None:
            return Marks(truth)
        return Marks(f"{truth}, taken for {self.class_names[int(record['predicted'])]} ({record['score']:.0%})")

    def badness(self, records: Rows) -> np.ndarray:
        return records["loss"] * (records["label"] != records["predicted"])

    def charts(self, records: Rows) -> dict[str, Any]:
        cells, counts = np.unique(np.stack([records["label"], records["predicted"]], 1), axis=0, return_counts=True)
        return {"confusion": np.column_stack([cells, counts]).tolist()}


def idle_metrics(task: Task) -> tuple[str, ...]:
    """Returns the metrics that are always 1 with so few classes. Only the JSON and the report give them."""
    return ("top5_accuracy",) if isinstance(task, Classification) and task.num_outputs <= TOP else ()
