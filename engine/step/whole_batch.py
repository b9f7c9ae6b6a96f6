"""The two further programs of a loss that compares examples (gradient caching; Gao et al. 2021).

Each part first runs forward without a tape. The outputs of all are gathered, and scored as one batch. Each part then
runs again, with the same seed, against its slice of that loss's gradient. Only one part's activations are ever held.
"""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ..devices.buffers import Buffers
from ..devices.tracing import trace
from ..errors import SetupError
from ..keras_private import mask_of, set_mask
from ..network.batch_norm import Groups, OneGroupAPart
from ..network.traces import tensors_in
from ..objective import ADDED
from .part_setup import PartSetup, Scored, score, weights_of_losses

Tensors = list[tf.Tensor]

HALF = 2**32
OUT_OF_SHAPE = (
    "The loss compares examples, so the outputs and targets of all parts are gathered, and that needs fixed shapes."
)


class RowLayout(NamedTuple):
    """Where a tensor has its examples."""

    copies: int  # The rows of each example on its first axis. With 0 the tensor is the same in every part.
    end_to_end: bool  # Whether those rows are in blocks of all examples, and not side by side.


class Gathering:
    """Packs a part's outputs and targets into a table of floats and one of whole numbers, with a row an example."""

    def __init__(self, layouts: Sequence[RowLayout]) -> None:
        self._layouts = layouts

    def pack(self, outputs: Any, targets: Any, rows: int) -> list[tf.Tensor]:
        self._nest = outputs, targets
        own = list(zip(tensors_in(self._nest), self._layouts, strict=True))
        self._masks = {id(tensor): mask_of(tensor) for tensor, _ in own if mask_of(tensor) is not None}
        self._members = own + [(self._masks[id(t)], layout) for t, layout in own if id(t) in self._masks]
        tables: dict[tf.DType, list[tf.Tensor]] = {tf.float32: [tf.zeros([rows, 0])]}
        for tensor, (copies, end_to_end) in self._members:
            if not tensor.shape[bool(copies) :].is_fully_defined():
                raise SetupError(OUT_OF_SHAPE, f"Pad the examples to one size; a shape is {tensor.shape}.")
            value, size = tf.cast(tensor, _carrier(tensor)), tensor.shape[bool(copies) :].num_elements()
            if end_to_end:
                value = tf.transpose(tf.reshape(value, [copies, rows, size]), [1, 0, 2])
            flat = tf.reshape(value, [rows, copies * size] if copies else [1, -1])
            flat = flat if copies else tf.tile(flat, [rows, 1])
            tables.setdefault(flat.dtype, []).append(flat)
        return [tf.concat(columns, 1) for columns in tables.values()]

    def unpack(self, tables: Sequence[tf.Tensor]) -> tuple[Any, Any]:
        """Returns outputs and targets like those that were last packed, for as many examples as the tables have."""
        by_type, used, values = {table.dtype: table for table in tables}, dict[tf.DType, int](), []
        for tensor, (copies, end_to_end) in self._members:
            shape, start = tensor.shape[bool(copies) :], used.get(_carrier(tensor), 0)
            used[_carrier(tensor)] = stop = start + max(copies, 1) * shape.num_elements()
            flat = by_type[_carrier(tensor)][:, start:stop]
            if end_to_end:
                flat = tf.concat(tf.split(flat, copies, 1), 0)
            value = tf.reshape(flat, [-1, *shape]) if copies else tf.reshape(flat[0], shape)
            values.append(tf.cast(value, tensor.dtype))
        new = {id(tensor): value for (tensor, _), value in zip(self._members, values, strict=True)}
        for owner, mask in self._masks.items():
            set_mask(new[owner], new[id(mask)])
        return tf.nest.map_structure(lambda leaf: new.get(id(leaf), leaf), self._nest)


