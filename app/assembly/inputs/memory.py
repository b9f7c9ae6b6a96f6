"""Refuses sizes that cannot fit in the host's memory, before the system would kill the process for trying."""

import keras
import tensorflow as tf

from ...config import Config
from ...engine.step.memory import host_memory
from ...errors import UsageError
from ...tasks import Task
from ...tasks.serving.hooks import has_several_inputs

MOST_BYTES_A_PIXEL = 4096  # Of the usual networks' activations. Below that, a trace is not worth its time.
KEPT = ("Conv", "Depthwise", "MatMul", "BatchMatMul", "Einsum", "Softmax", "Relu")  # For the backward pass.


def refuse_impossible_batch(images: int, config: Config) -> None:
    """Raises if the images of two steps would not fit in the host's memory together."""
    on_canvas = config.canvas**2 > config.size[0] * config.size[1]
    (height, width), flag = ((config.canvas,) * 2, "canvas") if on_canvas else (config.size, "image_size")
    most = max(1, host_memory() // (2 * 3 * height * width))
    if images > most:
        raise UsageError(
            f"A batch of {images:,} images of {height}×{width} does not fit in this machine's memory, "
            f"where the limit is {most:,}. Lower --batch_size or --{flag}."
        )


def refuse_impossible_part(model: keras.Model, task: Task, images: int, *, training: bool) -> None:
    """Raises if the model would not fit in memory with so many images on a CPU. A GPU says so itself."""
    config, memory = task.config, host_memory()
    is_usual = images * config.size[0] * config.size[1] * MOST_BYTES_A_PIXEL < memory
    if has_several_inputs(model) or (is_usual and "model_option" not in config.asked):
        return
    if (needed := images * least_bytes(model, task, training=training)) > memory:
        fewer = "--norm_size with --accum_steps=auto" if training else "any --batch_size"
        raise UsageError(
            f"The model needs about {needed / 2**30:,.0f} GiB for {images:,} image(s) of {config.size[0]}×"
            f"{config.size[1]} at once, and this machine has {memory / 2**30:,.0f}. Lower --image_size, or {fewer}."
        )


def least_bytes(model: keras.Model, task: Task, *, training: bool) -> int:
    """Returns a low estimate of the activations of one image: those kept for the backward pass, or the largest."""
    forward = tf.function(lambda images: model(task.model_inputs(images), training=False), autograph=False)
    # Two images, since our convolutions double a lone one.
    graph = forward.get_concrete_function(tf.TensorSpec([2, *task.config.size, 3], tf.uint8)).graph
    kept = (op.outputs[0] for op in graph.get_operations() if op.type.startswith(KEPT))
    sizes = [(tensor.shape.num_elements() or 0) * tensor.dtype.size // 2 for tensor in kept]
    floats = 4 * 3 * task.config.size[0] * task.config.size[1]
    return floats + (sum(sizes) if training and not task.config.freeze else max(sizes, default=0))
