"""What TFLite's integer kernels are, and what they demand. Each number is the op's first version that takes int8."""

import math

from .graph import Op

WEIGHTED = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 3, "FULLY_CONNECTED": 4}
# These pick or move values. Their inputs and outputs share one scale, which need only suit what reads the outputs.
MOVING = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), 1),
    **dict.fromkeys(("PAD", "PADV2", "MIRROR_PAD", "TRANSPOSE", "CONCATENATION", "PACK", "UNPACK", "GATHER"), 2),
    **dict.fromkeys(("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE"), 2),
    **dict.fromkeys(("MAX_POOL_2D", "REDUCE_MAX", "MAXIMUM", "MINIMUM", "RESIZE_NEAREST_NEIGHBOR"), 2),
    **{"BROADCAST_TO": 2, "TILE": 3, "REVERSE_V2": 3},
}
ONE_SCALE = MOVING | {"AVERAGE_POOL_2D": 2, "RESIZE_BILINEAR": 2, "GREATER_EQUAL": 2}
# Norms and attention lose much in eight bits, so they stay in float where they may.
DELICATE = dict.fromkeys(("SQUARED_DIFFERENCE", "RSQRT", "BATCH_MATMUL", "SOFTMAX", "EXP"), 2)
VERSIONS = {
    **WEIGHTED,
    **ONE_SCALE,
    **DELICATE,
    **dict.fromkeys(("ADD", "SUB", "MUL", "MEAN", "SUM", "ARG_MAX", "RELU", "RELU6", "LOGISTIC", "TANH", "GELU"), 2),
    **dict.fromkeys(("HARD_SWISH", "LEAKY_RELU", "PRELU", "RELU_0_TO_1", "RELU_N1_TO_1", "QUANTIZE"), 1),
}
WIDE_VERSIONS = {"FULLY_CONNECTED": 12, "ADD": 4, "MUL": 4}  # In 16 bits.
BY_CHANNEL_DENSE_VERSION = 12

SIGMOID_REACH = 6.5  # Beyond it, a sigmoid is 0 or 1 in eight bits.
# An op gives the same for any input beyond these bounds.
SATURATES = {
    "LOGISTIC": (-SIGMOID_REACH, SIGMOID_REACH),
    "HARD_SWISH": (-3, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
}
OUTPUT_SCALES = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}  # With the zero point.


def is_weighted(op: Op) -> bool:
    """Returns whether this is a convolution or a dense layer whose kernel and bias are constants."""
    return op.kind in WEIGHTED and all(tensor.data is not None for tensor in op.inputs[1:3] if tensor)
