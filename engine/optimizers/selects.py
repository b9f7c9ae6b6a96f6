"""Traces a user's function so that each conditional computes both its branches, and selects one result."""

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

import tensorflow as tf
from tensorflow.python.util.dispatch import OpDispatcher

from ..devices.tracing import CALLS, CONDITIONALS, bodies_of, trace

_is_selecting = ContextVar("is_selecting", default=False)


def trace_with_selects(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
    """Returns the function's program, without conditionals. It gives a list of tensors."""
    context = copy_context()
    context.run(_is_selecting.set, True)
    original = context.run(trace, function, specs, xla=False)[1]

    def replayed(*arguments: tf.Tensor) -> list[tf.Tensor]:
        for variable in original.variables:  # Or the new program would not list them.
            tf.compat.v1.get_default_graph().watch_variable(variable)
        return _replay(original.graph, [*arguments, *original.captured_inputs])

    program = trace(replayed, specs, xla=False)[1]
    program.original = original  # It keeps any Python function in the graph alive.
    return program


def _replay(graph: Any, arguments: Sequence[tf.Tensor], taken: Sequence[tf.Tensor] = ()) -> list[tf.Tensor]:
    """Copies a graph's ops into the one that is being traced, with calls inlined and conditionals as selects.

    `taken` are the conditions under which the original would have run it.
    """
    target = tf.compat.v1.get_default_graph()
    copies = {tensor.name: argument for tensor, argument in zip(graph.inputs, arguments, strict=True)}
    for op in (op for op in graph.get_operations() if op.type != "Placeholder"):
        inputs, attributes = [copies[tensor.name] for tensor in op.inputs], dict(op.node_def.attr)
        if op.type == "Assert" and taken:  # `tf.case` has one that fails whenever its branch is not taken.
            inputs[0] |= ~tf.reduce_all(taken)
        if op.type in CONDITIONALS:
            sides = zip(bodies_of(op), (inputs[0], ~inputs[0]), strict=True)
            branches = [_replay(body, inputs[1:], [*taken, condition]) for body, condition in sides]
            outputs = [tf.where(inputs[0], yes, no) for yes, no in zip(*branches, strict=True)]
        elif op.type in CALLS:
            outputs = _replay(bodies_of(op)[0], inputs, taken)
        else:
            for name in (value.func.name for value in attributes.values() if value.HasField("func")):  # A loop's.
                target._add_function_recursive(graph._get_function(name))
            outputs = target.create_op(op.type, inputs, [t.dtype for t in op.outputs], attrs=attributes).outputs
        copies.update(zip((tensor.name for tensor in op.outputs), outputs, strict=True))
    return [copies[tensor.name] for tensor in graph.outputs]


class _UnlikeBranches(OpDispatcher):
    """Serves a `tf.cond` that TensorFlow has just refused for its types, as it does 0.1 beside 0. `tf.where` does not.

    TensorFlow asks it only after a failure, and outside `trace_with_selects` it declines.
    """

    def handle(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not (_is_selecting.get() and "same number, type" in str(sys.exception())):
            return self.NOT_SUPPORTED
        given = dict(zip(("pred", "true_fn", "false_fn"), args, strict=False)) | kwargs
        branches = given["true_fn"](), given["false_fn"]()
        return tf.nest.map_structure(lambda yes, no: tf.where(given["pred"], yes, no), *branches)


_UnlikeBranches().register(tf.compat.v1.cond)  # `tf.cond`, `tf.case` and `keras.ops.cond` all call it.
