"""cuDNN's flash attention, which never holds the tokens × tokens matrix.

TensorFlow has no op for it, and XLA does not find it in a graph. XLA does compile a custom call to it, so we write that
call as StableHLO, which unlike TensorFlow's own custom call can fix the layouts that cuDNN needs.
"""

import json
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from .xla import under_xla

FORWARD, BACKWARD = "__cudnn$fmhaSoftmax", "__cudnn$fmhaSoftmaxBackward"
TYPES = {tf.bfloat16: "bf16", tf.float16: "f16", tf.float32: "f32", tf.uint8: "ui8"}
OLDEST_CARD = (8, 0)
# For each product, the axis that it sums over and the axis of the heads, on its left and then on its right.
PRODUCTS = {
    FORWARD: {"bmm1": (3, 2, 3, 2), "bmm2": (3, 1, 1, 2)},
    BACKWARD: {
        "bmm1_grad_gemm1": (2, 1, 1, 2),
        "bmm1_grad_gemm2": (3, 1, 1, 2),
        "bmm2_grad_gemm1": (2, 1, 1, 2),
        "bmm2_grad_gemm2": (3, 2, 3, 2),
    },
}


class _Buffer(NamedTuple):
    shape: Sequence[int]
    dtype: tf.DType
    minor_to_major: Sequence[int] = ()  # By default, row-major.

    @property
    def type(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), TYPES[self.dtype]])}>"

    @property
    def layout(self) -> str:
        order = list(self.minor_to_major or reversed(range(len(self.shape))))
        return f"dense<{order}> : tensor<{len(order)}xindex>"


def suits(query: tf.Tensor) -> bool:
    """Returns whether the function being traced can use it. Determinism cannot: its gradient sums in any order."""
    from tensorflow.python.framework.config import is_op_determinism_enabled

    if not (under_xla() and query.dtype in (tf.bfloat16, tf.float16) and query.shape.is_fully_defined()):
        return False
    cards = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((card.get("compute_capability", (0, 0)) for card in cards), default=(0, 0))
    channels = query.shape[-1]
    return oldest >= OLDEST_CARD and channels % 8 == 0 and channels <= 128 and not is_op_determinism_enabled()


@tf.custom_gradient
def attention(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """Computes self-attention of three [batch, tokens, heads, channels] tensors of one shape."""
    batch, tokens, heads, channels = query.shape
    # XLA wants results with the heads first. In this layout, the transpose back moves nothing.
    by_head = _Buffer((batch, heads, tokens, channels), query.dtype, (3, 1, 2, 0))
    mixed, log_sums = _call(FORWARD, [query, key, value], [by_head, _Buffer((batch, heads, tokens), tf.float32)])
    mixed = tf.transpose(mixed, [0, 2, 1, 3])

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        found = _call(
            BACKWARD, [query, key, value, log_sums, tf.ensure_shape(upstream, query.shape), mixed], [by_head] * 3
        )
        return [tf.transpose(each, [0, 2, 1, 3]) for each in found]

    return mixed, gradient


def _call(target: str, operands: list[tf.Tensor], results: list[_Buffer]) -> list[tf.Tensor]:
    """Calls one of cuDNN's kernels, through a StableHLO module."""
    inputs = [_Buffer(operand.shape, operand.dtype) for operand in operands]
    outputs = [*results, _Buffer([0], tf.uint8)]  # The last is a workspace, which XLA resizes.
    names, settings = [f"%in{n}" for n in range(len(inputs))], json.dumps(_settings(target, operands[0]))

    def types(buffers: list[_Buffer]) -> str:
        return ", ".join(buffer.type for buffer in buffers)

    module = f"""
        func.func public @main({", ".join(f"{name}: {b.type}" for name, b in zip(names, inputs, strict=True))})
            -> ({types(results)}) {{
          %out:{len(outputs)} = "stablehlo.custom_call"({", ".join(names)}) {{
            call_target_name = "{target}", api_version = 2 : i32, backend_config = {json.dumps(settings)},
            operand_layouts = [{", ".join(buffer.layout for buffer in inputs)}],
            result_layouts = [{", ".join(buffer.layout for buffer in outputs)}]
          }} : ({types(inputs)}) -> ({types(outputs)})
          return {", ".join(f"%out#{n}" for n in range(len(results)))} : {types(results)}
        }}"""
    shapes, dtypes = [result.shape for result in results], [result.dtype for result in results]
    return list(xla.call_module(operands, version=9, module=module, Tout=dtypes, Sout=shapes, platforms=["CUDA"]))


def _settings(target: str, query: tf.Tensor) -> dict[str, object]:
    """Returns XLA's `CudnnfMHABackendConfig` for the call."""
    batch, tokens, heads, channels = query.shape
    products = {
        f"{name}_dot_dimension_numbers": {
            "lhs_contracting_dimensions": [left_sum],
            "lhs_batch_dimensions": [0, left_heads],
            "rhs_contracting_dimensions": [right_sum],
            "rhs_batch_dimensions": [0, right_heads],
        }
        for name, (left_sum, left_heads, right_sum, right_heads) in PRODUCTS[target].items()
    }
    logits = {
        "element_type": TYPES[query.dtype].upper(),
        "dimensions": [batch, heads, tokens, tokens],
        "is_dynamic_dimension": [False] * 4,
        "layout": {"minor_to_major": [3, 2, 1, 0]},
    }
    fixed = {"is_flash_attention": True, "mask_type": "NO_MASK", "max_seg_per_batch": 1}
    fixed["algorithm"] = {"math_type": "TENSOR_OP_MATH", "workspace_size": "0"}
    sized = {"fmha_scale": 1 / math.sqrt(channels), "intermediate_tensor_shape": logits}
    return {"cudnn_fmha_backend_config": {**fixed, **sized, **products}}
