"""Finds out whether an objective's `score` compares examples: by its ops, and by scoring made-up outputs in pieces."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import SetupError
from ..network.batch_norm import Groups
from ..network.network import Network
from ..network.samples import agree, resized, sample, traces_of
from ..network.traces import Flow, Traces, is_end_to_end, tensors_in
from ..objective import Objective, vectors_of
from .whole_batch import RowLayout

ROWS = 8
PIECES = (slice(0, 3), slice(3, ROWS))  # Unequal, so that they also part neighbours.
TOLERANCE = 1e-5
ORDINARY = "If each example's loss is its own, set `whole_batch = False` in the objective."


class NeedsOnePart(SetupError):
    """The objective is right only on a batch that is not cut."""


class Reading(NamedTuple):
    """What the graph of `score` shows."""

    compares: bool  # Or calls a layer that adds a loss, which is as much the whole batch's.
    summary: bool  # Whether it reads an output or a target that sums up the examples of a part.


def compares_examples(
    network: Network, objective: Objective, batch_spec: Any, training: bool, is_cut: bool
) -> list[RowLayout] | None:
    """Returns None if `score` may see a part at a time. Else it must see the whole batch, and the result says where
    each tensor of (outputs, targets) has its examples.

    A score that cannot be tried, or is random, gets the whole batch where that is possible, which is never wrong. One
    that needs it and cannot have it is refused if the batch `is_cut`.
    """
    declared, group = getattr(objective, "whole_batch", None), getattr(objective, "group_size", 1)
    if declared is not None and not declared:
        return None

    def forward(batch: Any) -> Any:
        with _using(network, tf.zeros([2], tf.int64), tf.nest.flatten(batch)[0].shape[0]):
            inputs, targets = objective.prepare(batch, tf.zeros([2], tf.int64), training)
            return network.call(inputs, training).outputs, targets

    traces = traces_of(forward, batch_spec, group)
    reading = _read_score(network, objective, traces)
    with tf.device("CPU:0"):
        obstacle = _of_one_part(network, traces, reading)
        found = declared or obstacle or reading.compares or _differs_in_pieces(network, objective, traces)
        if found is False:
            return None
        obstacle = obstacle or _not_gathered(traces) or _targets_by_place(network, objective, batch_spec, training)
    if obstacle and found and is_cut:
        raise NeedsOnePart(f"The loss compares examples, so it must see the whole batch, but {obstacle}", ORDINARY)
    return None if obstacle else [_layout(tensor, traces) for tensor in tensors_in(traces.results)]


def _using(network: Network, seed: tf.Tensor, rows: int | None) -> Any:
    return network.using(*network.separate([v.value for v in network.model.weights]), seed, Groups(rows, 0))


def _read_score(network: Network, objective: Objective, traces: Traces) -> Reading:
    tensors = tensors_in(traces.results)
    flows = zip(tensors, traces.flows(tensors), strict=True)
    summaries = [flow == Flow.MIXED and not any(traces.growing(t)) and not traces.is_open(t) for t, flow in flows]
    rows = iter(traces.rows)

    def score(given: list[tf.Tensor]) -> tuple[dict[str, tf.Tensor], bool]:
        remaining = iter(given)
        arguments = tf.nest.map_structure(lambda leaf: next(remaining) if tf.is_tensor(leaf) else leaf, traces.results)
        with _using(network, tf.zeros([2], tf.int64), next(rows, None)):
            return vectors_of(objective.score(*arguments)), bool(network.take_added())

    try:
        scoring = Traces(score, traces.specs(tensors), traces.rows)
    except Exception:  # It needs a batch of its real size.
        return Reading(False, any(summaries))
    terms, adds = tensors_in(scoring.results), scoring.results[1]
    return Reading(
        adds or max(scoring.flows(terms)) > Flow.OWN, any(summaries) and any(scoring.flows(terms, summaries))
    )


def _differs_in_pieces(network: Network, objective: Objective, traces: Traces) -> bool | None:
    """None if that cannot be told."""
    like, rng, anything_finite = traces.results, np.random.default_rng(0), False
    copies = [_layout(leaf, traces).copies if tf.is_tensor(leaf) else 0 for leaf in tf.nest.flatten(like)]

    def score(given: Any, piece: slice, end_to_end: bool = False, key: int = 0) -> dict[str, tf.Tensor]:
        leaves = [_rows(*pair, piece, end_to_end) for pair in zip(tf.nest.flatten(given), copies, strict=True)]
        with _using(network, tf.constant([key, piece.start], tf.int64), piece.stop - piece.start):
            return vectors_of(objective.score(*tf.nest.pack_sequence_as(like, leaves)))

    def in_pieces(given: Any, end_to_end: bool) -> dict[str, tf.Tensor]:
        pieces = [score(given, piece, end_to_end) for piece in PIECES]
        return tf.nest.map_structure(lambda *terms: tf.concat(terms, 0), *pieces)

    for of_outputs, of_targets in (("normal", "binary"), ("unit", "binary"), ("unit", "normal")):
        given = sample(like[0], traces, ROWS, rng, of_outputs), sample(like[1], traces, ROWS, rng, of_targets)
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


def _layout(tensor: tf.Tensor, traces: Traces) -> RowLayout:
    copies = tensor.shape[0] // traces.rows[0] if traces.growing(tensor)[:1] == [True] else 0
    return RowLayout(copies, copies > 1 and bool(is_end_to_end(tensor, traces.rows[0])))


def _of_one_part(network: Network, traces: Traces, reading: Reading) -> str | None:
    """What has compared the examples before `score`, and so within a part, with the remedy."""
    if any(sum(traces.growing(tensor)) > 1 for tensor in tensors_in(traces.results)):
        return "an output or a target already compares the examples of a part. Compare them in `score`."
    if reading.summary:
        return "an output or a target sums up the examples of a part. Give a row for each, and sum those in `score`."
    # A teacher's batch norm is given one group at a time.
    if not network.frozen.has_batch_norm and Flow.MIXED in traces.flows(_with_rows(traces.results[1], traces)):
        return "`prepare` makes a target from all the examples of a part. Compare them in `score`."
    return None


def _with_rows(nest: Any, traces: Traces) -> list[tf.Tensor]:
    return [tensor for tensor in tensors_in(nest) if any(traces.growing(tensor))]


def _not_gathered(traces: Traces) -> str | None:
    """Why the parts' outputs and targets cannot be joined, with the remedy."""
    rows = traces.rows[0]
    for tensor in tensors_in(traces.results):
        if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
            return f"a target of type {tensor.dtype.name} cannot be gathered. Turn it into numbers in the data set."
        if traces.is_open(tensor):
            return "gathering the outputs and targets needs fixed shapes. Pad the examples to one size."
        if not any(growing := traces.growing(tensor)) or (growing[0] and tensor.shape[0] == rows):
            continue
        if not growing[0] or tensor.shape[0] % rows or is_end_to_end(tensor, rows) is None:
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
        ]
    except Exception:
        return None
    return "`prepare` numbers the examples of one part. Number them in `score`." if any(by_place) else None
