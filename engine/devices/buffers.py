"""Many small tensors as a few flat ones: one kernel, one all-reduce and one argument in place of hundreds."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

BUFFER_ELEMENTS = 2**25


class Buffers:
    """Packs a nest of tensors of known shapes. Unless `flat`, each tensor stays a buffer of its own.

    With `kinds`, only tensors of one kind share a buffer, and one whose kind is None shares none.
    """

    def __init__(self, nest: Any, flat: bool, kinds: Sequence[Hashable] | None = None) -> None:
        self.structure = tf.nest.map_structure(lambda value: tf.TensorSpec(value.shape, value.dtype), nest)
        self._specs = tf.nest.flatten(self.structure)
        self.members: list[list[int]] = []  # For each buffer, the places of its tensors in the flattened nest.
        open_buffers: dict[Hashable, tuple[list[int], int]] = {}
        for place, spec in enumerate(self._specs):
            kind, size = kinds[place] if kinds else "all", spec.shape.num_elements()
            members, used = open_buffers.get(kind, ([], 0))
            if not flat or kind is None or not members or used + size > BUFFER_ELEMENTS:
                members, used = [], 0
                self.members.append(members)
            members.append(place)
            open_buffers[kind] = members, used + size

    @property
    def specs(self) -> list[tf.TensorSpec]:
        """The shape and type of each buffer."""
        return [
            tf.TensorSpec([sum(self._sizes(members))], self._specs[members[0]].dtype)
            if members[1:]
            else self._specs[members[0]]
            for members in self.members
        ]

    def pack(self, nest: Any) -> list[tf.Tensor]:
        tensors = tf.nest.flatten(nest)
        return [_joined([tensors[place] for place in members]) for members in self.members]

    def unpack(self, buffers: Sequence[tf.Tensor]) -> Any:
        tensors: dict[int, tf.Tensor] = {}
        for buffer, members in zip(buffers, self.members, strict=True):
            tensors |= self._split(buffer, members)
        return self._nest(tensors)

    def repack(self, buffers: Sequence[tf.Tensor], changes: Mapping[int, tf.Tensor]) -> dict[int, tf.Tensor]:
        """Returns the buffers, by their number, that change when the tensors at some places do."""
        return {
            number: _joined([changes.get(place, old) for place, old in self._split(buffers[number], members).items()])
            for number, members in enumerate(self.members)
            if changes.keys() & members
        }

    def views(self, buffers: Sequence[tf.Variable]) -> Any:
        """Unpacks buffers that are variables, into views that can be read and assigned."""
        return self._nest(self.views_by_place(buffers, range(len(self.members))))

    def views_by_place(self, buffers: Sequence[tf.Variable], numbers: Sequence[int]) -> dict[int, Any]:
        """Returns the views of only the buffers with these `numbers`, by their place in the flattened nest."""
        views = {}
        for buffer, number in zip(buffers, numbers, strict=True):
            members, sizes = self.members[number], self._sizes(self.members[number])
            for within, place in enumerate(members):
                views[place] = View(buffer, sizes, within, self._specs[place].shape) if members[1:] else buffer
        return views

    def _split(self, buffer: tf.Tensor, members: list[int]) -> dict[int, tf.Tensor]:
        if not members[1:]:
            return {members[0]: buffer}
        pieces = zip(members, tf.split(buffer, self._sizes(members)), strict=True)
        return {place: tf.reshape(piece, self._specs[place].shape) for place, piece in pieces}

    def _sizes(self, members: list[int]) -> list[int]:
        return [self._specs[place].shape.num_elements() for place in members]

    def _nest(self, by_place: Mapping[int, Any]) -> Any:
        return tf.nest.pack_sequence_as(self.structure, [by_place[place] for place in range(len(by_place))])


def _joined(tensors: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0) if tensors[1:] else tensors[0]


class View:
    """A slice of a flat variable, which is read and assigned like a variable of its own."""

    def __init__(self, buffer: tf.Variable, sizes: list[int], place: int, shape: tf.TensorShape) -> None:
        """Views slice number `place` of a buffer whose slices have these `sizes`."""
        self.buffer, self.sizes, self.place, self.shape = buffer, sizes, place, shape
        self.dtype, self.device = buffer.dtype, buffer.device
        self._slice = slice(sum(sizes[:place]), sum(sizes[: place + 1]))

    def __tf_tensor__(self, dtype: tf.DType | None = None, name: str | None = None) -> tf.Tensor:
        with tf.device(self.device):
            return tf.reshape(self.buffer[self._slice], self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def numpy(self) -> np.ndarray:
        return tf.convert_to_tensor(self).numpy()

    def assign(self, value: Any) -> None:
        with tf.device(self.device):
            self.buffer[self._slice].assign(tf.reshape(tf.convert_to_tensor(value, self.dtype), [-1]))


def read_all(variables: Sequence[tf.Variable | View]) -> list[tf.Tensor]:
    """Returns the variables' values, with one op for all that share a buffer."""
    views = [variable for variable in variables if isinstance(variable, View)]
    pieces = {key: tf.split(view.buffer, view.sizes) for key, view in {id(v.buffer): v for v in views}.items()}
    return [
        tf.reshape(pieces[id(v.buffer)][v.place], v.shape) if isinstance(v, View) else tf.convert_to_tensor(v)
        for v in variables
    ]


def to_host(variables: Sequence[tf.Variable | View]) -> list[np.ndarray]:
    return [value.numpy() for value in read_all(variables)]


def copy_variables(values: Sequence[Any]) -> list[tf.Variable]:
    """Returns a new variable on the current device for each value."""
    return [tf.Variable(value, trainable=False) for value in values]
