"""The arithmetic that a training step needs, and what a device can do."""

import math
from typing import Any

import keras
import tensorflow as tf

from ...engine.network.batch_norm import Groups
from ...engine.network.network import Network
from ...models.surgery.frozen import Cut, cut_frozen
from ...models.surgery.graph import image_channels
from .stopwatch import median_seconds

PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")


def training_flops(model: keras.Model, size: tuple[int, int]) -> int:
    """Returns the FLOPs for one image, forward and back: two for each multiply-add of a convolution or a product.

    Give it stock layers: work that a faster layer avoids still counts, so that figures compare with other engines'.
    """

    def spec(tensor: keras.KerasTensor) -> tf.TensorSpec:
        shape = tensor.shape[1:]
        return tf.TensorSpec([1, *size, shape[2]] if len(shape) == 3 and None in shape else [1, *shape], tensor.dtype)

    if len(getattr(model, "inputs", ())) > 1:
        return _flops(model, tf.nest.map_structure(spec, model.input))
    return _flops(model, tf.TensorSpec([1, *size, image_channels(model)]))


def head_flops(model: keras.Model) -> int:
    """Returns `training_flops` for a step that starts from the cached features of the model's frozen backbone."""
    cut = cut_frozen(model)
    assert isinstance(cut, Cut)
    return _flops(cut.head, tf.TensorSpec([1, *cut.shape]))


def _flops(model: keras.Model, example: Any) -> int:
    network = Network(model)

    def gradients(values: list[tf.Tensor], images: tf.Tensor) -> list[tf.Tensor | None]:
        weights, _ = network.separate(values)
        # On its moving statistics batch norm is plain arithmetic. A CPU's form for training has a convolution.
        with network.using_all(values, Groups(1, 0)), tf.GradientTape() as tape:
            tape.watch(weights)
            outputs = network.call(images, True).outputs
        return [outputs, *tape.gradient(tf.nest.flatten(outputs), weights)]

    specs = [tf.TensorSpec(variable.shape, variable.dtype) for variable in model.weights]
    # Keras wraps a grouped convolution in a function, which would be one op. This runs it as part of the trace.
    was_eager = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        function = tf.function(gradients).get_concrete_function(specs, example)
    finally:
        tf.config.run_functions_eagerly(was_eager)
    used, waiting = set(), [tensor.op for tensor in function.graph.outputs]
    while waiting:  # The tape also leaves ops behind for gradients that nobody asked for.
        if (op := waiting.pop()) not in used:
            used.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return 2 * sum(map(_multiply_adds, used))


def _multiply_adds(op: tf.Operation) -> int:
    if op.type in PRODUCTS:
        transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        return _count(op.outputs[0]) * (op.inputs[0].shape[-2 if transposed else -1] or 0)
    if op.type == "Einsum":
        return _einsum_multiply_adds(op)
    if not op.type.startswith(("Conv2D", "Conv3D", "DepthwiseConv2d")):
        return 0
    # Each weight is used once at each position of the output, whatever the groups.
    kernel = op.outputs[0] if "Filter" in op.type else op.inputs[1]
    result = op.inputs[2] if "Backprop" in op.type else op.outputs[0]
    channels = result.shape[1 if op.get_attr("data_format").startswith(b"NC") else -1]
    return _count(kernel) * _count(result) // (channels or 1)


def _einsum_multiply_adds(op: tf.Operation) -> int:
    """Counts an einsum. Each value of its result is a sum over the axes that both operands have and it lacks."""
    operands, _, result = op.get_attr("equation").decode().partition("->")
    first, _, second = operands.partition(",")
    if not second:
        return 0
    leading, _, trailing = first.partition("...")
    shape = op.inputs[0].shape.as_list()
    sides = dict(zip(leading, shape, strict=False)) | dict(zip(trailing[::-1], shape[::-1], strict=False))
    summed = [side or 1 for axis, side in sides.items() if axis in second and axis not in result]
    return _count(op.outputs[0]) * math.prod(summed)


def _count(tensor: tf.Tensor) -> int:
    return math.prod(side or 1 for side in tensor.shape) if tensor.shape.rank is not None else 0


def matrix_product_rate(device: str, dtype: str, seconds: float) -> float:
    """Returns the FLOP/s of a large matrix product. A CPU's is measured in float32, which most of them work in."""
    on_gpu = "GPU" in device
    side = 8192 if on_gpu else 1024
    with tf.device(device):
        matrix = tf.cast(tf.random.stateless_normal([side, side], [0, 0]), dtype if on_gpu else tf.float32)

        def multiply(count: int) -> None:
            for _ in range(count):
                product = matrix @ matrix
            product[0, 0].numpy()

        return 2 * side**3 / median_seconds({"product": multiply}, seconds)["product"]
