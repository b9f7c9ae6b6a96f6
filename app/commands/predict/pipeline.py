"""Streams a source's images through a predictor, in order, holding only a few batches at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ...assembly.inputs.streams import whole_images
from ...data.errors import DataError, Problem
from ...data.images.pillow import upright_size
from ...data.images.scan import as_written, available_cores, on_threads
from ...data.pipeline.bad_examples import diagnose
from ...data.source import Source
from ...data.transforms.windows import Window
from ...tasks import Prediction
from ...tasks.presentation import Rows, rows_at
from ...tasks.serving.hooks import resampling_of
from .predictor import Predictor

BATCHES_AHEAD = 2
NOT_A_NUMBER = "the model gives NaN for it"


class _Image(NamedTuple):
    example: int
    size: np.ndarray
    images: np.ndarray  # The image, or each of its windows.


def predictions(source: Source, predictor: Predictor) -> Iterator[tuple[int, Prediction | Problem]]:
    """Yields every example with its prediction, or with the reason that it has none."""
    config, expected = predictor.task.config, 0
    for images in _batches(_read(source, predictor), predictor.batch_size):
        # Images without windows still need the names and shapes of the results.
        inputs = [row for image in images for row in image.images] or [np.zeros((*config.size, 3), np.uint8)]
        found, start = predictor(inputs), 0
        for image in images:
            yield from ((example, _unreadable(source, example)) for example in range(expected, image.example))
            rows = rows_at(found, slice(start, start + len(image.images)))
            start, expected = start + len(image.images), image.example + 1
            yield image.example, _prediction(source, image, rows, config.shrink_to)
    yield from ((example, _unreadable(source, example)) for example in range(expected, len(source)))


def _read(source: Source, predictor: Predictor) -> Iterator[_Image]:
    config = predictor.task.config
    window = Window(config.size, resampling=resampling_of(config))
    # Each thread holds an image, which may be a whole scan. One a device keeps up with a model that gives masks.
    batches_ahead, cores = (
        (0, predictor.batch_size) if predictor.task.gives_masks else (BATCHES_AHEAD, available_cores())
    )
    threads = config.data_threads or cores
    with tf.device("CPU"):
        read, decode = source.images.reader(), whole_images(config).fix
        if source.boxes is not None:
            windows = tf.RaggedTensor.from_row_splits(source.boxes.corners, source.boxes.offsets)

        def load(example: tf.Tensor, image_id: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            pixels = decode(read(image_id))
            if source.boxes is None or not predictor.task.framing.windows:
                return example, tf.shape(pixels)[:2], predictor.ready(pixels)[None]

            def cut(box: tf.Tensor) -> tf.Tensor:
                return window.vary(pixels, {"boxes": box[None]}, tf.zeros([0]))["image"]

            shape = tf.TensorSpec([*config.size, 3], tf.uint8)
            patches = tf.map_fn(as_written(cut), windows[example], fn_output_signature=shape)
            return example, tf.shape(pixels)[:2], patches

        loaded = tf.data.Dataset.from_tensor_slices(source.image_ids).enumerate().map(as_written(load), threads)
        ahead = loaded.ignore_errors().prefetch(batches_ahead * predictor.batch_size)
        iterator = on_threads(ahead, threads).as_numpy_iterator()
    return (_Image(int(example), size, images) for example, size, images in iterator)


def _batches(images: Iterator[_Image], size: int) -> Iterator[list[_Image]]:
    """Yields as many whole images as fit, or one that has more windows than that."""
    batch: list[_Image] = []
    count = 0
    for image in images:
        rows = max(1, len(image.images))
        if batch and count + rows > size:
            yield batch
            batch, count = [], 0
        batch.append(image)
        count += rows
    if batch:
        yield batch


def _unreadable(source: Source, example: int) -> Problem:
    """Returns why this example's image could not be loaded."""
    return diagnose(source.images, int(source.image_ids[example]))


def _prediction(source: Source, image: _Image, found: Rows, shrink_to: int) -> Prediction | Problem:
    height, width = image.size.tolist()
    if shrink_to and min(height, width) >= shrink_to:
        try:
            height, width = upright_size(source.images.read(int(source.image_ids[image.example])))
        except DataError:
            return _unreadable(source, image.example)
    if any(values.dtype.kind not in "iu" and (values != values).any() for values in found.values()):
        return Problem(source.where(image.example), NOT_A_NUMBER)
    windows = None if source.boxes is None else source.boxes.corners[source.boxes.rows(image.example)]
    return Prediction(found, (height, width), windows)
