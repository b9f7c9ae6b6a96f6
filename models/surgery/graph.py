"""Reads the structure of any Keras model. Keras has no public way to do so, so its private names all stay here.

A Sequential or subclassed model is taken to run its layers in the order it lists them. A *cut point* is a tensor that
no connection goes around.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.ops import nn
from keras.src.utils import naming

AttentionOperation = nn.DotProductAttention  # What `keras.ops.dot_product_attention` leaves in a functional model.
reset_layer_names = naming.reset_uids


@contextmanager
def keras_state_apart() -> Iterator[None]:
    """Gives the block fresh layer names, seeds and scopes in Keras, and then puts this thread's own back."""
    state = vars(global_state.GLOBAL_STATE_TRACKER)
    before = dict(state)
    state.clear()
    try:
        yield
    finally:
        state.clear()
        state.update(before)


def tensors_of(structure: Any) -> list[Any]:
    """Returns the tensors in nested lists and dicts, in the order in which they were written. Keras sorts a dict's."""
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, list | tuple):
        return [tensor for item in structure for tensor in tensors_of(item)]
    return [] if structure is None else [structure]


def first_output(model: keras.Model) -> keras.KerasTensor:
    return tensors_of(model.output)[0] if isinstance(model, keras.Function) else model.outputs[0]


def image_channels(model: keras.Model) -> int:
    """Returns the channels of the model's first input that is an image, or 3."""
    shapes = [tensor.shape for tensor in getattr(model, "inputs", None) or ()]
    return next((shape[3] for shape in shapes if len(shape) == 4), 3)


