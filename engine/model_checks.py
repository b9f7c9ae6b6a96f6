"""Finds out whether a model, or a loss that its layers add, mixes examples in a way that a cut would change."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from .added_losses import find_sums, whole_batch_loss
from .batch_norm import Groups
from .filled import rows_of_spec
from .network import Network, Pass
from .objective import Objective
from .samples import agree, sample, traced_results

ROWS, FIRST = 5, 2  # The examples that are tried, and how many of them make the first piece.
KNOWN_PACKAGES = ("keras", __name__.partition(".")[0])


def mixing_in(network: Network, objective: Objective, batch_spec: Any) -> str | None:
    """Returns what mixes examples, in words, or None. Batch norm does not count, since it works by groups.

    Only a model with code of the user's own is tried: once, on a few made-up examples, on the CPU.
    """
    if not any(map(_may_mix, network.model._flatten_layers())):
        return None

    def inputs_of(batch: Any) -> Any:
        with network.using(*_values(network), tf.zeros([2], tf.int64), Groups(None, 0)):
            return objective.prepare(batch, tf.zeros([2], tf.int64), True)[0]

    like, rows = traced_results(inputs_of, batch_spec, rows_of_spec(batch_spec), getattr(objective, "group_size", 1))
    with tf.device("CPU:0"):
        try:
            return _try(network, like, rows)
        except Exception:  # It needs real values, a GPU, or a batch of its real size.
            return None


def _may_mix(layer: keras.Layer) -> bool:
    own_code = type(layer).call.__module__.partition(".")[0] not in KNOWN_PACKAGES
    if isinstance(layer, keras.layers.Lambda) or (own_code and not isinstance(layer, keras.layers.BatchNormalization)):
        return True
    penalty = layer.activity_regularizer
    if penalty is not None and not type(penalty).__module__.startswith("keras."):
        return True
    operations = [op for op in getattr(layer, "_operations", ()) if not isinstance(op, keras.Layer)]
    return any(axis in (0, None) for op in operations for axis in keras.tree.flatten(getattr(op, "axis", ())))


def _values(network: Network) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    return network.separate([tf.convert_to_tensor(variable.value) for variable in network.model.weights])


def _try(network: Network, like: Any, traced_rows: int) -> str | None:
    rng = np.random.default_rng(0)
    exact = all(layer.compute_dtype not in ("float16", "bfloat16") for layer in network.model._flatten_layers())
    tolerance = 1e-4 if exact else 3e-2
    weights, state = _values(network)
    # A weight that starts at 0 would hide whatever passes through it.
    weights = [w if np.any(w) else tf.cast(rng.normal(0, 0.1, w.shape), w.dtype) for w in weights]
    one, other = (sample(like, traced_rows, ROWS, rng) for _ in range(2))

    def by_rows(change: Callable[..., tf.Tensor], *nests: Any) -> Any:
        return tf.nest.map_structure(lambda *t: change(*t) if _has_rows(t[0]) else t[0], *nests)

    def run(inputs: Any, start: int = 0, stop: int = ROWS, key: int = 0) -> Pass:
        with network.using(weights, state, tf.constant([key, start], tf.int64), Groups(stop - start, 0)):
            return network.call(by_rows(lambda t: t[start:stop], inputs), True)

    def joined(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return tf.concat([first[:FIRST], second[FIRST:]], 0)

    def first_rows(result: Pass) -> list[tf.Tensor]:
        pairs = zip(tf.nest.flatten(result.outputs), tf.nest.flatten(whole.outputs), strict=True)
        return [output[:FIRST] for output, of_whole in pairs if _has_rows(of_whole)]

    whole, head = run(one), run(one, 0, FIRST)
    rows_agree = agree(first_rows(whole), first_rows(head), tolerance)
    terms_agree = True
    if whole.added:
        sums = find_sums(network, one, True, len(whole.added))
        pieces = ((head, FIRST), (run(one, FIRST), ROWS - FIRST))
        for number, term in enumerate(whole.added):
            each = [whole_batch_loss([p.added[number]], [sums[number]], rows, ROWS) * rows / ROWS for p, rows in pieces]
            terms_agree &= agree(term, sum(each), tolerance)
    if not (rows_agree and terms_agree) and not agree(whole, run(one, key=1), 0):
        # Its noise follows the places, so these runs keep the places, and exchange the examples after the first piece.
        if not agree(whole, run(one), 0):
            return None
        one_other, other_one = run(by_rows(joined, one, other)), run(by_rows(joined, other, one))
        rows_agree = agree(first_rows(whole), first_rows(one_other), tolerance)
        apart, exchanged = np.add(whole.added, run(other).added), np.add(one_other.added, other_one.added)
        terms_agree = agree(list(apart), list(exchanged), tolerance)
    if not terms_agree:
        return "A loss that a layer adds is neither a mean nor a sum over the examples"
    return None if rows_agree else "The model's outputs for one example depend on the others"


def _has_rows(leaf: Any) -> bool:
    return tf.is_tensor(leaf) and leaf.shape[:1] == [ROWS]
