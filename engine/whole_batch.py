"""The two further programs of a loss that compares examples (gradient caching; Gao et al. 2021).

Each part first runs forward without a tape. The outputs of all are gathered, and scored as one batch. Each part then
runs again, with the same seed, against its slice of that loss's gradient. Only one part's activations are ever held.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .batch_norm import Groups, OneGroupAPart
from .errors import SetupError
from .losses import Scored, score, weights_of_losses
from .part_setup import PartSetup
from .randomness import KEYS
from .tracing import trace

OUT_OF_SHAPE = (
    "The loss compares examples, so the outputs and targets of all parts are gathered, and that needs fixed shapes."
)


class Gathering:
    """Packs a part's outputs and targets into a table of floats and one of whole numbers, with a row an example."""

    def __init__(self, by_row: Sequence[bool]) -> None:
        """`by_row` says which tensors have a row for each example. The others are the same in every part."""
        self._by_row = by_row

    def pack(self, outputs: Any, targets: Any, rows: int) -> list[tf.Tensor]:
        self._nest = outputs, targets
        tensors = [leaf for leaf in tf.nest.flatten(self._nest) if tf.is_tensor(leaf)]
        self._masks = {id(t): t._keras_mask for t in tensors if getattr(t, "_keras_mask", None) is not None}
        self._members = [*zip(tensors, self._by_row, strict=True), *((mask, True) for mask in self._masks.values())]
        tables: dict[tf.DType, list[tf.Tensor]] = {tf.float32: [tf.zeros([rows, 0])]}
        for tensor, by_row in self._members:
            if not tensor.shape[by_row:].is_fully_defined():
                raise SetupError(OUT_OF_SHAPE, f"Pad the examples to one size; a shape is {tensor.shape}.")
            flat = tf.reshape(tf.cast(tensor, _carrier(tensor)), [rows if by_row else 1, -1])
            tables.setdefault(flat.dtype, []).append(flat if by_row else tf.tile(flat, [rows, 1]))
        return [tf.concat(columns, 1) for columns in tables.values()]

    def unpack(self, tables: Sequence[tf.Tensor]) -> tuple[Any, Any]:
        """Returns outputs and targets like those that were last packed, with as many rows as the tables have."""
        by_type, used, values = {table.dtype: table for table in tables}, dict[tf.DType, int](), []
        for tensor, by_row in self._members:
            shape, start = tensor.shape[by_row:], used.get(_carrier(tensor), 0)
            used[_carrier(tensor)] = stop = start + shape.num_elements()
            flat = by_type[_carrier(tensor)][:, start:stop]
            value = tf.reshape(flat, [-1, *shape]) if by_row else tf.reshape(flat[0], shape)
            values.append(tf.cast(value, tensor.dtype))
        new = {id(tensor): value for (tensor, _), value in zip(self._members, values, strict=True)}
        for owner, mask in self._masks.items():
            new[owner]._keras_mask = new[id(mask)]
        return tf.nest.map_structure(lambda leaf: new.get(id(leaf), leaf), self._nest)


def _carrier(tensor: tf.Tensor) -> tf.DType:
    """Collectives carry few types."""
    if tensor.dtype.is_floating:
        return tf.float64 if tensor.dtype == tf.float64 else tf.float32
    return tf.int64


class Verdict(NamedTuple):
    """The whole batch's score, as each part needs it."""

    terms: dict[str, tf.Tensor]  # Sums over the whole batch.
    upstream: dict[str, tf.Tensor]  # For each loss, its gradient at the table of floats.
    direct: dict[str, dict[int, tf.Tensor]]  # And at the weights that `score` reads itself, by their place.


