"""The first program of a step: the gradient of one part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from .added_losses import find_sums, whole_batch_loss
from .buffers import Buffers
from .filled import rows_in, unwrap, without_fillers
from .layout import Layout
from .network import Network, split_seed
from .objective import Objective, vectors_of
from .optimizers import UpdateRule
from .prefetch import cast_to
from .totals import ADDED, EXAMPLES
from .tracing import trace


class Sums(NamedTuple):
    """Float32 values that are added up over the parts of a batch."""

    gradients: list[tf.Tensor]  # Of loss × scale / batch size, for each buffer of weights.
    statistics: dict[int, tf.Tensor]  # New values of the state, by position.
    terms: dict[str, tf.Tensor]  # The loss, its weight and the metrics.
    added_gradients: Sequence[tf.Tensor] = ()  # Of what layers add, if the objective's weights must not divide it.


class Part:
    """Pure: it writes no variable and runs no collective, so XLA takes all of it. Traced once for all devices."""

    buffers: Buffers

    def __init__(
        self,
        network: Network,
        objective: Objective,
        batch_spec: Any,
        batch_size: int,
        xla: bool,
        flat: bool,
        layout: Layout | None = None,
        carried_spec: Any = None,
    ) -> None:
        """The program takes the buffers of `layout`, and a batch in the types of `carried_spec` if that is given."""
        self._batch_spec = batch_spec
        self._network, self._objective, self._batch_size, self._flat = network, objective, batch_size, flat
        self._layout = layout or Layout(network, UpdateRule(), flat=False)
        weights, state = self._layout.weights.specs, self._layout.state.specs
        self.specs = (
            weights,
            state,
            batch_spec if carried_spec is None else carried_spec,
            tf.TensorSpec([2], tf.int64),
            tf.TensorSpec([]),
        )
        self.function, self.program = trace(self.part, self.specs, xla)

    def part(
        self, weights: list[tf.Tensor], state: list[tf.Tensor], batch: Any, seed: tf.Tensor, loss_scale: tf.Tensor
    ) -> list[tf.Tensor]:
        weights, state = self._layout.weights.unpack(weights), self._layout.state.unpack(state)
        prepare_seed, model_seed = tf.unstack(split_seed(seed, 2))
        batch, real_size = unwrap(cast_to(self._batch_spec, batch))
        inputs, targets = self._objective.prepare(batch, prepare_seed, True)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(weights)
            outputs, statistics, added = self._network.run(weights, state, inputs, model_seed, True)
            scored = self._objective.score(outputs, targets)
            each = vectors_of(scored)
            if added:
                are_sums, ones = find_sums(self._network, inputs, True, len(added)), tf.ones_like(each["loss"])
                size = self._batch_size if real_size is None else real_size
                each |= {ADDED: ones * whole_batch_loss(added, are_sums, rows_in(batch), size), EXAMPLES: ones}
            terms = {name: tf.reduce_sum(value) for name, value in without_fillers(each, real_size).items()}
            losses = [terms["loss"], terms[ADDED]] if added else [terms["loss"]]
            if added and scored.weight is None:  # Both are divided by the examples, so one backward pass will do.
                losses = [tf.add_n(losses)]
            # Divided first: the summed loss of a large batch overflows float16 on the way back.
            scaled = [loss / self._batch_size * loss_scale for loss in losses]
        gradients = [tape.gradient(loss, weights, unconnected_gradients="zero") for loss in scaled]
        packed = [self._layout.weights.pack(list(map(_dense, of_loss, weights))) for of_loss in gradients]
        statistics = {place: _dense(value, state[place]) for place, value in statistics.items()}
        sums = Sums(packed[0], statistics, terms, packed[1] if packed[1:] else [])
        self.buffers = Buffers(sums, self._flat)
        return self.buffers.pack(sums)


def _dense(value: tf.Tensor | tf.IndexedSlices, like: tf.Tensor) -> tf.Tensor:
    dense = tf.cast(tf.convert_to_tensor(value), tf.float32)
    return dense if dense.shape.is_fully_defined() else tf.ensure_shape(dense, like.shape)
