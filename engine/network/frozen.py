"""The variables that an objective reads beside the model's, such as a teacher's, copied to each device."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


class Frozen:
    """Calls a program, which is traced once on the originals, with each device's own copies in their place.

    Keras's variables are copied once, and again at each `refresh`. A plain `tf.Variable` is read at every call.
    """

    def __init__(self) -> None:
        self.has_batch_norm = False  # Whether another model has been seen to normalise by its batch's statistics.
        self._of_keras: dict[int, tf.Variable] = {}
        self._copies: dict[tuple[int, str], tuple[tf.Variable, tf.Variable]] = {}

    def add(self, variable: tf.Variable) -> None:
        """Records a variable of another Keras model, as a trace reads it."""
        self._of_keras[id(variable)] = variable

    def refresh(self) -> None:
        """Copies the current values to the devices."""
        for original, copy in self._copies.values():
            copy.assign(original)

    def copies_on(self, device: str) -> list[tuple[tf.Variable, tf.Variable]]:
        """Returns each original that has a copy on the device, with that copy."""
        return [pair for (_, place), pair in self._copies.items() if place == device]

    def on_device(self, program: Any, device: str) -> Callable[..., Any]:
        """Returns a function that calls this concrete function without touching another device's variable."""
        moved = [v for v in program.variables if id(v) in self._of_keras or not _is_on(v, device)]
        if not moved:
            return program
        for variable in moved:
            if (id(variable), device) not in self._copies:
                with tf.init_scope(), tf.device(device):
                    self._copies[id(variable), device] = variable, tf.Variable(variable.numpy(), trainable=False)
        return functools.partial(self._call, program, [self._copies[id(variable), device] for variable in moved])

    def _call(self, program: Any, pairs: list[tuple[tf.Variable, tf.Variable]], *arguments: Any) -> Any:
        for original, copy in pairs:
            if id(original) not in self._of_keras:
                copy.assign(original)
        handles = {original.handle.ref(): copy.handle for original, copy in pairs}
        captured = program.captured_inputs
        program.set_external_captures([handles.get(tensor.ref(), tensor) for tensor in captured])
        try:
            return program(*arguments)
        finally:
            program.set_external_captures(captured)


def _is_on(variable: tf.Variable, device: str) -> bool:
    """Returns whether the variable is on the device. int32 counts as on any GPU, since it stays on the host."""
    own, wanted = (tf.DeviceSpec.from_string(name) for name in (variable.device, device))
    same = (own.device_type, own.device_index) == (wanted.device_type, wanted.device_index)
    return same or (variable.dtype == tf.int32 and wanted.device_type == "GPU")