class WholeBatch:
    """`forward` takes a part, and its results are summed over all parts. `scoring` turns those into a `Verdict`."""

    def __init__(self, setup: PartSetup, by_row: Sequence[bool]) -> None:
        self._setup, self._gathering = setup, Gathering(by_row)
        self.forward = trace(self._forward, setup.specs, setup.xla)[1]
        tables = [tf.TensorSpec.from_tensor(table) for table in self.forward.structured_outputs]
        weights, state, _, seed = setup.specs
        specs = (weights, state, tables, seed, tf.TensorSpec([]))
        size = setup.split.batch_size
        # A short batch needs an open number of rows. A score that fails on that is given full batches only.
        first = Groups(None) if setup.is_filled else Groups(size, size // setup.norm_size)
        try:
            self.scoring = self._traced_scoring(first, specs)
        except Exception as error:
            if not (setup.is_filled or isinstance(error, OneGroupAPart)):
                raise
            self.scoring = self._traced_scoring(Groups(size), specs)
        self.verdict_spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, self.scoring.structured_outputs)

    def _traced_scoring(self, groups: Groups, specs: Sequence[Any]) -> Any:
        def scoring(*arguments: Any) -> Verdict:
            return self._scoring(groups, *arguments)

        return trace(scoring, specs, self._setup.xla and not self._setup.is_filled)[1]  # XLA needs fixed shapes.

    def _forward(
        self, weights: list[tf.Tensor], state: list[tf.Tensor], batch: Any, seed: tf.Tensor
    ) -> list[tf.Tensor]:
        """The whole batch's tables, with this part's rows filled in and zeros elsewhere."""
        split = self._setup.split
        with self._setup.prepared(weights, state, batch, seed) as part:
            outputs = self._setup.network.call(part.inputs, True).outputs
        tables = self._gathering.pack(outputs, part.targets, split.part_size)
        if part.real is not None:
            tables.append(tf.cast(part.real, tf.float32)[:, None])
        is_own = tf.equal(tf.range(split.parts, dtype=tf.int64), seed[1] // split.part_size)[:, None, None]
        return [tf.reshape(tf.where(is_own, t, tf.zeros((), t.dtype)), [split.batch_size, t.shape[1]]) for t in tables]

    def _scoring(
        self,
        groups: Groups,
        weights: list[tf.Tensor],
        state: list[tf.Tensor],
        tables: list[tf.Tensor],
        seed: tf.Tensor,
        scale: tf.Tensor,
    ) -> Verdict:
        setup, size = self._setup, self._setup.split.batch_size
        weights, state = setup.layout.weights.unpack(weights), setup.layout.state.unpack(state)
        floats, checks = tables[0], []
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([floats, weights])
            if setup.is_filled:  # Fillers are copies, which must not be compared with their originals.
                *tables, real = tables
                count = tf.cast(tf.reduce_sum(real), tf.int32)
                if groups.rows is None:
                    tables = [table[:count] for table in tables]
                else:
                    remedy = "The loss takes batches of one size only. Batch the data set with `drop_remainder=True`"
                    checks.append(tf.Assert(tf.equal(count, size), [remedy]))
            # Another key, or a layer that `score` calls would repeat the masks of the model's own.
            seed += tf.constant([KEYS, 0], tf.int64)
            with tf.control_dependencies(checks), setup.network.using(weights, state, seed, groups):
                scored = score(setup.objective, *self._gathering.unpack(tables))
            self._is_weighted = scored.is_weighted
            scaled = {pattern: loss / size * scale for pattern, loss in scored.losses.items()}
        upstream, direct = {}, {}
        for pattern, places in weights_of_losses(scaled, setup.network.model).items():
            at_floats, *at_weights = tape.gradient(scaled[pattern], [floats, *(weights[place] for place in places)])
            upstream[pattern] = tf.zeros_like(floats) if at_floats is None else tf.convert_to_tensor(at_floats)
            found = zip(places, at_weights, strict=True)
            direct[pattern] = {place: tf.convert_to_tensor(g) for place, g in found if g is not None}
        unscaled = tf.nest.map_structure(lambda g: g * tf.cast(size / scale, g.dtype), (upstream, direct))
        return Verdict(scored.terms, *unscaled)

    def share(self, verdict: Verdict, outputs: Any, targets: Any, weights: list[tf.Tensor], seed: tf.Tensor) -> Scored:
        """Returns a part's share of the terms, and losses whose gradients are its share of the whole batch's."""
        split = self._setup.split
        floats = self._gathering.pack(outputs, targets, split.part_size)[0]
        losses = {}
        for pattern, upstream in verdict.upstream.items():
            own = tf.gather(tf.reshape(upstream, [split.parts, *floats.shape]), seed[1] // split.part_size)
            direct = [tf.reduce_sum(weights[place] * g) for place, g in verdict.direct[pattern].items()]
            losses[pattern] = tf.reduce_sum(floats * own) + sum(tf.cast(d, tf.float32) for d in direct) / split.parts
        terms = {name: total / split.parts for name, total in verdict.terms.items()}
        return Scored(losses, terms, self._is_weighted)
