"""Which of a model's variables share one flat variable on a device.

A GPU's host pays for each variable that a program is handed and for each kernel that it launches. Weights that the
update treats alike are therefore kept end to end, and updated as one.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import keras
import tensorflow as tf

from .buffers import Buffers
from .network import Network
from .optimizers import UpdateRule

SUMS_OVER_ELEMENTS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)


class Layout:
    """Unless `flat`, each variable stays one of its own. `decayed`, `rate_scales` and `originals` are by buffer."""

    def __init__(self, network: Network, rule: UpdateRule, flat: bool) -> None:
        self._network = network
        weights, state = network.separate(network.model.weights)
        decayed = rule.decayed or [len(weight.shape) > 1 for weight in weights]
        scales = rule.rate_scales or [1.0] * len(weights)
        kinds = [
            _kind(weight, decays and bool(rule.decay), scale) if rule.is_elementwise else None
            for weight, decays, scale in zip(weights, decayed, scales, strict=True)
        ]
        self.weights = Buffers(weights, flat, kinds)
        # Frozen weights are kept apart from the statistics, which are written at every step.
        moving = {
            id(v)
            for layer in network.model._flatten_layers()
            if layer.trainable
            for v in layer._non_trainable_variables
        }
        self.state = Buffers(state, flat, [id(v) in moving if v.dtype == "float32" else None for v in state])
        firsts = [members[0] for members in self.weights.members]
        self.decayed, self.rate_scales = [decayed[i] for i in firsts], [scales[i] for i in firsts]
        self.originals = [weights[i] for i in firsts]

    def variables(self, values: Sequence[Any]) -> tuple[list[tf.Variable], list[tf.Variable]]:
        """New buffers of weights and of state on the current device, from values in the order of `model.weights`."""
        weights, state = self._network.separate(values)
        with tf.device("CPU:0"):
            packed = self.weights.pack(weights), self.state.pack(state)
        return copy_variables(packed[0]), copy_variables(packed[1])

    def views(self, weights: Sequence[tf.Variable], state: Sequence[tf.Variable]) -> list[tf.Variable]:
        """What those buffers hold, in the order of `model.weights`."""
        return self._network.merge(self.weights.views(weights), self.state.views(state))

    def slot_views(self, rule: UpdateRule, slots: Sequence[tf.Variable]) -> list[tf.Variable]:
        """The variables of an optimizer that was built on the buffers, as if it had been built on the weights."""
        buffers, weights = len(self.weights.members), len(self.weights.structure)
        if buffers == weights:
            return list(slots)
        owned: dict[int | None, list[tf.Variable]] = {}
        for owner, slot in zip(rule.slot_owners(buffers), slots, strict=True):
            owned.setdefault(owner, []).append(slot)
        by_slot = [self.weights.views(kind) for kind in zip(*(owned.get(i, []) for i in range(buffers)), strict=True)]
        remaining = {None: iter(owned[None])} | {i: iter([views[i] for views in by_slot]) for i in range(weights)}
        return [next(remaining[owner]) for owner in rule.slot_owners(weights)]


def copy_variables(values: Sequence[Any]) -> list[tf.Variable]:
    return [tf.Variable(value, trainable=False) for value in values]


def _kind(weight: keras.Variable, decays: bool, rate_scale: float) -> Hashable:
    """None for a weight that must be seen whole, in its own shape."""
    penalty = weight.regularizer
    if weight.dtype != "float32" or weight.constraint or not (penalty is None or type(penalty) in SUMS_OVER_ELEMENTS):
        return None
    return decays, rate_scale, penalty and tuple(penalty.get_config().items())