def _carrier(tensor: tf.Tensor) -> tf.DType:
    """Returns the type in which a tensor is gathered. Collectives carry few types."""
    if tensor.dtype.is_floating:
        return tf.float64 if tensor.dtype == tf.float64 else tf.float32
    return tf.int64


def _in_halves(table: tf.Tensor) -> tf.Tensor:
    """Returns int64 as float64, exactly. TensorFlow would unpack an all-reduce of whole numbers on the host."""
    high = table // HALF
    return tf.cast(tf.concat([high, table - high * HALF], 1), tf.float64)


def _from_halves(table: tf.Tensor) -> tf.Tensor:
    columns = table.shape[1] // 2
    return tf.cast(table[:, :columns], tf.int64) * HALF + tf.cast(table[:, columns:], tf.int64)


class GradientCache(NamedTuple):
    """The whole batch's terms and gradients, as each part needs them for its second pass."""

    terms: dict[str, tf.Tensor]  # Sums over the whole batch.
    upstream: dict[str, tf.Tensor]  # For each loss, its gradient at the table of floats.
    direct: dict[str, dict[int, tf.Tensor]]  # And at the weights that `score` reads itself, by their place.
    statistics: dict[int, tf.Tensor]  # New values of the state that `score` writes, by position.
    written: dict[int, tf.Tensor]  # And of the weights.


