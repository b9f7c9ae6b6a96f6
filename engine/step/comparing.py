"""Finds out whether an objective's `score` compares examples: by its ops, and by scoring made-up outputs in pieces."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..devices.tracing import zeros_of
from ..errors import SetupError
from ..network.network import Network
from ..network.randomness import zero_seed
from ..network.traces import Flow, Traces, agree, is_end_to_end, resized, sample, tensors_in, traces_of
from ..objective import Objective, vectors_of
from .whole_batch import RowLayout

ROWS = 8
PIECES = (slice(0, 3), slice(3, ROWS))  # Unequal, so that they also part neighbours.
TOLERANCE = 1e-5
ORDINARY = "If each example's loss is its own, set `whole_batch = False` in the objective."


class NeedsOnePart(SetupError):
    """The objective is right only on a batch that is not cut."""


def compares_examples(
    network: Network, objective: Objective, batch_spec: Any, training: bool, is_cut: bool
) -> list[RowLayout] | None:
    """Returns None if `score` may see a part at a time, and else where each output and target has its examples.

    A score that cannot be tried, or is random, gets the whole batch where that is possible, which is never wrong. One
    that needs it and cannot have it is refused if the batch `is_cut`.
    """
    if objective.whole_batch is not None and not objective.whole_batch:
        return None

    def forward(batch: Any) -> Any:
        with network.trying(tf.nest.flatten(batch)[0].shape[0]):
            inputs, targets = objective.prepare(batch, zero_seed(), training)
            return network.call(inputs, training).outputs, targets

    traces = traces_of(forward, batch_spec, objective.group_size)
    compares, reads_summary = _read_score(network, objective, traces)
    with tf.device("CPU:0"):
        obstacle = _compared_early(network, traces, reads_summary)
        found = objective.whole_batch or obstacle or compares or _differs_in_pieces(network, objective, traces)
        if found is False:
            return None
        obstacle = obstacle or _not_gathered(traces) or _targets_by_place(network, objective, batch_spec, training)
    if obstacle and found and is_cut:
        raise NeedsOnePart(f"The loss compares examples, so it must see the whole batch, but {obstacle}", ORDINARY)
    return None if obstacle else [_layout(tensor, traces) for tensor in tensors_in(traces.results)]


def _read_score(network: Network, objective: Objective, traces: Traces) -> tuple[bool, bool]:
    """Returns, from the graph of `score`, whether it compares examples, and whether it reads a summary of a part.

    Calling a layer that adds a loss counts as comparing, since that term is as much the whole batch's.
    """
    tensors = tensors_in(traces.results)
    flows = zip(tensors, traces.flows(tensors), strict=True)
    summaries = [flow == Flow.MIXED and not any(traces.growing(t)) and not traces.is_open(t) for t, flow in flows]
    rows = iter(traces.rows)

    def score(given: list[tf.Tensor]) -> tuple[dict[str, tf.Tensor], bool]:
        remaining = iter(given)
        arguments = tf.nest.map_structure(lambda leaf: next(remaining) if tf.is_tensor(leaf) else leaf, traces.results)
        with network.trying(next(rows, None)):
            return vectors_of(objective.score(*arguments)), bool(network.take_added())

    try:
        scoring = Traces(score, traces.specs(tensors), traces.rows)
    except Exception:  # It needs a batch of its real size.
        return False, any(summaries)
    terms, adds = tensors_in(scoring.results), scoring.results[1]
    return adds or max(scoring.flows(terms)) > Flow.OWN, any(summaries) and any(scoring.flows(terms, summaries))


def _differs_in_pieces(network: Network, objective: Objective, traces: Traces) -> bool | None:
    """Returns whether made-up outputs score otherwise in two pieces than whole. None if that cannot be told."""
    like, rng, anything_finite = traces.results, np.random.default_rng(0), False
    copies = [_layout(leaf, traces).copies if tf.is_tensor(leaf) else 0 for leaf in tf.nest.flatten(like)]

    def score(given: Any, piece: slice, end_to_end: bool = False, key: int = 0) -> dict[str, tf.Tensor]:
        leaves = [_rows(*pair, piece, end_to_end) for pair in zip(tf.nest.flatten(given), copies, strict=True)]
        with network.trying(piece.stop - piece.start, tf.constant([key, piece.start], tf.int64)):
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
    """Returns a piece of a tensor that has so many `copies` of a row for each example: side by side, or end to end."""
    if not copies:
        return leaf
    if end_to_end:
        return tf.concat([block[piece] for block in tf.split(leaf, copies)], 0)
    return leaf[piece.start * copies : piece.stop * copies]


def _layout(tensor: tf.Tensor, traces: Traces) -> RowLayout:
    copies = tensor.shape[0] // traces.rows[0] if traces.growing(tensor)[:1] == [True] else 0
    return RowLayout(copies, copies > 1 and bool(is_end_to_end(tensor, traces.rows[0])))


def _compared_early(network: Network, traces: Traces, reads_summary: bool) -> str | None:
    """Returns what has compared the examples before `score`, and so within a part, with the remedy."""
    if any(sum(traces.growing(tensor)) > 1 for tensor in tensors_in(traces.results)):
        return "an output or a target already compares the examples of a part. Compare them in `score`."
    if reads_summary:
        return "an output or a target sums up the examples of a part. Give a row for each, and sum those in `score`."
    targets = [tensor for tensor in tensors_in(traces.results[1]) if any(traces.growing(tensor))]
    # A teacher's batch norm is given one group at a time.
    if not network.frozen.has_batch_norm and Flow.MIXED in traces.flows(targets):
        return "`prepare` makes a target from all the examples of a part. Compare them in `score`."
    return None


def _not_gathered(traces: Traces) -> str | None:
    """Returns why the parts' outputs and targets cannot be joined, with the remedy."""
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
    """Returns a complaint if `prepare` makes targets such as `tf.range(rows)`, which begin again in each part."""
    group = objective.group_size

    def targets_for(key: int) -> list[np.ndarray]:
        batch, seed = zeros_of(resized(batch_spec, 2 * group, 8)), tf.constant([key, 0], tf.int64)
        with network.trying(2 * group, seed):
            targets = tensors_in(objective.prepare(batch, seed, training)[1])
        return [target.numpy() for target in targets if target.shape[:1] == [2 * group]]

    try:  # The examples are all alike, so a target that tells them apart is random, or follows their places.
        pairs = zip(targets_for(0), targets_for(1), strict=True)
        by_place = [agree(one, other, 0) and not agree(one[:group], one[group:], 1e-2) for one, other in pairs]
    except Exception:
        return None
    return "`prepare` numbers the examples of one part. Number them in `score`." if any(by_place) else None
