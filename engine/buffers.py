"""Many small tensors as a few flat ones: one addition, one all-reduce and one argument in place of hundreds."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

BUFFER_ELEMENTS = 2**25


class Buffers:
    """Packs a nest of float32 tensors of known shapes. Unless `flat`, each tensor stays a buffer of its own."""

    def __init__(self, nest: Any, flat: bool) -> None:
        self.structure = tf.nest.map_structure(tf.TensorSpec.from_tensor, nest)
        self._groups: list[list[tf.TensorShape]] = []
        filled = 0
        for spec in tf.nest.flatten(self.structure):
            size = spec.shape.num_elements()
            if not flat or not self._groups or filled + size > BUFFER_ELEMENTS:
                self._groups.append([])
                filled = 0
            self._groups[-1].append(spec.shape)
            filled += size

    def pack(self, nest: Any) -> list[tf.Tensor]:
        tensors = iter(tf.nest.flatten(nest))
        return [
            next(tensors) if len(group) == 1 else tf.concat([tf.reshape(next(tensors), [-1]) for _ in group], 0)
            for group in self._groups
        ]

    def unpack(self, buffers: Sequence[tf.Tensor]) -> Any:
        tensors = []
        for buffer, group in zip(buffers, self._groups, strict=True):
            if len(group) == 1:
                tensors.append(buffer)
            else:
                pieces = tf.split(buffer, [shape.num_elements() for shape in group])
                tensors += [tf.reshape(piece, shape) for piece, shape in zip(pieces, group, strict=True)]
        return tf.nest.pack_sequence_as(self.structure, tensors)
