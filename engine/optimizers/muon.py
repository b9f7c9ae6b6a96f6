"""Muon: momentum whose step on each matrix is made nearly orthogonal. It suits hidden kernels only."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ..keras_private import all_layers, graph_of, nodes_of, origin_of, own_weights

MUON = "muon"
ADAM_OPTIONS = ("beta_1", "beta_2", "epsilon", "amsgrad")  # Those that go to the AdamW beside it.
OWN_OPTIONS = ("momentum", "nesterov", "ns_steps", "normalize")
QUINTIC = (3.4445, -4.7750, 2.0315)  # The published iteration, which leaves singular values near 1.
MAX_NS_STEPS = 100  # Each is traced anew for every matrix.
ADAM_RMS = 0.2  # About the root mean square of an AdamW step, so that one rate and one decay serve both.


@dataclass
class Muon:
    """The optimizer. It sees each of `weights` as a matrix of so many `rows`.

    With `normalize`, each step first scales a matrix so that its columns have a mean square length of 1, and then moves
    it by the rate times an orthogonal one. That suits kernels before batch norm, whose scale changes nothing.
    """

    weights: list[tf.Variable]
    rate: tf.Variable
    rows: Sequence[int]
    momentum: float = 0.9
    nesterov: bool = True
    ns_steps: int = 5
    normalize: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.ns_steps, int) and 0 < self.ns_steps <= MAX_NS_STEPS and 0 <= self.momentum < 1):
            raise ValueError(
                f"ns_steps must be a whole number from 1 to {MAX_NS_STEPS}, and momentum from 0 to below 1."
            )
        self.variables = [tf.Variable(tf.zeros_like(weight), trainable=False) for weight in self.weights]

    def apply_gradients(self, pairs: Sequence[tuple[tf.Tensor, tf.Variable]]) -> None:
        for (gradient, weight), velocity, rows in zip(pairs, self.variables, self.rows, strict=True):
            moved = self.momentum * tf.cast(velocity, gradient.dtype) + gradient
            velocity.assign(tf.cast(moved, velocity.dtype))
            matrix = tf.reshape(gradient + self.momentum * moved if self.nesterov else moved, [rows, -1])
            rate = self.rate if self.normalize else self.rate * ADAM_RMS * math.sqrt(max(matrix.shape))
            step = orthogonalised(matrix, self.ns_steps) * rate
            if self.normalize:
                weight.assign(tf.math.l2_normalize(weight) * math.sqrt(matrix.shape[1]))
            weight.assign_sub(tf.cast(tf.reshape(step, weight.shape), weight.dtype))


def orthogonalised(matrix: tf.Tensor, steps: int) -> tf.Tensor:
    """Returns the matrix made nearly orthogonal by Newton-Schulz iterations, on its smaller Gram matrix."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalised(tf.transpose(matrix), steps))
    a, b, c = QUINTIC
    matrix /= tf.norm(matrix) + 1e-7
    for _ in range(steps):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


def hidden_kernels(model: keras.Model) -> dict[int, int]:
    """Returns, by the id of each hidden kernel, its rows as a matrix: the inputs that one output sees.

    Left out are the first layer, the layers that make the outputs, embeddings, and depthwise kernels.
    """
    first = next((weight for weight in model.weights if _is_kernel(weight) or weight.name == "embeddings"), None)
    ends, found = {id(first), *map(id, _last_kernels(model))}, {}
    for layer in all_layers(model):
        for weight in own_weights(layer, trainable=True):
            if _is_kernel(weight) and id(weight) not in ends and not _is_depthwise(layer, weight):
                rows = math.prod(weight.shape[: _input_axes(layer)])
                if 1 < rows < math.prod(weight.shape):
                    found[id(weight)] = rows
    return found


def _is_kernel(weight: keras.Variable) -> bool:
    return weight.name.endswith("kernel") and len(weight.shape) > 1


def _is_depthwise(layer: keras.Layer, weight: keras.Variable) -> bool:
    if isinstance(layer, keras.layers.DepthwiseConv1D | keras.layers.DepthwiseConv2D):
        return True
    return "depthwise" in weight.name or (getattr(layer, "groups", 1) > 1 and weight.shape[-2] == 1)


def _input_axes(layer: keras.Layer) -> int:
    """Returns how many of a kernel's first axes meet the input. Attention splits its outputs over two."""
    if not isinstance(layer, keras.layers.EinsumDense):
        return -1
    of_input, of_kernel = layer.equation.partition("->")[0].split(",")
    return sum(axis in of_input for axis in of_kernel)


def _last_kernels(layer: Any) -> list[keras.Variable]:
    """Returns the nearest kernel behind each output, or without a graph to follow the one that was made last."""
    if (graph := graph_of(layer)) is None:
        return [weight for weight in getattr(layer, "weights", ()) if _is_kernel(weight)][-1:]
    found, seen, waiting = [], set(), list(graph.outputs)
    while waiting:
        operation, node = origin_of(waiting.pop())
        if (id(operation), node) not in seen:
            seen.add((id(operation), node))
            kernels = _last_kernels(operation)
            found += kernels
            waiting += [] if kernels else nodes_of(operation)[node].input_tensors
    return found
