"""Finds out whether an objective's `score` compares examples, by scoring made-up outputs whole and in two pieces."""

from typing import Any

import numpy as np
import tensorflow as tf

from .batch_norm import Groups
from .errors import SetupError
from .filled import rows_of_spec
from .network import Network
from .objective import Objective, vectors_of
from .samples import MARK, agree, resized, sample, traced_results

ROWS = 8
PIECES = (slice(0, 3), slice(3, ROWS))  # Unequal, so that they also part neighbours.
TOLERANCE = 1e-5
ORDINARY = "If each example's loss is its own, set `whole_batch = False` in the objective."


def compares_examples(network: Network, objective: Objective, batch_spec: Any, training: bool) -> list[bool] | None:
    """Returns None if `score` may see a part at a time. Else it must see the whole batch, and the result says which
    of the tensors in (outputs, targets) have a row for each example.

    A score that cannot be tried, or is random, gets the whole batch where that is possible, which is never wrong.
    """
    declared, group = getattr(objective, "whole_batch", None), getattr(objective, "group_size", 1)
    if declared is not None and not declared:
        return None

    def forward(batch: Any) -> Any:
        with _using(network, tf.zeros([2], tf.int64), tf.nest.flatten(batch)[0].shape[0]):
            inputs, targets = objective.prepare(batch, tf.zeros([2], tf.int64), training)
            return network.call(inputs, training).outputs, targets

    like, rows = traced_results(forward, batch_spec, rows_of_spec(batch_spec), group)
    with tf.device("CPU:0"):
        tensors = [leaf for leaf in tf.nest.flatten(like) if tf.is_tensor(leaf)]
        has_pairs = any(sum(_growing_axes(tensor, rows)) > 1 for tensor in tensors)
        found = declared or has_pairs or _differs_in_pieces(network, objective, like, rows)
        if found is False:
            return None
        obstacle = _obstacle(tensors, rows) or _targets_by_place(network, objective, batch_spec, training)
    open_shapes = not all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(batch_spec))
    if found is None and (obstacle or open_shapes):
        return None
    if obstacle:
        raise SetupError(f"The loss compares examples, so it must see the whole batch, but {obstacle}", ORDINARY)
    return [tensor.shape[:1] == [rows] for tensor in tensors]


def _using(network: Network, seed: tf.Tensor, rows: int) -> Any:
    return network.using(*network.separate([v.value for v in network.model.weights]), seed, Groups(rows, 0))


def _differs_in_pieces(network: Network, objective: Objective, like: Any, traced_rows: int) -> bool | None:
    """None if that cannot be told."""
    rng, anything_finite = np.random.default_rng(0), False
    counts = [leaf.shape[0] if tf.is_tensor(leaf) and leaf.shape.rank else None for leaf in tf.nest.flatten(like)]
    copies = [count // traced_rows if count and count % traced_rows == 0 else 0 for count in counts]

    def score(given: Any, piece: slice, end_to_end: bool = False, key: int = 0) -> dict[str, tf.Tensor]:
        leaves = [_rows(*pair, piece, end_to_end) for pair in zip(tf.nest.flatten(given), copies, strict=True)]
        with _using(network, tf.constant([key, piece.start], tf.int64), piece.stop - piece.start):
            return vectors_of(objective.score(*tf.nest.pack_sequence_as(like, leaves)))

    def in_pieces(given: Any, end_to_end: bool) -> dict[str, tf.Tensor]:
        pieces = [score(given, piece, end_to_end) for piece in PIECES]
        return tf.nest.map_structure(lambda *terms: tf.concat(terms, 0), *pieces)

    for of_outputs, of_targets in (("normal", "binary"), ("unit", "binary"), ("unit", "normal")):
        given = sample(like[0], traced_rows, ROWS, rng, of_outputs), sample(like[1], traced_rows, ROWS, rng, of_targets)
        try:
            whole = score(given, slice(0, ROWS))
            layouts = (False, True) if max(copies) > 1 else (False,)
            if not any(agree(whole, in_pieces(given, end_to_end), TOLERANCE) for end_to_end in layouts):
                return True if agree(whole, score(given, slice(0, ROWS), key=1), TOLERANCE) else None
            anything_finite |= bool(np.isfinite(whole["loss"]).any())
        except Exception:  # It needs real values, or a batch of its real size.
            continue
    return False if anything_finite else None


def _rows(leaf: Any, copies: int, piece: slice, end_to_end: bool) -> Any:
    """A piece of a tensor that has so many `copies` of a row for each example: side by side, or end to end."""
    if not copies:
        return leaf
    if end_to_end:
        return tf.concat([block[piece] for block in tf.split(leaf, copies)], 0)
    return leaf[piece.start * copies : piece.stop * copies]


def _growing_axes(tensor: tf.Tensor, rows: int) -> list[bool]:
    sides = tensor.shape if tensor.shape.rank and rows % MARK == 0 else ()
    return [bool(side) and side % rows == 0 for side in sides]


def _obstacle(tensors: list[tf.Tensor], rows: int) -> str | None:
    """Why the parts' outputs and targets cannot be joined, with the remedy."""
    for tensor in tensors:
        if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
            return f"a target of type {tensor.dtype.name} cannot be gathered. Turn it into numbers in the data set."
        if sum(grows := _growing_axes(tensor, rows)) > 1:
            return "an output or a target already compares the examples of a part. Compare them in `score`."
        if any(grows) and tensor.shape[0] != rows:
            return "an output or a target has no first axis of examples. Stack several views on the second axis."
    return None


def _targets_by_place(network: Network, objective: Objective, batch_spec: Any, training: bool) -> str | None:
    """Targets such as `tf.range(rows)` would begin again in each part."""
    group = getattr(objective, "group_size", 1)
    try:
        spec = resized(batch_spec, 2 * group, 8)
        batch = tf.nest.map_structure(lambda s: tf.zeros(s.shape, s.dtype), spec)

        def numbers(key: int) -> list[np.ndarray]:
            seed = tf.constant([key, 0], tf.int64)
            with _using(network, seed, 2 * group):
                targets = tf.nest.flatten(objective.prepare(batch, seed, training)[1])
            return [t.numpy() for t in targets if tf.is_tensor(t) and t.shape[:1] == [2 * group]]

        # The examples are all alike, so a target that tells them apart is random, or follows their places.
        by_place = [
            agree(first, second, 0) and not agree(first[:group], first[group:], 1e-2)
            for first, second in zip(numbers(0), numbers(1), strict=True)
            if first.dtype.kind in "iu"
        ]
    except Exception:
        return None
    return "`prepare` numbers the examples of one part. Number them in `score`." if any(by_place) else None
