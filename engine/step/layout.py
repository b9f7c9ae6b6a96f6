"""Which of a model's variables share one flat variable on a device.

A GPU's host pays for each variable that a program is handed and for each kernel that it launches. Weights that the
update treats alike are therefore kept end to end, and updated as one.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from ..devices.buffers import Buffers
from ..network.network import Network
from ..optimizers.optimizers import Optimizers, UpdateRule
from ..optimizers.weight_groups import Group, groups_of

SUMS_OVER_ELEMENTS = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)


class Layout:
    """Unless `flat`, each variable stays one of its own. `decayed`, `rate_scales` and `originals` are by buffer."""

    def __init__(self, network: Network, rule: UpdateRule, flat: bool) -> None:
        self._network = network
        weights, state = network.separate(network.model.weights)
        self.groups = groups_of(rule, network.model)
        owners = {place: number for number, group in enumerate(self.groups) for place in group.weights}
        kinds = [
            _kind(weight, owners[place], self.groups[owners[place]].treatment(place))
            for place, weight in enumerate(weights)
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
        self.group_buffers = [[n for n, i in enumerate(firsts) if i in group.weights] for group in self.groups]
        self.decayed = [self.groups[owners[i]].decays(i) for i in firsts]
        self.rate_scales = [self.groups[owners[i]].rate_scale(i) for i in firsts]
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

    def optimizers(self, weights: Sequence[tf.Variable], rates: Sequence[tf.Variable]) -> Optimizers:
        """For one device's buffers, with a rate for each group."""
        built = [
            group.build([weights[n] for n in numbers], [self.weights.members[n][0] for n in numbers], rate)
            for group, numbers, rate in zip(self.groups, self.group_buffers, rates, strict=True)
        ]
        return Optimizers(built)

    def slot_views(self, optimizers: Optimizers) -> list[tf.Variable]:
        """The variables of optimizers that were built on the buffers, as if they had been built on the weights."""
        triples = zip(self.groups, self.group_buffers, optimizers.each, strict=True)
        return [view for group, numbers, own in triples for view in self._slot_views(group, numbers, own.variables)]

    def _slot_views(self, group: Group, numbers: list[int], slots: Sequence[tf.Variable]) -> list[tf.Variable]:
        if len(numbers) == len(group.weights):
            return list(slots)
        owned: dict[int | None, list[tf.Variable]] = {}
        for owner, slot in zip(group.rule.slot_owners(len(numbers)), slots, strict=True):
            owned.setdefault(owner, []).append(slot)
        kinds = zip(*(owned.get(i, []) for i in range(len(numbers))), strict=True)
        by_slot = [self.weights.views_by_place(kind, numbers) for kind in kinds]
        remaining: dict[int | None, Iterator[tf.Variable]] = {None: iter(owned[None])}
        remaining |= {i: iter([views[place] for views in by_slot]) for i, place in enumerate(sorted(group.weights))}
        return [next(remaining[owner]) for owner in group.rule.slot_owners(len(group.weights))]


def copy_variables(values: Sequence[Any]) -> list[tf.Variable]:
    return [tf.Variable(value, trainable=False) for value in values]


def _kind(weight: keras.Variable, group: int, treatment: Hashable) -> Hashable:
    """None for a weight that must be seen whole, in its own shape."""
    penalty = weight.regularizer
    if treatment is None:
        return None
    if weight.dtype != "float32" or weight.constraint or not (penalty is None or type(penalty) in SUMS_OVER_ELEMENTS):
        return None
    return group, treatment, penalty and tuple(penalty.get_config().items())
