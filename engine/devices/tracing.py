"""Makes the `tf.function`s that a step calls, from code that may be the user's, and reads their graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.polymorphic_function.atomic_function import to_func_graph

from .determinism import is_deterministic

CALLS, CONDITIONALS = ("PartitionedCall", "StatefulPartitionedCall"), ("If", "StatelessIf")


def program_of(python_function: Callable[..., Any], xla: bool, autograph: bool = False) -> Any:
    """Returns a `tf.function`, whose name says if it is deterministic: XLA's disk cache knows only names and ops."""

    def call(*arguments: Any) -> Any:
        return python_function(*arguments)

    call.__name__ = python_function.__name__ + ("_deterministic" if is_deterministic() else "")
    return tf.function(call, jit_compile=xla, autograph=autograph)


def trace(python_function: Callable[..., Any], specs: Sequence[Any], xla: bool) -> tuple[Any, Any]:
    """Returns the `tf.function` and its program. AutoGraph takes seconds, so only code that needs it gets it."""
    try:
        function = program_of(python_function, xla)
        return function, function.get_concrete_function(*specs)
    except tf.errors.OperatorNotAllowedInGraphError:
        function = program_of(python_function, xla, autograph=True)
        return function, function.get_concrete_function(*specs)


def zeros_of(specs: Any) -> Any:
    return tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)


def bodies_of(op: tf.Operation) -> list[tf.Graph]:
    """Returns the graph that a call runs, or the two branches of a conditional. Any other op has none."""
    names = ["f"] if op.type in CALLS else ["then_branch", "else_branch"] if op.type in CONDITIONALS else []
    return [to_func_graph(op.graph._get_function(op.get_attr(name).name)) for name in names]


def without_conditionals(program: Any) -> Callable[..., list[tf.Tensor]]:
    """Returns a function to trace, which runs a program's ops but computes both branches of each conditional."""

    def replayed(*arguments: tf.Tensor) -> list[tf.Tensor]:
        for variable in program.variables:  # Or the new program would not list them.
            tf.compat.v1.get_default_graph().watch_variable(variable)
        return _replay(program.graph, [*arguments, *program.captured_inputs])

    return replayed


def _replay(graph: Any, arguments: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Copies a graph's ops into the one that is being traced, with calls inlined and conditionals as selects."""
    target = tf.compat.v1.get_default_graph()
    copies = {tensor.name: argument for tensor, argument in zip(graph.inputs, arguments, strict=True)}
    for op in (op for op in graph.get_operations() if op.type != "Placeholder"):
        inputs, attributes = [copies[tensor.name] for tensor in op.inputs], dict(op.node_def.attr)
        if op.type in CONDITIONALS:
            branches = [_replay(body, inputs[1:]) for body in bodies_of(op)]
            outputs = [tf.where(inputs[0], yes, no) for yes, no in zip(*branches, strict=True)]
        elif op.type in CALLS:
            outputs = _replay(bodies_of(op)[0], inputs)
        else:
            for name in (value.func.name for value in attributes.values() if value.HasField("func")):  # A loop's.
                target._add_function_recursive(graph._get_function(name))
            outputs = target.create_op(op.type, inputs, [t.dtype for t in op.outputs], attrs=attributes).outputs
        copies.update(zip((tensor.name for tensor in op.outputs), outputs, strict=True))
    return [copies[tensor.name] for tensor in graph.outputs]
