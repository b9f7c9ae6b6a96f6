"""The main program of a step: the gradient of one part."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ..devices.buffers import Buffers
from ..devices.tracing import trace
from ..network.added_losses import find_sums, whole_batch_loss
from ..totals import ADDED, EXAMPLES
from .losses import EVERY_WEIGHT, score, weights_of_losses
from .part_setup import PartSetup, Prepared, dense
from .whole_batch import Verdict, WholeBatch


class Sums(NamedTuple):
    """Float32 values that are added up over the parts of a batch."""

    gradients: list[tf.Tensor]  # Of loss × scale / batch size, for each buffer of weights.
    statistics: dict[int, tf.Tensor]  # New values of the state, by position.
    written: dict[int, tf.Tensor]  # And of the weights that layers assign to.
    terms: dict[str, tf.Tensor]  # The loss, its weight and the metrics.
    added_gradients: Sequence[tf.Tensor] = ()  # Of what layers add, if the objective's weights must not divide it.


class Part:
    """Pure: it writes no variable and runs no collective, so XLA takes all of it. Traced once for all devices.

    Its program takes the arguments of `setup`, the loss scale, and under a `whole_batch` that one's `Verdict`. If
    `flat`, it packs its `Sums` into a few buffers.
    """

    buffers: Buffers

    def __init__(self, setup: PartSetup, flat: bool, whole_batch: WholeBatch | None = None) -> None:
        self._setup, self._flat, self._whole_batch = setup, flat, whole_batch
        self.specs = (*setup.specs, tf.TensorSpec([]), *([whole_batch.verdict_spec] if whole_batch else []))
        self.function, self.program = trace(self.part, self.specs, setup.xla)

    def part(
        self,
        weights: list[tf.Tensor],
        state: list[tf.Tensor],
        batch: Any,
        seed: tf.Tensor,
        loss_scale: tf.Tensor,
        verdict: Verdict | None = None,
    ) -> list[tf.Tensor]:
        setup = self._setup
        with setup.prepared(weights, state, batch, seed) as part, tf.GradientTape(persistent=True) as tape:
            tape.watch(part.weights)
            part.scope.unrecorded.clear()  # `prepare` needs no gradient.
            outputs, added = setup.network.call(part.inputs, True)
            if self._whole_batch and verdict:
                scored = self._whole_batch.share(verdict, outputs, part.targets, part.weights, seed)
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
        statistics = setup.statistics(part) | (verdict.statistics if verdict else {})
        written = part.scope.written | (verdict.written if verdict else {})
        sums = Sums(gradients, statistics, written, terms, self._gradients(tape, apart, part.weights) if apart else [])
        self.buffers = Buffers(sums, self._flat)
        return self.buffers.pack(sums)

    def _counted_terms(
        self, part: Prepared, added: list[tf.Tensor], in_score: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        """The part's share of the batch's examples, and of what the layers add for each of them."""
        split = self._setup.split
        size = float(split.batch_size) if part.batch_size is None else part.batch_size
        whole = [] if in_score is None else [in_score]
        terms = {EXAMPLES: tf.convert_to_tensor(size / split.parts)} if added or whole or part.real is not None else {}
        if added:
            are_sums = find_sums(self._setup.network, part.inputs, True, len(added))
            whole.append(whole_batch_loss(added, are_sums, split.part_size, size))
        return terms | ({ADDED: terms[EXAMPLES] * tf.add_n(whole)} if whole else {})

    def _gradients(
        self, tape: tf.GradientTape, losses: dict[str, tf.Tensor], weights: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        """By buffer: for each weight, the sum of the gradients of the losses that move it."""
        each: list[list[tf.Tensor]] = [[] for _ in weights]
        for pattern, places in weights_of_losses(losses, self._setup.network.model).items():
            found = tape.gradient(losses[pattern], [weights[place] for place in places], unconnected_gradients="zero")
            for place, gradient in zip(places, found, strict=True):
                each[place].append(dense(gradient, weights[place]))
        return self._setup.layout.weights.pack([sum(others, first) for first, *others in each])
