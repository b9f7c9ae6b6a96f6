"""One class an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from .base import Example, Target


@dataclass(frozen=True)
class Classes(Target):
    """An example has its class as `label`."""

    kind = "labels"

    labels: np.ndarray  # int32 [examples], into `names`

    def fields(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def take(self, examples: np.ndarray) -> Self:
        return replace(self, labels=self.labels[examples])

    def with_classes(self, names: tuple[str, ...]) -> Self:
        """Returns the target numbered by these names. An example of another class has -1, for the caller to drop."""
        return replace(self, names=names, labels=self.positions_in(names)[self.labels])

    def occurrences(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self.labels)), self.labels

    def strata(self, groups: int) -> np.ndarray:
        return self.labels

    def reader(self, cached: bool) -> Callable[[tf.Tensor], Example]:
        labels = tf.constant(self.labels, tf.int32)
        return lambda example: {"label": tf.gather(labels, example)}

    def arrays(self) -> dict[str, np.ndarray]:
        return {"labels": np.asarray(self.labels, "<i4")}

    def pack(self, features: Any, example: int, size: tuple[int, int]) -> None:
        pack_labels(features, "image/class", [int(self.labels[example])], self.names)


def pack_labels(features: Any, prefix: str, labels: list[int], names: Sequence[str]) -> None:
    """Adds the labels to a record, by number and by name."""
    features[f"{prefix}/label"].int64_list.value.extend(labels)
    features[f"{prefix}/text"].bytes_list.value.extend(names[label].encode(errors="replace") for label in labels)
