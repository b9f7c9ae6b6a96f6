"""Which of a model's variables share one flat variable on a device.

A GPU's host pays for each variable that a program is handed and for each kernel that it launches. Weights that the
update treats alike are therefore kept end to end, and updated as one.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from ..devices.buffers import Buffers, copy_variables
from ..keras_private import all_layers, own_weights
from ..network.network import Network
from ..optimizers.keras_optimizers import Optimizer
from ..optimizers.optimizers import UpdateRule
from ..optimizers.weight_groups import Group, groups_of

ELEMENTWISE_PENALTIES = (type(None), keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)


class Layout:
    """The buffers of a model's weights and state. Unless `flat`, each variable is a buffer of its own.

    `group_buffers` has the buffers' numbers for each of `groups`. `originals` has the first weight of each buffer, and
    `firsts` its place among the trainable variables.
    """

    def __init__(self, network: Network, rule: UpdateRule, flat: bool) -> None:
        self._network = network
        weights, state = network.separate(network.model.weights)
        self.groups = groups_of(rule, network.model)
        keys = {
            place: _buffer_key(weight, number, group.treatment(place))
            for number, group in enumerate(self.groups)
            for place, weight in group.weights.items()
        }
        self.weights = Buffers(weights, flat, [keys[place] for place in range(len(weights))])
        # Frozen weights are kept apart from the statistics, which are written at every step.
        learning = [layer for layer in all_layers(network.model) if layer.trainable]
        moving = {id(variable) for layer in learning for variable in own_weights(layer, trainable=False)}
        self.state = Buffers(state, flat, [id(v) in moving if v.dtype == "float32" else None for v in state])
        self.firsts = [members[0] for members in self.weights.members]
        self.group_buffers = [[n for n, i in enumerate(self.firsts) if i in group.weights] for group in self.groups]
        self.originals = [weights[place] for place in self.firsts]

    def variables(self, values: Sequence[Any]) -> tuple[list[tf.Variable], list[tf.Variable]]:
        """Returns new buffers of weights and state on the current device, from values ordered as `model.weights`."""
        weights, state = self._network.separate(values)
        with tf.device("CPU:0"):
            packed = self.weights.pack(weights), self.state.pack(state)
        return copy_variables(packed[0]), copy_variables(packed[1])

    def views(self, weights: Sequence[tf.Variable], state: Sequence[tf.Variable]) -> list[tf.Variable]:
        """Returns a view of each weight in those buffers, in the order of `model.weights`."""
        return self._network.merge(self.weights.views(weights), self.state.views(state))

    def optimizers(self, weights: Sequence[tf.Variable], rates: Sequence[tf.Variable]) -> list[Optimizer]:
        """Builds an optimizer for each group on one device's buffers."""
        return [
            group.build([weights[n] for n in numbers], [self.firsts[n] for n in numbers], rate)
            for group, numbers, rate in zip(self.groups, self.group_buffers, rates, strict=True)
        ]

    def slot_views(self, optimizers: Sequence[Optimizer]) -> list[tf.Variable]:
        """Returns the variables of optimizers built on the buffers, as if they had been built on the weights."""
        triples = zip(self.groups, self.group_buffers, optimizers, strict=True)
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


def _buffer_key(weight: keras.Variable, group: int, treatment: Hashable) -> Hashable:
    """Returns a key that is equal for the weights of one buffer, or None for a weight that cannot be flattened."""
    penalty = weight.regularizer
    is_plain = weight.dtype == "float32" and not weight.constraint and type(penalty) in ELEMENTWISE_PENALTIES
    return (group, treatment, penalty and tuple(penalty.get_config().items())) if is_plain and treatment else None
