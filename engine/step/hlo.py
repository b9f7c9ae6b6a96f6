"""Writes a step's two XLA programs as StableHLO, to be read, or replayed where there is no TensorFlow.

`manifest.json` names each argument and result of `part.mlir` and `update.mlir`; a result that has an argument's name
is its next value. `values` gives the shape and type of what the programs start from, and of each variable also the
mean, deviation and least value, from which a replay draws stand-ins. No weights or examples are written.
"""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from boltons.fileutils import atomic_save

from ..devices.buffers import View
from ..devices.tracing import zeros_of
from ..errors import SetupError
from .step import TrainStep

FILES = ("part.mlir", "update.mlir", "manifest.json")
# Where the updated value of an argument comes out.
ALIAS = re.compile(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>")
SOURCE_FOLDER = re.compile(r'(?<=")/[^"]*/(?=[^"]*":\d)')  # In a location, such as "/home/me/net.py":12:0.


def dump_stablehlo(step: TrainStep, folder: Path) -> list[Path]:
    """Writes the files for a step built with `xla=True`, and returns them. It changes nothing in the step."""
    if step.whole_batch:
        raise SetupError("StableHLO is written for a step of two programs, and a loss that compares examples has four.")
    replica, values = step.replicas.first, _Values()
    for name, variable in named_variables(step).items():
        values.remember(variable.handle, variable, name)

    batch = tf.nest.flatten(step.part.specs[2])
    if not all(spec.shape.is_fully_defined() for spec in batch):
        raise SetupError(f"StableHLO needs parts of one fixed shape, and these are {[spec.shape for spec in batch]}.")
    given = [values.of(variable.handle) for variable in (*replica.weights, *replica.state)]
    given += [values.add(f"batch/{index}", spec) for index, spec in enumerate(batch)]
    given += [values.add("seed", step.part.specs[3]), values.of(replica.loss_scale.scale.handle)]
    buffers = [tf.TensorSpec.from_tensor(buffer) for buffer in step.part.program.structured_outputs]
    sums = [f"sums/{index}" for index in range(len(buffers))]

    with tf.device(replica.device):
        part, part_arguments = _lower(step.part.function, step.part.specs, given, values)
        update, update_arguments = _lower(step.updates[0].function, (buffers,), sums, values)
    logged = sorted(step.updates[0].function.get_concrete_function(buffers).structured_outputs)
    written = sorted((int(result), update_arguments[int(argument)]) for argument, result in ALIAS.findall(update))
    manifest = {
        "format": 1,
        "model": step.replicas.network.model.name,
        "compute_dtypes": sorted({layer.compute_dtype for layer in step.replicas.network.model.layers}),
        "parameters": sum(weight.shape.num_elements() for weight in replica.weights),
        "optimizer": step.replicas.rule.name,
        "part_size": step.split.part_size,
        "parts": step.split.parts,
        "group": step.group,
        "part": {"arguments": part_arguments, "results": sums},
        "update": {
            "arguments": update_arguments,
            "results": [f"logged/{name}" for name in logged] + [name for _, name in written],
        },
        "values": values.described,
    }

    folder.mkdir(parents=True, exist_ok=True)
    for name, text in zip(FILES, (part, update, json.dumps(manifest)), strict=True):
        with atomic_save(str(folder / name), part_file=f".{name}.partial", overwrite_part=True) as file:
            file.write(text.encode())
    return [folder / name for name in FILES]


def named_variables(step: TrainStep) -> dict[str, tf.Variable]:
    """Returns the variables of the step's first device, named as in a checkpoint, but with flat variables whole."""
    replica = step.replicas.first
    groups = {"frozen": [original for original, _ in step.replicas.network.frozen.copies_on(replica.device)]}
    groups |= replica.groups() | {"loss_scale": replica.loss_scale.variables}
    groups |= {"optimizer": replica.optimizer_variables, "rate": replica.rates}
    if any(isinstance(variable, View) for variable in replica.model):
        groups |= {"model": [*replica.weights, *replica.state], "ema": tf.nest.flatten(replica.averages or [])}
    return {f"{group}/{index}": variable for group, each in groups.items() for index, variable in enumerate(each)}


class _Values:
    """Gives each value one name, in whichever program it turns up."""

    def __init__(self) -> None:
        self.described: dict[str, dict[str, Any]] = {}
        self._names: dict[Any, str] = {}

    def add(self, name: str, like: tf.TensorSpec | tf.Tensor, **statistics: float) -> str:
        self.described[name] = {"shape": like.shape.as_list(), "dtype": like.dtype.name, **statistics}
        return name

    def remember(self, key: tf.Tensor, value: tf.Tensor | tf.Variable, name: str) -> None:
        numbers = value.numpy().astype(np.float64)
        statistics = {"mean": numbers.mean(), "deviation": numbers.std(), "least": numbers.min()}
        self._names[key.ref()] = self.add(name, value, **statistics)

    def of(self, tensor: tf.Tensor) -> str:
        """Returns the name of a remembered variable's handle, or of a constant that a program captured."""
        if tensor.ref() not in self._names:
            if tensor.dtype == tf.resource:
                raise SetupError("The step reads a variable or a table that is not the model's. Make it a constant.")
            self.remember(tensor, tensor, f"captured/{len(self._names)}")
        return self._names[tensor.ref()]


def _lower(function: Any, specs: tuple, given: list[str], values: _Values) -> tuple[str, list[str]]:
    """Returns the program's text, and the names of its arguments: those given, then what it captured."""
    if not function._jit_compile:
        raise SetupError("Only a step that XLA compiles has StableHLO.", topic="xla", choices=["on"])
    text = function.experimental_get_compiler_ir(*zeros_of(specs))(stage="stablehlo")
    captured = function.get_concrete_function(*specs).captured_inputs
    return _portable(SOURCE_FOLDER.sub("", text)), given + [values.of(tensor) for tensor in captured]


def _portable(text: str) -> str:
    """Rewrites what TensorFlow prints and JAX's GPU compiler refuses. Neither change alters the program."""
    text = re.sub(r"\bmhlo\.copy\b", "stablehlo.convert", text)  # Not StableHLO. Both are the identity.
    return re.sub(r", result_tilings = \[(\[\](, )?)*\]", "", text)  # Too new for it, even when empty.