class WholeBatch:
    """The two programs: `forward`, which is summed over the parts, and `scoring`, from that sum to the cache."""

    def __init__(self, setup: PartSetup, layouts: Sequence[RowLayout]) -> None:
        self._setup, self._gathering = setup, Gathering(layouts)
        self.forward = trace(self._forward, setup.specs, setup.xla)[1]
        tables = [tf.TensorSpec.from_tensor(table) for table in self.forward.structured_outputs]
        weights, state, _, seed = setup.specs
        specs = (weights, state, tables, seed, tf.TensorSpec([]))
        size = setup.split.batch_size
        try:
            self.scoring = self._traced_scoring(Groups(size, 1 if setup.is_padded else size // setup.norm_size), specs)
        except OneGroupAPart:
            self.scoring = self._traced_scoring(Groups(size), specs)
        # A short batch needs an open number of rows, which hides mistakes in shapes, and so comes second. A score that
        # fails on it is given full batches only.
        self.takes_short_batches = False
        if setup.is_padded:
            with contextlib.suppress(Exception):
                self.scoring, self.takes_short_batches = self._traced_scoring(Groups(None), specs), True
        self.cache_spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, self.scoring.structured_outputs)

    def _traced_scoring(self, groups: Groups, specs: Sequence[Any]) -> Any:
        def scoring(*arguments: Any) -> GradientCache:
            return self._scoring(groups, *arguments)

        return trace(scoring, specs, self._setup.xla and not self._setup.is_padded)[1]  # XLA needs fixed shapes.

    def _forward(self, weights: Tensors, state: Tensors, batch: Any, seed: tf.Tensor) -> Tensors:
        """Returns the whole batch's tables, with only this part's rows filled in, and then its new statistics."""
        split = self._setup.split
        with self._setup.prepared(weights, state, batch, seed) as part:
            outputs = self._setup.network.call(part.inputs, True).outputs
        tables = self._gathering.pack(outputs, part.targets, split.part_size)
        if part.real is not None:
            tables.append(tf.cast(part.real, tf.float32)[:, None])
        is_own = tf.equal(tf.range(split.parts, dtype=tf.int64), seed[1] // split.part_size)[:, None, None]
        tables = [tf.where(is_own, table, tf.zeros((), table.dtype)) for table in tables]
        tables = [tf.reshape(table, [split.batch_size, table.shape[2]]) for table in tables]
        self._is_integer = [table.dtype == tf.int64 for table in tables]
        tables = [_in_halves(table) if table.dtype == tf.int64 else table for table in tables]
        statistics = self._setup.statistics(part)
        self._statistics, self._draw = Buffers(statistics, True), next(part.scope.draws)
        return tables + self._statistics.pack(statistics)

    def _scoring(
        self, groups: Groups, weights: Tensors, state: Tensors, tables: Tensors, seed: tf.Tensor, scale: tf.Tensor
    ) -> GradientCache:
        """Scores the gathered tables as one batch, and differentiates each loss."""
        setup, network, size = self._setup, self._setup.network, self._setup.split.batch_size
        weights, state = setup.layout.weights.unpack(weights), setup.layout.state.unpack(state)
        # `score` goes on from where the model left off, in its state and in its draws, as it does within one part.
        for place, total in self._statistics.unpack(tables[len(self._is_integer) :]).items():
            mean, dtype = total / setup.split.parts, state[place].dtype
            state[place] = tf.cast(mean if dtype.is_floating else tf.round(mean), dtype)
        tables = [_from_halves(t) if is_integer else t for t, is_integer in zip(tables, self._is_integer, strict=False)]
        floats, checks = tables[0], []
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([floats, weights])
            if setup.is_padded:  # Padding is copies, which must not be compared with their originals.
                *tables, real = tables
                count = tf.cast(tf.reduce_sum(real), tf.int32)
                if groups.rows is None:
                    tables = [table[:count] for table in tables]
                else:
                    remedy = "The loss takes batches of one size only. Batch the data set with `drop_remainder=True`"
                    checks.append(tf.Assert(tf.equal(count, size), [remedy]))
            with tf.control_dependencies(checks), network.using(weights, state, seed, groups, self._draw) as scope:
                scored = score(network, setup.objective, *self._gathering.unpack(tables))
            self._is_weighted, terms = scored.is_weighted, scored.terms
            scaled = {pattern: loss / size * scale for pattern, loss in scored.losses.items()}
            moved = weights_of_losses(scaled, network.model)
            if scored.added is not None:
                terms[ADDED], scaled[ADDED] = scored.added, scored.added / size * scale
                moved[ADDED] = list(range(len(weights)))
        scope.check_recorded()
        upstream, direct = {}, {}
        for pattern, places in moved.items():
            at_floats, *at_weights = tape.gradient(scaled[pattern], [floats, *(weights[place] for place in places)])
            upstream[pattern] = tf.zeros_like(floats) if at_floats is None else tf.convert_to_tensor(at_floats)
            found = zip(places, at_weights, strict=True)
            direct[pattern] = {place: tf.convert_to_tensor(g) for place, g in found if g is not None}
        upstream, direct = tf.nest.map_structure(lambda g: g * tf.cast(size / scale, g.dtype), (upstream, direct))
        statistics = {place: tf.cast(new, tf.float32) for place, new in scope.rewritten().items()}
        return GradientCache(terms, upstream, direct, statistics, scope.written)

    def share(self, cache: GradientCache, outputs: Any, targets: Any, weights: Tensors, seed: tf.Tensor) -> Scored:
        """Returns a part's share of the terms, and losses whose gradients are its share of the whole batch's."""
        split = self._setup.split
        floats = self._gathering.pack(outputs, targets, split.part_size)[0]
        losses = {}
        for pattern, upstream in cache.upstream.items():
            own = tf.gather(tf.reshape(upstream, [split.parts, *floats.shape]), seed[1] // split.part_size)
            direct = [tf.reduce_sum(weights[place] * g) for place, g in cache.direct[pattern].items()]
            losses[pattern] = tf.reduce_sum(floats * own) + sum(tf.cast(d, tf.float32) for d in direct) / split.parts
        terms = {name: total / split.parts for name, total in cache.terms.items() if name != ADDED}
        added = None
        if ADDED in cache.terms:  # The whole term, in each part. Its gradient is right as a mean over the parts.
            slope = losses.pop(ADDED) * split.parts
            added = cache.terms[ADDED] + (slope - tf.stop_gradient(slope))
        return Scored(losses, terms, self._is_weighted, added)
