"""Reads the structure of any Keras model. Keras has no public way to do so, so its private names stay in this file.

A Sequential or subclassed model is taken to run its layers in the order it lists them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np


def tensors_of(structure: Any) -> list[Any]:
    """A tensor, or those in lists and dicts, in the order in which they were written. Keras would sort a dict's."""
    if isinstance(structure, Mapping):
        structure = list(structure.values())
    if isinstance(structure, list | tuple):
        return [tensor for item in structure for tensor in tensors_of(item)]
    return [] if structure is None else [structure]


def first_output(model: keras.Model) -> keras.KerasTensor:
    return tensors_of(model.output)[0] if isinstance(model, keras.Function) else model.outputs[0]


def image_channels(model: keras.Model) -> int:
    """Those of the model's first input that is an image."""
    shapes = [tensor.shape for tensor in getattr(model, "inputs", None) or ()]
    return next((shape[3] for shape in shapes if len(shape) == 4), 3)


def made_up_inputs(model: keras.Model, scale: float = 1.0) -> Any:
    """Two examples of noise from 0 to `scale`, the same in every version of NumPy. An open side gets 128."""
    generator = np.random.RandomState(0)

    def noise(like: keras.KerasTensor) -> Any:
        shape = (like.shape[0] or 2, *(side or 128 for side in like.shape[1:]))
        return keras.ops.cast(scale * generator.random_sample(shape), like.dtype)

    return keras.tree.map_structure(noise, model.input if len(model.inputs) > 1 else model.inputs[0])


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Every layer at any depth, once each, containers included."""
    return list(model._flatten_layers(include_self=False))


def all_operations(model: keras.Layer) -> list[keras.Operation]:
    """Every layer, and then each function of `keras.ops` that a functional model calls between its layers."""
    layers = all_layers(model)
    graphs = [layer for layer in (model, *layers) if isinstance(layer, keras.Function)]
    return layers + [step for graph in graphs for step in graph.operations if not isinstance(step, keras.Layer)]


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """The layer's weights without those of the layers inside it."""
    inner = {id(weight) for child in _children(layer) for weight in child.weights}
    return [weight for weight in layer.weights if id(weight) not in inner]


def is_kernel(variable: keras.Variable) -> bool:
    return variable.name.endswith("kernel")


def has_kernel(layer: keras.Operation) -> bool:
    return any(is_kernel(weight) for weight in getattr(layer, "weights", ()))


def final_operations(model: keras.Model) -> list[keras.Operation]:
    """The operations that make the model's outputs."""
    return operations_from_end(model, stop_at=lambda operation: True)


def operations_from_end(model: keras.Layer, stop_at: Callable[[keras.Operation], bool]) -> list[keras.Operation]:
    """Walks back from the outputs. Each path ends with the first operation that satisfies `stop_at`."""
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
    """All that the inputs of these layers are made by, with the layers of inner models."""
    waiting = [parent for layer in layers for node in layer._inbound_nodes for parent in node.parent_nodes]
    nodes = {}
    while waiting:
        if id(node := waiting.pop()) not in nodes:
            nodes[id(node)] = node
            waiting += node.parent_nodes
    found = [node.operation for node in nodes.values()]
    return found + [inner for layer in found if isinstance(layer, keras.Layer) for inner in all_layers(layer)]


def operations_in_order(model: keras.Operation, at_waist: bool = True) -> Iterator[tuple[keras.Operation, bool]]:
    """Yields each operation, and whether it starts at a waist: a tensor that no connection goes around."""
    if isinstance(model, keras.Function):
        for node, live in _nodes_with_inputs(model):
            yield from operations_in_order(node.operation, at_waist and len(live) == 1)
        return
    yield model, at_waist
    for index, child in enumerate(_children(model)):
        yield from operations_in_order(child, at_waist and (index == 0 or isinstance(model, keras.Model)))


def waists(model: keras.Model) -> list[tuple[keras.KerasTensor, keras.Operation]]:
    """Each tensor that no connection goes around, with the operation that makes it. An inner model counts as one."""
    nodes = _nodes_with_inputs(model) if isinstance(model, keras.Function) else ()
    return [(live[0], live[0]._keras_history.operation) for node, live in nodes if len(live) == 1]


def _nodes_with_inputs(model: keras.Function) -> Iterator[tuple[Any, list[keras.KerasTensor]]]:
    """Each call of an operation, in order, with all tensors made before it that it or a later one still needs."""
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


class Link:
    """The calls that lead from one waist of a model to the next, or from the last to its outputs."""

    def __init__(self, source: keras.KerasTensor, nodes: list[Any], result: Any) -> None:
        self.source, self.result, self._nodes = source, result, nodes

    def calls(self) -> Iterator[Call]:
        for node in self._nodes:
            yield Call(node.operation, node.input_tensors, node.outputs, node.arguments.kwargs.get("training") is False)

    def __call__(self, value: Any) -> Any:
        """Inside a layer's `call`, whose `training` the operations then inherit."""
        known = {id(self.source): keras.ops.cast(value, self.source.dtype)}
        for node in self._nodes:
            arguments, keywords = node.arguments.fill_in(known)
            made = keras.tree.flatten(node.operation(*arguments, **keywords))
            known |= dict(zip(map(id, node.outputs), made, strict=True))
        return keras.tree.map_structure(lambda tensor: known[id(tensor)], self.result)


def links_of(model: keras.Operation) -> list[Link]:
    """The model as a chain, through inner models too. Empty unless it is a plain graph with one input."""
    graph: Any = model._functional if type(model) is keras.Sequential else model
    if (
        not isinstance(graph, keras.Function)
        or len(graph.inputs) > 1
        or not type(graph).call.__module__.startswith("keras.")
    ):
        return []
    links: list[Link] = []
    nodes: list[Any] = []
    source, outputs = graph.inputs[0], set(map(id, graph.outputs))
    for node, live in _nodes_with_inputs(graph):
        # An output that is made early goes around all that follows, though no later call needs it.
        if nodes and len(live) == 1 and not any(id(made) in outputs for earlier in nodes for made in earlier.outputs):
            links += _opened(source, nodes, live[0])
            source, nodes = live[0], []
        nodes.append(node)
    return links + _opened(source, nodes, graph.output)


def _opened(source: keras.KerasTensor, nodes: list[Any], result: Any) -> list[Link]:
    """The links of an inner model, if that is all there is between `source` and `result`."""
    if len(nodes) == 1 and len(nodes[0].outputs) == 1 and nodes[0].outputs[0] is result:
        operation, keywords = nodes[0].operation, nodes[0].arguments.kwargs
        plain = all(value is None for value in keywords.values()) and not getattr(operation, "activity_regularizer", 0)
        if plain and (inner := links_of(operation)) and isinstance(inner[-1].result, keras.KerasTensor):
            return inner
    return [Link(source, nodes, result)]


def draws_random_numbers(layer: keras.Layer) -> bool:
    """Whether the layer itself holds a seed, as dropout does at a rate above 0."""
    return bool(layer._seed_generators)
