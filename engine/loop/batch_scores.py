"""Evaluation under a loss that compares examples: the parts' outputs are joined on the host and scored by batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf


class BatchScores:
    """Turns the rows that parts give, in the order of the data, into the scored rows of whole batches.

    A part gives its `tables`, and for each row the `size` of its batch, which is not positive for a filler.
    """

    def __init__(self, score: Callable[[Sequence[tf.Tensor]], dict[str, Any]]) -> None:
        self._score = score
        self._waiting: dict[str, Any] | None = None

    def add(self, part: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the batches that this part completes."""
        rows = tf.nest.map_structure(lambda values: values[part["size"] > 0], part)
        if self._waiting:
            rows = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), self._waiting, rows)
        done = []
        while len(rows["size"]) and (size := int(rows["size"][0])) <= len(rows["size"]):
            done.append(self._scored(tf.nest.map_structure(lambda values: values[:size], rows)))
            rows = tf.nest.map_structure(lambda values: values[size:], rows)
        self._waiting = rows
        return done

    def finish(self) -> list[dict[str, Any]]:
        """Returns the last batch, if the data ended before it was full."""
        return [self._scored(self._waiting)] if self._waiting and len(self._waiting["size"]) else []

    def _scored(self, rows: dict[str, Any]) -> dict[str, Any]:
        scored = tf.nest.map_structure(np.asarray, self._score(list(map(tf.constant, rows["tables"]))))
        added = {name: values + scored["terms"].get(name, 0) for name, values in rows["terms"].items()}
        return {"terms": scored["terms"] | added, "records": scored["records"]}
