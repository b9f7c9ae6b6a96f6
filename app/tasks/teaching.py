"""Distillation: what a task needs to be a teacher, and to learn a teacher's answers beside its labels."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..data.targets import Target
from ..data.transforms import Example
from .base import Task, mixed

# The columns that a teacher adds to the examples: its answers, and the share of each one's loss that they get.
ANSWERS, SHARE = "teacher_answers", "teacher_share"
SOFT = "teacher_probabilities"  # What `prepare` makes of the answers.


class Teachable(Task):
    """A task whose target is about the whole image, so that one answer of a teacher serves every view of it."""

    def answers_as_teacher(self, outputs: Any) -> tf.Tensor:
        """Returns float32 [images, classes] from the model's outputs. A student may take some of the columns."""
        raise NotImplementedError

    def likeliest_target(self, answers: np.ndarray) -> Target:
        """Returns the ordinary target that comes nearest to a teacher's answers, for images that have no other."""
        raise NotImplementedError

    def check_teacher(self, teacher: Task, name: str) -> None:
        """Raises if the answers of this task of the same kind, in the run `name`, would mean something else here."""


def is_teachable(kind: type[Task]) -> bool:
    return issubclass(kind, Teachable) and not (kind.framing.makes_targets or kind.framing.whole_images)


def mixed_with_teacher(
    task: Task, images: tf.Tensor, shares: tf.Tensor, soft: tf.Tensor | None, batch: Example, seed: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, Example]:
    """Returns what `mixed` does, and the targets from a teacher's probabilities, `soft`, mixed alike. Traced."""
    if soft is None:
        return *mixed(task, images, shares, seed), {}
    images, rows = mixed(task, images, tf.concat([shares, soft, batch[SHARE][:, None]], 1), seed)
    shares, soft, share = tf.split(rows, [task.num_outputs, task.num_outputs, 1], 1)
    return images, shares, {SOFT: soft, SHARE: share[:, 0]}


def divergence(soft: tf.Tensor, logits: tf.Tensor, temperature: float) -> tf.Tensor:
    """Returns the Kullback-Leibler divergence along the last axis, times the sum of `soft`, which is its weight.

    The temperature's square keeps the gradient's size (Hinton et al. 2015).
    """
    total = tf.maximum(tf.reduce_sum(soft, -1, keepdims=True), 1e-30)
    own = tf.math.log(tf.maximum(soft / total, 1e-30))
    return temperature**2 * tf.reduce_sum(soft * (own - tf.nn.log_softmax(logits / temperature)), -1)


def blended(from_label: tf.Tensor, from_teacher: tf.Tensor, targets: Example) -> tf.Tensor:
    """Returns each example's loss, from its two parts."""
    return (1 - targets[SHARE]) * from_label + targets[SHARE] * from_teacher
