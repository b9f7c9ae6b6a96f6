"""Streams that give what a fixed function made of each image, in place of the image."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
import tensorflow as tf

from ..images.scan import Tick, scan
from ..source import Source
from ..transforms import Example, Transform
from ..transforms.crops import Fitted
from .cache import Cache
from .order import DRAWS, Order
from .stream import Stream

Extract = Callable[[np.ndarray], np.ndarray]
"""From a batch of uint8 images to a float32 row for each."""


def has_few_views(transform: Transform) -> TypeGuard[Fitted]:
    """Returns whether the transform shows an image in one way only, or in that way and mirrored."""
    return type(transform) is Fitted and not transform.shift


@dataclass(frozen=True)
class Features(Cache):
    """A cache whose `pixels` are features, float32 [images, views, ...]: of the plain view, and any mirrored one."""

    def stacked(self) -> None:
        return None

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        values = tf.constant(self.pixels)
        return lambda rows: tf.gather(values, rows)


def compute_features(
    source: Source,
    transform: Fitted,
    extract: Extract,
    batch_size: int,
    shape: tuple[int, ...],
    threads: int,
    tick: Tick,
) -> Features:
    """Computes every view's features. `extract` always gets the same full batches, so that it rounds alike."""
    ids, draws = np.unique(source.image_ids), (1.0, 0.0)[: 1 + transform.flip]

    def views(data: tf.Tensor) -> tf.Tensor:
        pixels = transform.fix(data)
        return tf.stack([transform.vary(pixels, {}, tf.fill([DRAWS], draw))["image"] for draw in draws])

    table, values = np.zeros((len(ids), 3), np.int64), np.zeros((len(ids), len(draws), *shape), np.float32)

    def each_view() -> Iterator[tuple[int, int, np.ndarray]]:
        for rows, batch in scan(source.images, ids, views, threads):
            table[rows, 1:] = transform.size
            yield from ((row, *view) for row, own in zip(rows, batch, strict=True) for view in enumerate(own))

    remaining = each_view()
    while chunk := list(itertools.islice(remaining, batch_size)):
        rows, places, images = zip(*chunk, strict=True)
        values[rows, places] = extract(np.stack(images + images[:1] * (batch_size - len(images))))[: len(images)]
        tick(int(rows[-1]) + 1, len(ids))
    return Features(ids, table, values, None)


@dataclass(frozen=True)
class _ChosenView(Transform):
    """Takes the view that `fitted` would make from the same draws."""

    fitted: Fitted

    @property
    def varies_batches(self) -> bool:
        return True

    def vary(self, pixels: tf.Tensor, notes: Example, draws: tf.Tensor) -> Example:
        views = tf.cast(draws[..., 0] < 0.5, tf.int32) * (pixels.shape[draws.shape.rank - 1] - 1)
        chosen = tf.gather(pixels, views, axis=views.shape.rank, batch_dims=views.shape.rank)
        return {**self.fitted.moved(notes, draws), "image": chosen}


class FeatureStream(Stream):
    """The examples, mirrors and stand-ins of a `Stream` with these arguments, with features for each `image`."""

    def __init__(self, source: Source, transform: Transform, order: Order, **options: Any) -> None:
        """Opens a stream whose `cache` is the `Features` that were computed with `transform`."""
        assert has_few_views(transform)
        super().__init__(source, _ChosenView(transform), order, **options)
        del options["cache"]
        self._of_images = Stream(source, transform, order, **options)

    def example(self, place: int) -> dict[str, np.ndarray]:
        """Returns one example with its image, which is decoded anew."""
        return self._of_images.example(place)
