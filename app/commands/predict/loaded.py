"""What `tapewright.load` returns: a run's model in memory, which predicts on whatever form an image has."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from ...assembly.datasets.reading import conversion_of
from ...assembly.inputs.preprocess_check import check_preprocess
from ...assembly.predictor import Predictor
from ...assembly.trained_run import TrainedRun
from ...config import parsers
from ...config.commands import PredictOptions
from ...data.errors import DataError
from ...data.images.given import Given, pixels_from
from ...data.images.pillow import decode_pixels
from ...data.images.stores import ArrayImages, FileImages
from ...data.source import Source
from ...errors import UsageError, explained
from ...results import plain
from .lines import NOT_A_NUMBER, Ready, line_of, predicted, read_whole
from .writers import Line

JPEG_START = b"\xff\xd8\xff"
FLAG = re.compile(r"--(pixel_range|alpha|accept)=(\S*\w)")


class LoadedModel:
    """A checkpoint in memory, from `tapewright.load`. It needs its run's folder no more, and threads may share it.

    Attributes:
        step: The checkpoint's.
        class_names: The run's classes, tags or columns, in the order of the model's outputs.
    """

    def __init__(self, trained: TrainedRun, options: PredictOptions) -> None:
        task = self._task = trained.task
        self.step, self.class_names = trained.checkpoint.step, task.class_names
        self._options, self._conversion = options, conversion_of(task.config)
        probe = _ramps(*task.config.size)
        check_preprocess(task, Source("arrays", ArrayImages(probe[None], "ramps"), np.arange(1)), options.accept)
        part_size = trained.part_size(options.batch_size or 1)
        predictor = self._predictor = Predictor(trained, part_size, embeddings=options.embeddings)

        def reader(spec: tf.TensorSpec) -> Any:
            with tf.device("CPU:0"):
                return tf.function(lambda data: read_whole(predictor, data), autograph=False).get_concrete_function(
                    spec
                )

        self._from_jpeg = reader(tf.TensorSpec([], tf.string))
        self._from_pixels = reader(tf.TensorSpec([None, None, None], tf.uint8))
        # Every device's program is traced here, where users' code is trusted and no other thread can come between.
        for _, prediction in predicted(predictor, [self._ready(0, probe)] * predictor.batch_size):
            if prediction and options.scores == "all":
                line_of(task, prediction, options)  # Refuses a run that has no such scores.

    def predict(self, images: Any) -> Any:
        """Returns the line that the command `predict` writes for an image, or a list of lines for several.

        An image is an array [height, width] or [height, width, channels], a Pillow image, a path, a file's bytes or
        a binary file. A line's `file` is None unless it was a path, and a segmentation run's also has the `mask`.
        An image that cannot be used raises `UsageError`, or gets None in place of a line under `on_bad_example="skip"`.
        """
        if hasattr(images, "__array__"):
            images = np.asarray(images)
        is_one = _is_one(images)
        files: list[str | None] = []
        lines: dict[int, Line] = {}

        def fail(number: int, what: str) -> None:
            if self._options.on_bad_example == "error":
                name = files[number] or ("The image" if is_one else f"Image {number} of the list")
                raise UsageError(f"{name}: {FLAG.sub(_as_keyword, what)}.") from None

        def read() -> Iterator[Ready]:
            for number, image in enumerate([images] if is_one else images):
                files.append(None)
                try:
                    files[number] = path = _path_of(image)
                    yield self._ready(number, FileImages([path]).read(0) if path else _in_memory(image))
                except DataError as error:
                    fail(number, str(error))

        with explained():
            for number, prediction in predicted(self._predictor, read()):
                if prediction is None:
                    fail(number, NOT_A_NUMBER)
                    continue
                line, extras = line_of(self._task, prediction, self._options)
                lines[number] = plain({"file": files[number], **line, **extras})
                if self._task.gives_masks:
                    lines[number]["mask"] = np.array(self._task.mask_image(prediction))
        return lines.get(0) if is_one else [lines.get(number) for number in range(len(files))]

    def _ready(self, number: int, image: Given) -> Ready:
        # A JPEG has neither alpha nor more than 8 bits, and the run may have decoded it at a smaller scale.
        is_jpeg = isinstance(image, bytes) and image.startswith(JPEG_START)
        data = image if is_jpeg else pixels_from(image, self._conversion, accept_blank="blank" in self._options.accept)
        assert not isinstance(data, Image.Image)
        try:
            with tf.device("CPU:0"):
                patches, size = (self._from_jpeg if is_jpeg else self._from_pixels)(tf.constant(data))
        except tf.errors.InvalidArgumentError:
            if not is_jpeg:
                raise
            decode_pixels(data)  # Names the cause, which TensorFlow does not.
            raise DataError("the image's compressed data is damaged") from None
        return Ready(number, patches.numpy(), tuple(size.numpy().tolist()))


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray):
        return images.ndim != 4 and not (images.ndim == 1 and images.dtype.kind in "OUT")  # A batch, or a column.
    is_single = isinstance(images, str | bytes | bytearray | memoryview | Mapping) or hasattr(images, "read")
    return is_single or not isinstance(images, Iterable)


def _path_of(image: Any) -> str | None:
    try:
        return parsers.path(os.fsdecode(image)) if isinstance(image, str | os.PathLike) else None
    except ValueError as error:
        raise DataError(str(error)) from None


def _in_memory(image: Any) -> Given:
    image = image.read() if hasattr(image, "read") else image
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, Image.Image):
        return image
    if hasattr(image, "__array__"):
        return np.asarray(image)
    raise DataError(f"give an array, a Pillow image, a path or a file's bytes, not this {type(image).__name__}")


def _as_keyword(flag: re.Match[str]) -> str:
    return f'`load(..., {flag[1]}="{flag[2]}")`'


def _ramps(height: int, width: int) -> np.ndarray:
    """Returns a smooth image of another shape than this, on which a crop or a stretch shows."""
    down, across = np.meshgrid(np.linspace(0, 255, height * 5 // 4), np.linspace(0, 255, 2 * width), indexing="ij")
    return np.dstack([down, across, (down + across) / 2]).astype(np.uint8)
