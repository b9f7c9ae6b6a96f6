"""A model with its weights as constants of the graph.

Given one image and a kernel that is not a constant, oneDNN on a CPU without AVX-512 falls back to its reference
convolution, which is over a hundred times slower. Constants also let the graph fold batch norm.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


def frozen(model: keras.Model) -> Callable[[tf.Tensor], Any]:
    """Call this eagerly, and its result while tracing."""
    values = [[v.numpy() for v in group] for group in (model.trainable_variables, model.non_trainable_variables)]

    def forward(inputs: tf.Tensor) -> Any:
        return model.stateless_call(*tf.nest.map_structure(tf.constant, values), inputs, training=False)[0]

    return forward
