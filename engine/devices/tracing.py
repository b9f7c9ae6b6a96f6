"""Makes the `tf.function`s that a step calls, from code that may be the user's, and reads their graphs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.atomic_function import to_func_graph

from .determinism import is_deterministic

CALLS, CONDITIONALS = ("PartitionedCall", "StatefulPartitionedCall"), ("If", "StatelessIf")
CPU_PASSES = (
    *("pruning", "dependency", "pruning"),  # The graph is smaller for all that follow.
    *("constfold", "common_subgraph_elimination", "arithmetic", "remap", "dependency"),
)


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


@contextmanager
def optimised_briefly() -> Iterator[None]:
    """Has Grappler make only `CPU_PASSES` over what this thread calls. The others double its time, for no gain."""
    usual = context.context().function_call_options
    config = tf.compat.v1.ConfigProto.FromString(usual.config_proto_serialized)
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers.extend(CPU_PASSES)
    rewrites.meta_optimizer_iterations, rewrites.disable_tfg_optimizer = rewrites.ONE, True
    context.context().function_call_options = context.FunctionCallOptions(usual.executor_type, config)
    try:
        yield
    finally:
        context.context().function_call_options = usual


def zeros_of(specs: Any) -> Any:
    return tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs)


def bodies_of(op: tf.Operation) -> list[tf.Graph]:
    """Returns the graph that a call runs, or the two branches of a conditional."""
    names = ["f"] if op.type in CALLS else ["then_branch", "else_branch"]
    return [to_func_graph(op.graph._get_function(op.get_attr(name).name)) for name in names]