def made_up_inputs(model: keras.Model, scale: float = 1.0) -> Any:
    """Returns two examples of noise from 0 to `scale`, the same in every version of NumPy. An open side gets 128."""
    generator = np.random.RandomState(0)

    def noise(like: keras.KerasTensor) -> Any:
        shape = (like.shape[0] or 2, *(side or 128 for side in like.shape[1:]))
        return keras.ops.cast(scale * generator.random_sample(shape), like.dtype)

    return keras.tree.map_structure(noise, model.input if len(model.inputs) > 1 else model.inputs[0])


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns every layer at any depth, once each, containers included."""
    return list(model._flatten_layers(include_self=False))


def all_operations(model: keras.Layer) -> list[keras.Operation]:
    """Returns every layer, and then each function of `keras.ops` that a functional model calls between them."""
    layers = all_layers(model)
    graphs = [layer for layer in (model, *layers) if isinstance(layer, keras.Function)]
    return layers + [step for graph in graphs for step in graph.operations if not isinstance(step, keras.Layer)]


def fed_only_by(model: keras.Layer, kind: type) -> list[keras.Layer]:
    """Returns the layers whose input comes straight from a layer of this kind, where no code of a user's can get it."""
    layers = all_layers(model)
    outputs = {id(output) for one in (model, *layers) if isinstance(one, keras.Function) for output in one.outputs}

    def is_fed(layer: keras.Layer) -> bool:
        inputs = [tensor for node in layer._inbound_nodes for tensor in node.input_tensors]
        return bool(inputs) and all(type(x._keras_history.operation) is kind and id(x) not in outputs for x in inputs)

    return list(filter(is_fed, layers))


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Returns the layer's weights, without those of the layers inside it."""
    inner = {id(weight) for child in _children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def is_kernel(variable: keras.Variable) -> bool:
    return variable.name.endswith("kernel")


def has_kernel(layer: keras.Operation) -> bool:
    return any(is_kernel(weight) for weight in getattr(layer, "weights", ()))


def draws_random_numbers(layer: keras.Layer) -> bool:
    """Returns whether the layer itself holds a seed, as dropout does at a rate above 0."""
    return bool(layer._seed_generators)


def takes_training(layer: keras.Layer) -> bool:
    """Returns whether the layer's `call` has a `training` argument."""
    return layer._call_has_training_arg


@contextmanager
def intercepting(layers: Iterable[keras.Layer], wrapper: Callable[..., Any]) -> Iterator[None]:
    """Within the block, a call of one of these layers runs `wrapper(layer, its_call, *arguments, **keywords)`."""
    with ExitStack() as stack:
        for layer in layers:
            vars(layer)["call"] = partial(wrapper, layer, layer.call)
            stack.callback(vars(layer).pop, "call")
        yield


def operations_from_end(model: keras.Layer, stop_at: Callable[[keras.Operation], bool]) -> list[keras.Operation]:
    """Returns the operations on the way back from the outputs. Each path ends with the first to pass `stop_at`."""
    found: list[keras.Operation] = []

    def visit(operation: keras.Operation) -> bool:
        """Returns whether the path ended in this operation."""
        if isinstance(operation, keras.Function):
            return all([follow(tensor) for tensor in operation.outputs])  # noqa: C419 (every path must be walked)
        if children := _children(operation):
            return any(visit(child) for child in reversed(children))
        found.append(operation)
        return stop_at(operation)

    ended: dict[int, bool] = {}

    def follow(tensor: keras.KerasTensor) -> bool:
        operation, node_index, _ = tensor._keras_history
        node = operation._inbound_nodes[node_index]
        if node.is_input:
            return False
        if id(node) not in ended:
            ended[id(node)] = visit(operation) or all([follow(t) for t in node.input_tensors])  # noqa: C419
        return ended[id(node)]

    visit(model)
    return list({id(operation): operation for operation in found}.values())


def operations_before(layers: Iterable[keras.Layer]) -> list[keras.Operation]:
    """Returns every operation that the inputs of these layers depend on, with the layers of inner models."""
    waiting = [parent for layer in layers for node in layer._inbound_nodes for parent in node.parent_nodes]
    nodes = {}
    while waiting:
        if id(node := waiting.pop()) not in nodes:
            nodes[id(node)] = node
            waiting += node.parent_nodes
    found = [node.operation for node in nodes.values()]
    return found + [inner for layer in found if isinstance(layer, keras.Layer) for inner in all_layers(layer)]


def operations_in_order(model: keras.Operation, at_cut: bool = True) -> Iterator[tuple[keras.Operation, bool]]:
    """Yields each operation, and whether it starts at a cut point."""
    if isinstance(model, keras.Function):
        for node, live in _nodes_with_inputs(model):
            yield from operations_in_order(node.operation, at_cut and len(live) == 1)
        return
    yield model, at_cut
    for index, child in enumerate(_children(model)):
        yield from operations_in_order(child, at_cut and (index == 0 or isinstance(model, keras.Model)))


def cut_points(model: keras.Model) -> list[tuple[keras.KerasTensor, keras.Operation]]:
    """Returns each cut point, with the operation that makes it. An inner model counts as one operation."""
    nodes = _nodes_with_inputs(model) if isinstance(model, keras.Function) else ()
    return [(live[0], live[0]._keras_history.operation) for node, live in nodes if len(live) == 1]


def _nodes_with_inputs(model: keras.Function) -> Iterator[tuple[Any, list[keras.KerasTensor]]]:
    """Yields each call of an operation, in order, with the earlier tensors that it or a later call still needs."""
    nodes = [node for _, level in sorted(model._nodes_by_depth.items(), reverse=True) for node in level]
    uses_left = Counter(id(tensor) for node in nodes for tensor in node.input_tensors)
    live: list[keras.KerasTensor] = []
    for node in nodes:
        if not node.is_input:
            yield node, live
        uses_left.subtract(id(tensor) for tensor in node.input_tensors)
        live = [tensor for tensor in (*live, *node.outputs) if uses_left[id(tensor)] > 0]


def _children(operation: keras.Operation) -> list[keras.Layer]:
    if isinstance(operation, keras.Model):
        return operation.layers
    if isinstance(operation, keras.Layer):
        return list(operation._flatten_layers(include_self=False, recursive=False))
    return []


class Call(NamedTuple):
    """One use of an operation in a model."""

    operation: keras.Operation
    inputs: list[keras.KerasTensor]
    outputs: list[keras.KerasTensor]
    inference_only: bool  # The model passes it `training=False`.


class Segment:
    """The calls that lead from one cut point of a model to the next, or from the last to its outputs."""

    def __init__(self, source: keras.KerasTensor, nodes: list[Any], result: Any) -> None:
        self.source, self.result, self._nodes = source, result, nodes

    def calls(self) -> Iterator[Call]:
        for node in self._nodes:
            yield Call(node.operation, node.input_tensors, node.outputs, node.arguments.kwargs.get("training") is False)

    def __call__(self, value: Any) -> Any:
        """Runs the calls on a value. Use it inside a layer's `call`, whose `training` the operations then inherit."""
        known = {id(self.source): keras.ops.cast(value, self.source.dtype)}
        for node in self._nodes:
            arguments, keywords = node.arguments.fill_in(known)
            made = keras.tree.flatten(node.operation(*arguments, **keywords))
            known |= dict(zip(map(id, node.outputs), made, strict=True))
        return keras.tree.map_structure(lambda tensor: known[id(tensor)], self.result)


def segments_of(model: keras.Operation) -> list[Segment]:
    """Returns the model as a chain of segments, through inner models too; none unless it is a graph of one input."""
    graph: Any = model._functional if type(model) is keras.Sequential else model
    if (
        not isinstance(graph, keras.Function)
        or len(graph.inputs) > 1
        or not type(graph).call.__module__.startswith("keras.")
    ):
        return []
    segments: list[Segment] = []
    nodes: list[Any] = []
    source, outputs = graph.inputs[0], set(map(id, graph.outputs))
    for node, live in _nodes_with_inputs(graph):
        # An output that is made early goes around all that follows, though no later call needs it.
        if nodes and len(live) == 1 and not any(id(made) in outputs for earlier in nodes for made in earlier.outputs):
            segments += _segments_between(source, nodes, live[0])
            source, nodes = live[0], []
        nodes.append(node)
    return segments + _segments_between(source, nodes, graph.output)


def _segments_between(source: keras.KerasTensor, nodes: list[Any], result: Any) -> list[Segment]:
    """Returns the segment from `source` to `result`, or an inner model's segments if that is all there is between."""
    if len(nodes) == 1 and len(nodes[0].outputs) == 1 and nodes[0].outputs[0] is result:
        operation, keywords = nodes[0].operation, nodes[0].arguments.kwargs
        plain = all(value is None for value in keywords.values()) and not getattr(operation, "activity_regularizer", 0)
        if plain and (inner := segments_of(operation)) and isinstance(inner[-1].result, keras.KerasTensor):
            return inner
    return [Segment(source, nodes, result)]
