"""The user's own augmentation, which runs on the host after another transform."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from ..errors import DataError
from ..targets import Example, Target
from .base import Transform
from .geometry import Size

Augmentation = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
"""Traced: from a uint8 [height, width, 3] image and an int32 [2] seed, to such an image."""

SEED_DRAWS, BITS_IN_A_DRAW = slice(6, 8), 23
TRIED_SEEDS = 16
SCOPE = "own_augmentation"  # In the names of its ops, and so in their errors.
STATEFUL = re.compile(r"Random(?!Index)|Stateful(?!Partitioned)|TruncatedNormal|Multinomial|SampleDistorted|Rng|Assign")
STATELESS = "Draw from its seed, as in tf.random.stateless_uniform([], seed) or tf.image.stateless_random_brightness."


@dataclass(frozen=True)
class Augmented(Transform):
    """What `inner` gives, with `function` applied to the image. Boxes and other targets stay as they are."""

    inner: Transform
    function: Augmentation

    @classmethod
    def after(cls, inner: Transform, function: Augmentation) -> Self:
        def scoped(image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            with tf.name_scope(SCOPE):
                return tf.ensure_shape(function(image, seed), image.shape)

        shared = {name: getattr(inner, name) for name in ("shrink_to", "conversion", "resampling")}
        return cls(inner, tf.function(scoped), **shared)

    @property
    def fixed_size(self) -> Size | None:
        return self.inner.fixed_size

    @property
    def needed_side(self) -> int:
        return self.inner.needed_side

    @property
    def cache_key(self) -> str:
        return self.inner.cache_key

    def keeps(self, size: Size) -> bool:
        return self.inner.keeps(size)

    def fix(self, data: tf.Tensor) -> tf.Tensor:
        return self.inner.fix(data)

    def fix_target(self, target: Target) -> Target:
        return self.inner.fix_target(target)

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        return self.finish(self.inner.vary(pixels, notes, draws), draws)

    def __call__(self, data: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        return self.finish(self.inner(data, notes, draws), draws)

    def finish(self, example: Example, draws: tf.Tensor) -> Example:
        """Applies the function to an example that `inner` made with these draws."""
        image, seed = example["image"], tf.cast(draws[SEED_DRAWS] * 2**BITS_IN_A_DRAW, tf.int32)
        return example | {"image": self.function(image, seed)}


def try_augmentation(function: Augmentation, name: str, size: Size) -> None:
    """Runs the function on noise, and raises `DataError` unless it keeps its contract. Its own errors pass through."""
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    seeds = np.random.default_rng(0).integers(0, 2**BITS_IN_A_DRAW, (TRIED_SEEDS, 2), np.int32)
    with tf.device("CPU:0"):
        # Two traces, because a number that Python draws is fixed in each.
        first, second = (_trace(function, name, image.shape) for _ in range(2))
        for seed in seeds:
            result = first(image, seed)
            if result.shape != image.shape:
                raise DataError(
                    f"{name} turns an image of shape {image.shape} into one of {result.shape}. It must keep the shape: "
                    "resize or pad its result, or change --image_size."
                )
            if not np.array_equal(result, second(image, seed)):
                raise DataError(f"{name} gives two results for one image and seed, so no run could repeat. {STATELESS}")


def _trace(function: Augmentation, name: str, shape: tuple[int, ...]) -> Callable[..., tf.Tensor]:
    specs, before = (tf.TensorSpec(shape, tf.uint8), tf.TensorSpec([2], tf.int32)), _python_generators()
    traced = tf.function(lambda image, seed: function(image, seed)).get_concrete_function(*specs)
    if stateful := _stateful_draw(traced.graph):
        raise DataError(f"{name} has random state ({stateful}), so a resumed run would see other images. {STATELESS}")
    if _python_generators() != before:
        raise DataError(
            f"{name} draws from Python's or NumPy's generator. It is traced once, so every image would get the same "
            f"numbers. {STATELESS}"
        )
    result = traced.structured_outputs
    if not isinstance(result, tf.Tensor):
        raise DataError(f"{name} returns {type(result).__name__}. It must return the image alone, as one uint8 tensor.")
    if result.dtype != tf.uint8:
        raise DataError(
            f"{name} returns {result.dtype.name}, and must return uint8 from 0 to 255. End it with "
            "tf.saturate_cast(tf.round(image), tf.uint8); --normalize scales the pixels later."
        )
    return traced


def _stateful_draw(graph: tf.Graph) -> str | None:
    """Returns the first op, in any branch or loop, that draws from a generator or moves one on."""
    definition = graph.as_graph_def()
    nodes = [*definition.node, *(node for function in definition.library.function for node in function.node_def)]
    return next((node.op for node in nodes if STATEFUL.match(node.op)), None)


def _python_generators() -> tuple[object, str]:
    return random.getstate(), str(np.random.get_state(legacy=False))
