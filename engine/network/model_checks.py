"""Finds out whether a model, its state or a loss that it adds mixes examples in a way that a cut would change."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ..keras_private import all_layers, bare_operations, nodes_of
from ..objective import Objective
from .added_losses import find_sums, whole_batch_loss
from .batch_norm import Groups
from .network import Network
from .randomness import zero_seed
from .traces import Traces, agree, sample, traces_of

ROWS, FIRST = 5, 2  # The examples that are tried, and how many of them make the first piece.
KNOWN_PACKAGES = ("keras", __name__.partition(".")[0])
MIXING_LAYERS = (keras.layers.Lambda, keras.layers.MixUp, keras.layers.CutMix)
TOLERANCE, HALF_TOLERANCE = 1e-4, 3e-2  # The second is for 16 bits, which round differently at each size of batch.


class Run(NamedTuple):
    """A `Pass`, with the state that it wrote."""

    outputs: Any
    added: list[tf.Tensor]
    state: dict[int, tf.Tensor]


def mixing_in(network: Network, objective: Objective, batch_spec: Any) -> str | None:
    """Returns what mixes examples, in words, or None. Batch norm does not count, since it works by groups.

    Only a model with code of the user's own is tried: once, on a few made-up examples, on the CPU.
    """
    if not any(map(_may_mix, all_layers(network.model))):
        return None

    def inputs_of(batch: Any) -> Any:
        with network.trying(None):
            return objective.prepare(batch, zero_seed(), True)[0]

    traces = traces_of(inputs_of, batch_spec, objective.group_size)
    with tf.device("CPU:0"):
        try:
            return _mixing_on_samples(network, traces)
        except Exception:  # It needs real values, a GPU, or a batch of its real size.
            return None


def _may_mix(layer: keras.Layer) -> bool:
    own_code = type(layer).call.__module__.partition(".")[0] not in KNOWN_PACKAGES
    if isinstance(layer, MIXING_LAYERS) or (own_code and not isinstance(layer, keras.layers.BatchNormalization)):
        return True
    penalty = layer.activity_regularizer
    if penalty is not None and not type(penalty).__module__.startswith("keras."):
        return True
    return any(map(_touches_batch_axis, bare_operations(layer)))


def _touches_batch_axis(operation: keras.Operation) -> bool:
    """Returns whether its `axis` is the batch's, or it moves or pairs the open first axis, as a transposition does."""
    is_slice = type(operation).__name__ == "GetItem"  # One ties a bare weight into a graph, as in vision transformers.
    for node in () if is_slice else nodes_of(operation):
        given = [tensor.shape for tensor in node.input_tensors if tensor.shape[:1] == (None,)]
        most_open = max((shape.count(None) for shape in given), default=0)
        if given and any(t.shape[:1] != (None,) or t.shape.count(None) > most_open for t in node.outputs):
            return True
    return any(axis in (0, None) for axis in keras.tree.flatten(getattr(operation, "axis", ())))


def _mixing_on_samples(network: Network, traces: Traces) -> str | None:
    """Runs the model on made-up examples, whole and in two pieces, and returns what differs, in words."""
    rng = np.random.default_rng(0)
    exact = all(layer.compute_dtype not in ("float16", "bfloat16") for layer in all_layers(network.model))
    tolerance = TOLERANCE if exact else HALF_TOLERANCE
    weights, state = network.separate([tf.convert_to_tensor(variable.value) for variable in network.model.weights])
    # A weight that starts at 0 would hide whatever passes through it.
    weights = [w if np.any(w) else tf.cast(rng.normal(0, 0.1, w.shape), w.dtype) for w in weights]
    one, other = (sample(traces.results, traces, ROWS, rng) for _ in range(2))

    def by_rows(change: Callable[..., tf.Tensor], *nests: Any) -> Any:
        return tf.nest.map_structure(lambda *t: change(*t) if _has_rows(t[0]) else t[0], *nests)

    def run(inputs: Any, start: int = 0, stop: int = ROWS, key: int = 0) -> Run:
        with network.using(weights, state, tf.constant([key, start], tf.int64), Groups(stop - start, 0)) as scope:
            return Run(*network.call(by_rows(lambda t: t[start:stop], inputs), True), scope.rewritten())

    def joined(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return tf.concat([first[:FIRST], second[FIRST:]], 0)

    def first_rows(result: Run) -> list[tf.Tensor]:
        pairs = zip(tf.nest.flatten(result.outputs), tf.nest.flatten(whole.outputs), strict=True)
        return [output[:FIRST] for output, of_whole in pairs if _has_rows(of_whole)]

    whole, head = run(one), run(one, 0, FIRST)
    rows_agree = agree(first_rows(whole), first_rows(head), tolerance)
    if not exact:  # At one size of batch, even weak mixing stands out from the rounding.
        rows_agree &= agree(first_rows(whole), first_rows(run(by_rows(joined, one, other))), TOLERANCE)
    pieces = [(head, FIRST), (run(one, FIRST), ROWS - FIRST)] if whole.added or whole.state else []
    means = {n: sum(np.asarray(p.state[n], float) * rows / ROWS for p, rows in pieces) for n in whole.state}
    terms_agree, state_agrees = True, all(agree(whole.state[n], mean, tolerance) for n, mean in means.items())
    if whole.added:
        sums = find_sums(network, one, True, len(whole.added))
        for number, term in enumerate(whole.added):
            each = [whole_batch_loss([p.added[number]], [sums[number]], rows, ROWS) * rows / ROWS for p, rows in pieces]
            terms_agree &= agree(term, sum(each), tolerance)
    if not (rows_agree and terms_agree and state_agrees) and not agree(whole, run(one, key=1), 0):
        # Its noise follows the places, so these runs keep the places, and exchange the examples after the first piece.
        if not agree(whole, run(one), 0):
            return None
        one_other, other_one = run(by_rows(joined, one, other)), run(by_rows(joined, other, one))
        rows_agree = agree(first_rows(whole), first_rows(one_other), TOLERANCE)
        apart, exchanged = np.add(whole.added, run(other).added), np.add(one_other.added, other_one.added)
        terms_agree = agree(list(apart), list(exchanged), tolerance)
        state_agrees |= not agree(whole.state, run(one, key=1).state, 0)
    if not terms_agree:
        return "A loss that a layer adds is neither a mean nor a sum over the examples"
    if not rows_agree:
        return "The model's outputs for one example depend on the others"
    return None if state_agrees else "What a layer writes to a weight is not a mean over the examples"


def _has_rows(leaf: Any) -> bool:
    return tf.is_tensor(leaf) and leaf.shape[:1] == [ROWS]
