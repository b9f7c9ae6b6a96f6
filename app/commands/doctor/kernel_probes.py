"""Probes of code that has a form of its own for GPUs or for XLA.

Each returns named `values`. On the CPU without XLA the same probe takes the other form, and gives the reference.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ...data.pipeline.order import DRAWS
from ...data.transforms.crops import Fitted, ResizedCrop
from ...data.transforms.letterbox import ScaledCrop
from ...data.transforms.mixing import MIXING_DRAWS, Mixer
from ...engine import open_hardware, uniform_by_example
from ...models.catalog import tuned
from ...models.detection.anchors import anchors
from ...models.detection.dense import Grid
from ...models.detection.dense_loss import dense_loss
from ...models.detection.loss import LossOptions, detection_loss
from ...models.detection.nms import suppress

Tensors = dict[str, tf.Tensor]
ATTENTION_SHAPE = (2, 197, 2, 64)  # Images, tokens, heads and channels. A ViT's tokens fill no tile of cuDNN's evenly.


def attention(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Computes self-attention and its three gradients. `fused` says whether cuDNN's kernel computed them."""
    dtype = keras.DTypePolicy(precision).compute_dtype

    def build() -> keras.Model:
        inputs = [keras.Input(ATTENTION_SHAPE[1:], dtype=dtype) for _ in range(3)]
        return keras.Model(inputs, keras.ops.dot_product_attention(*inputs))

    keras.config.set_dtype_policy(precision)
    model = tuned(build, for_gpu=open_hardware(devices).on_gpu)
    fused = False

    def forward_and_back(tensors: tf.Tensor) -> Tensors:
        nonlocal fused
        *inputs, upstream = tf.unstack(tf.cast(tensors, dtype))
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = model(inputs)
        fused = any(op.type == "XlaCallModule" for op in tensors.graph.get_operations())
        gradients = zip(("query", "key", "value"), tape.gradient(outputs, inputs, upstream), strict=True)
        return {"the outputs": outputs} | {f"the {name}'s gradient": gradient for name, gradient in gradients}

    found = _run(devices, xla, forward_and_back, _normal(4, *ATTENTION_SHAPE))
    return found | {"fused": fused}


def augmentation(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Augments a batch from a cache: with XLA as a device does, and without as the host does, an image at a time."""
    rng, size, count = np.random.default_rng(0), (16, 16), 64
    transforms = {
        "the shifted crops": Fitted(size, 0.8, flip=True, shift=True),
        "the resized crops with RandAugment": ResizedCrop(size, randaugment=True, canvas=20),
    }
    zoomed = ScaledCrop(size, max_boxes=3, canvas=(19, 20))
    names = [*transforms, *(f"the zoomed crops' {part}" for part in ("images", "boxes", "masks"))]

    def vary(pixels: tf.Tensor, draws: tf.Tensor) -> Tensors:
        boxes = tf.reshape(draws[..., -16:], [*draws.shape[:-1], 4, 4]) / 2 + [0, 0, 0.5, 0.5]
        notes = {"boxes": boxes, "box_labels": tf.zeros(boxes.shape[:-1], tf.int32), "ignored": boxes[..., 0] < 0.1}
        moved = zoomed.vary(pixels, notes | {"masks": tf.cast(pixels[..., 0] // 2, tf.int8)}, draws)
        made = [transform.vary(pixels, {}, draws)["image"] for transform in transforms.values()]
        made += [moved["image"], moved["boxes"], moved["masks"]]
        return {name: tf.cast(values, tf.float32) for name, values in zip(names, made, strict=True)}

    def from_cache(cache: tf.Tensor, rows: tf.Tensor, draws: tf.Tensor) -> Tensors:
        batch = tf.gather(cache, rows), draws
        if xla:
            return vary(*batch)
        return tf.map_fn(lambda one: vary(*one), batch, fn_output_signature=dict.fromkeys(names, tf.float32))

    cache = rng.integers(30, 220, (count, 20, 20, 3), np.uint8)
    cache[:, -1, :2] = (0, 0, 15), (0, 0, 20)  # The height and width that `zoomed` finds on its canvas.
    return _run(devices, xla, from_cache, cache, rng.permutation(count), rng.random((count, DRAWS), np.float32))


def mixing(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Applies Mixup and CutMix, which draw their random numbers on the device.

    XLA draws other numbers than TensorFlow's kernels do. Whatever they are, plain images must mix as their targets do.
    """
    mixer = Mixer(0.2, 1.0)

    def mix(images: tf.Tensor, targets: tf.Tensor, seed: tf.Tensor) -> Tensors:
        images, targets = mixer(images, targets, uniform_by_example(seed, [len(shades), MIXING_DRAWS]))
        return {"the ratio of images to targets": tf.reduce_mean(images, (1, 2, 3)) / targets[:, 0]}

    shades = np.array([[1], [10]] * 8, np.float32)
    return _run(devices, xla, mix, np.tile(shades[:, None, None], (1, 8, 8, 3)), shades, np.array([1, 2], np.int64))


def detection(devices: str, precision: str, xla: bool) -> dict[str, Any]:
    """Runs both detectors' losses, with their matching and mining, and the suppression of overlapping boxes."""
    rng, side, grid = np.random.default_rng(0), 64, Grid((64, 64), (8, 16))
    with tf.device("CPU:0"):
        priors, options = anchors(side, side).numpy(), LossOptions(min_negatives_per_image=2)

    def score(boxes: tf.Tensor, scores: tf.Tensor, by_anchor: tf.Tensor, by_point: tf.Tensor) -> Tensors:
        labels, valid = tf.argmax(scores, -1, tf.int32), scores[..., 0] > 0.2
        with tf.GradientTape() as tape:
            tape.watch([by_anchor, by_point])
            mined = detection_loss(by_anchor, tf.constant(priors), boxes, labels, valid, options)
            dense = dense_loss(by_point, grid, boxes * side, labels, valid, ~valid)
            losses = [mined.loss, dense.loss]
        gradients = tape.gradient(losses, [by_anchor, by_point])
        kept = suppress(boxes, scores, score_threshold=0.3, iou_threshold=0.3, max_boxes=8).boxes
        names = "FaceBoxes's gradient", "the dense detector's gradient", "the boxes that are kept"
        return dict(zip(names, map(tf.convert_to_tensor, [*gradients, kept]), strict=True))

    corners = rng.uniform(0, 0.3, (2, 6, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(0.3, 0.7, corners.shape)], -1, dtype=np.float32)
    scores = rng.random((2, 6, 2), np.float32)
    return _run(devices, xla, score, boxes, scores, _normal(2, len(priors), 7), _normal(2, sum(grid.counts), 6))


def _run(devices: str, xla: bool, function: Callable[..., Tensors], *arrays: np.ndarray) -> dict[str, Any]:
    with tf.device(open_hardware(devices).devices[0]):
        found = tf.function(function, jit_compile=xla, autograph=False)(*map(tf.identity, arrays))
    return {"values": {name: tensor.numpy().astype(np.float32) for name, tensor in found.items()}}


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)
