"""The main program of a step: the gradient of one part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ..devices.buffers import Buffers
from ..devices.tracing import trace
from ..network.added_losses import find_sums, whole_batch_loss
from ..objective import ADDED, EXAMPLES
from .part_setup import EVERY_WEIGHT, PartSetup, Prepared, dense, score, weights_of_losses
from .whole_batch import GradientCache, WholeBatch

Named = dict[str, tf.Tensor]


class Sums(NamedTuple):
    """Float32 values that are added up over the parts of a batch."""

    gradients: list[tf.Tensor]  # Of loss × scale / batch size, for each buffer of weights.
    statistics: dict[int, tf.Tensor]  # New values of the state, by position.
    written: dict[int, tf.Tensor]  # And of the weights that layers assign to.
    terms: Named  # The loss, its weight and the metrics.
    added_gradients: Sequence[tf.Tensor] = ()  # Of what layers add, if the objective's weights must not divide it.


class Part:
    """The program from a part to its `Sums`, traced once for all devices.

    It writes no variable and runs no collective, so XLA takes all of it. It takes the arguments of `setup`, the loss
    scale, and under a `whole_batch` that one's `GradientCache`. If `flat`, it packs the sums into a few buffers.
    """

    buffers: Buffers

    def __init__(self, setup: PartSetup, flat: bool, whole_batch: WholeBatch | None = None) -> None:
        self.setup, self.whole_batch, self._flat = setup, whole_batch, flat
        self.specs = (*setup.specs, tf.TensorSpec([]), *([whole_batch.cache_spec] if whole_batch else []))
        self.function, self.program = trace(self.part, self.specs, setup.xla)

    def part(
        self,
        weights: list[tf.Tensor],
        state: list[tf.Tensor],
        batch: Any,
        seed: tf.Tensor,
        loss_scale: tf.Tensor,
        cache: GradientCache | None = None,
    ) -> list[tf.Tensor]:
        setup = self.setup
        with setup.prepared(weights, state, batch, seed) as part, tf.GradientTape(persistent=True) as tape:
            tape.watch(part.weights)
            part.scope.unrecorded.clear()  # `prepare` needs no gradient.
            outputs, added = setup.network.call(part.inputs, True)
            if self.whole_batch and cache:
                scored = self.whole_batch.share(cache, outputs, part.targets, part.weights, seed)
            else:
                scored = score(setup.network, setup.objective, outputs, part.targets, part.real)
            losses, terms = scored.losses, scored.terms | self._counted_terms(part, added, scored.added)
            adds = bool(added) or scored.added is not None
            if adds and not scored.is_weighted:  # Both are divided by the examples, so one backward pass may do.
                losses[EVERY_WEIGHT] = losses.get(EVERY_WEIGHT, 0.0) + terms[ADDED]
            # Divided first: the summed loss of a large batch overflows float16 on the way back.
            factor = loss_scale / setup.split.batch_size
            scaled = {pattern: loss * factor for pattern, loss in losses.items()}
            apart = {EVERY_WEIGHT: terms[ADDED] * factor} if adds and scored.is_weighted else {}
        part.scope.check_recorded()
        gradients = self._gradients(tape, scaled, part.weights)
        statistics = setup.statistics(part) | (cache.statistics if cache else {})
        written = part.scope.written | (cache.written if cache else {})
        sums = Sums(gradients, statistics, written, terms, self._gradients(tape, apart, part.weights) if apart else [])
        self.buffers = Buffers(sums, self._flat)
        return self.buffers.pack(sums)

    def _counted_terms(self, part: Prepared, added: list[tf.Tensor], in_score: tf.Tensor | None) -> Named:
        """Returns the part's share of the batch's examples, and of what the layers add for each of them."""
        split = self.setup.split
        size = float(split.batch_size) if part.batch_size is None else part.batch_size
        whole = [] if in_score is None else [in_score]
        terms = {EXAMPLES: tf.convert_to_tensor(size / split.parts)} if added or whole or part.real is not None else {}
        if added:
            are_sums = find_sums(self.setup.network, part.inputs, True, len(added))
            whole.append(whole_batch_loss(added, are_sums, split.part_size, size))
        return terms | ({ADDED: terms[EXAMPLES] * tf.add_n(whole)} if whole else {})

    def _gradients(self, tape: tf.GradientTape, losses: Named, weights: list[tf.Tensor]) -> list[tf.Tensor]:
        """Returns for each weight the sum of the gradients of the losses that move it, packed into buffers."""
        each: list[list[tf.Tensor]] = [[] for _ in weights]
        for pattern, places in weights_of_losses(losses, self.setup.network.model).items():
            found = tape.gradient(losses[pattern], [weights[place] for place in places], unconnected_gradients="zero")
            for place, gradient in zip(places, found, strict=True):
                each[place].append(dense(gradient, weights[place]))
        return self.setup.layout.weights.pack([sum(others, first) for first, *others in each])
