"""Streams a source's images through a predictor, in order, holding only a few batches at a time."""

from collections.abc import Iterator

import tensorflow as tf

from ...assembly.inputs.streams import decoder_of
from ...assembly.predictor import Predictor
from ...assembly.trained_run import TrainedRun
from ...config.commands import PredictOptions
from ...data.errors import Problem
from ...data.images.scan import as_written, available_cores, on_threads
from ...data.pipeline.bad_examples import diagnose
from ...data.source import Source
from ...data.transforms.windows import Window
from ...errors import UsageError
from ...tasks import Prediction, Task
from ...tasks.serving.hooks import resampling_of
from .lines import NOT_A_NUMBER, Ready, predicted, read_whole

BATCHES_AHEAD = 2


def predictor_for(source: Source, trained: TrainedRun, options: PredictOptions) -> Predictor:
    """Returns a predictor whose parts are no larger than this source needs."""
    if options.embeddings and source.boxes is not None:
        raise UsageError("--embeddings gives one vector for each image, but this input has windows. Leave it out.")
    patches = len(source) if source.boxes is None else len(source.boxes.corners)
    part_size = min(trained.part_size(options.batch_size), max(1, patches))
    return Predictor(trained, part_size, embeddings=options.embeddings)


def predictions(source: Source, predictor: Predictor) -> Iterator[tuple[int, Prediction | Problem]]:
    """Yields every example with its prediction, or with the reason that it has none."""

    def unreadable(start: int, end: int) -> Iterator[tuple[int, Problem]]:
        return ((example, diagnose(source.images, int(source.image_ids[example]))) for example in range(start, end))

    expected = 0
    for example, prediction in predicted(predictor, _read(source, predictor)):
        yield from unreadable(expected, example)
        yield example, prediction or Problem(source.where(example), NOT_A_NUMBER)
        expected = example + 1
    yield from unreadable(expected, len(source))


def _read(source: Source, predictor: Predictor) -> Iterator[Ready]:
    """Yields the images that can be read."""
    task, boxes = predictor.task, source.boxes if predictor.task.framing.windows else None
    # Each thread holds an image, which may be a whole scan. One a device keeps up with a model that answers in full.
    batches_ahead, cores = (0, predictor.batch_size) if task.framing.own_size else (BATCHES_AHEAD, available_cores())
    threads = task.config.data_threads or cores
    with tf.device("CPU"):
        read = source.images.reader()
        windows = None if boxes is None else tf.RaggedTensor.from_row_splits(boxes.corners, boxes.offsets)

        def load(example: tf.Tensor, image_id: tf.Tensor) -> tuple[tf.Tensor, ...]:
            data = read(image_id)
            return example, *(read_whole(predictor, data) if windows is None else _cut(task, data, windows[example]))

        loaded = tf.data.Dataset.from_tensor_slices(source.image_ids).enumerate().map(as_written(load), threads)
        ahead = loaded.ignore_errors().prefetch(batches_ahead * predictor.batch_size)
        iterator = on_threads(ahead, threads).as_numpy_iterator()
    for example, patches, size in iterator:
        own = None if boxes is None else boxes.corners[boxes.rows(example)]
        yield Ready(int(example), patches, tuple(size.tolist()), own)


def _cut(task: Task, data: tf.Tensor, boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns what `read_whole` does, with a patch for each box."""
    config, (pixels, size) = task.config, decoder_of(task).decoded(data)
    window = Window(config.size, resampling=resampling_of(config))

    def cut(box: tf.Tensor) -> tf.Tensor:
        return window.vary(pixels, {"boxes": box[None]}, tf.zeros([0]))["image"]

    patches = tf.map_fn(as_written(cut), boxes, fn_output_signature=tf.TensorSpec([*config.size, 3], tf.uint8))
    return patches, size
