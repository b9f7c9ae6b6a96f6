"""Makes steps and evaluators from plain `tf.data` data sets, which may be finite and may end in a short batch."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..errors import SetupError, described, either, explained
from ..feed.feed import Padded, from_batches, pad, rows_in
from ..loop.evaluate import Evaluator
from ..objective import Objective
from ..step.groups import group_size, norm_size_of, split_as_asked
from ..step.replicas import Replicas
from ..step.step import TrainStep
from .arguments import Options
from .dataset_copy import independent_copy

log = logging.getLogger(__name__)

WORTH_MENTIONING = 1000  # Batches to read past on a resume.


class Batches:
    """A checked data set. It is only read here if its types leave something open, such as the batch size."""

    def __init__(self, dataset: Any, name: str) -> None:
        if not isinstance(dataset, tf.data.Dataset):
            raise SetupError(
                f"{name} is {described(dataset)}.",
                "Give a tf.data.Dataset of batches, such as tf.data.Dataset.from_tensor_slices((x, y)).batch(32).",
            )
        self.dataset, self._name = dataset, name
        specs = tf.nest.flatten(dataset.element_spec)
        if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
            remedy = "Make them dense, as `padded_batch` does."
            raise SetupError(f"{name} has ragged, sparse or missing tensors.", remedy)
        if dataset.cardinality() == 0:
            raise self._empty()
        self._shapes = [spec.shape for spec in specs]
        if any(shape.rank is None for shape in self._shapes):  # As after `tf.py_function`. Layers need to know more.
            found = [tf.TensorShape([None, *t.shape[1:]][: t.shape.rank]) for t in tf.nest.flatten(self.first)]
            self._shapes = [seen if own.rank is None else own for own, seen in zip(self._shapes, found, strict=True)]
        self.fixed_size = self._rows(self._shapes)

    @functools.cached_property
    def first(self) -> Any:
        return self.read_first()

    def read_first(self) -> Any:
        """Reads the first batch. Raises if there is none, or none is left."""
        with tf.device("CPU:0"), explained(f"{self._name} cannot be read"):
            batch = next(iter(independent_copy(self.dataset).take(1)), None)
        if batch is None:
            raise self._empty()
        return batch

    def sample(self, rows: int = 4) -> Any:
        """Returns a few examples to try a model on: made up where the shapes allow, since a read can be slow."""

        def made_up(spec: tf.TensorSpec) -> tf.Tensor:
            shape = [rows, *spec.shape[1:]]
            if spec.dtype.is_floating:
                return tf.random.stateless_uniform(shape, [0, 0], dtype=spec.dtype)
            return (tf.ones if spec.dtype.is_integer or spec.dtype.is_bool else tf.zeros)(shape, spec.dtype)

        if all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(self.dataset.element_spec)):
            return tf.nest.map_structure(made_up, self.dataset.element_spec)
        return tf.nest.map_structure(lambda tensor: tensor[:rows], self.first)

    def tracing(self) -> Any:
        """Returns a context in which a failure of the user's code is reported with the batches' shapes."""
        return explained(f"The model or the objective failed on batches of shapes {', '.join(map(str, self._shapes))}")

    @property
    def size(self) -> int:
        """The size of the first batch."""
        return self.fixed_size or self._rows([tensor.shape for tensor in tf.nest.flatten(self.first)]) or 1

    def map(self, dataset: tf.data.Dataset, change: Callable[[Any], Any]) -> tf.data.Dataset:
        """Applies `change` to each batch of a data set like this one, as a single argument with its shapes set."""

        @tf.autograph.experimental.do_not_convert
        def shaped(*members: Any) -> Any:
            tensors = list(map(tf.ensure_shape, tf.nest.flatten(members), self._shapes))
            return change(tf.nest.pack_sequence_as(dataset.element_spec, tensors))

        return dataset.map(shaped)

    def _rows(self, shapes: list[tf.TensorShape]) -> int | None:
        """Returns the static batch size, or None if it is unknown."""
        sizes = {shape[0] if shape.rank else 0 for shape in shapes}
        if 0 in sizes or len(sizes - {None}) > 1:
            raise SetupError(
                f"{self._name} gives tensors of shapes {', '.join(map(str, shapes))}, which are not one batch.",
                "Each needs a row for each example: call `.batch(32)` on the data set.",
            )
        return None if None in sizes else sizes.pop()

    def _empty(self) -> SetupError:
        remedy = "It needs a batch, a whole one under `drop_remainder`, each time that it is read."
        return SetupError(f"{self._name} is empty.", remedy)


class TrainingData:
    """A data set, repeated so that step n gets its nth batch. `source` may also be a function of the first step."""

    def __init__(self, source: Any, batch_size: int | None = None) -> None:
        self._source = source
        self._from_start = self._call(0) if callable(source) else source
        self.batches = Batches(self._from_start, "What the function returned" if callable(source) else "`dataset`")
        self.batch_size = batch_size or self.batches.size

    def from_step(self, step: int) -> tf.data.Dataset:
        """Returns the endless stream of batches from a step on, with any short one padded."""
        if self.batches.fixed_size == self.batch_size:
            return self._endless(step)
        return self.batches.map(self._endless(step), self._padded)

    def _endless(self, step: int) -> tf.data.Dataset:
        repeated = independent_copy(self._from_start).repeat()  # So that its order owes nothing to any other reader.
        if not step:
            return repeated
        if callable(self._source):
            length = int(self._from_start.cardinality())  # Negative if it is endless or unknown.
            step = step % length if length > 0 else step
            with explained("The function gives another kind of data set for a later step"):
                return independent_copy(self._call(step)).concatenate(repeated)
        if step >= WORTH_MENTIONING:
            log.warning("Reading past %d batches to resume. A function from the step to a data set avoids that.", step)
        return repeated.skip(step)

    def _call(self, step: int) -> Any:
        with explained("The data set's function failed", "It gets the step to start at, and returns a Dataset."):
            return self._source(step)

    def _padded(self, batch: Any) -> Padded:
        rows = rows_in(batch)
        words = f"A batch is empty, or larger than {self.batch_size}. Give the largest as `batch_size` to the Trainer"
        with tf.control_dependencies([tf.Assert((rows > 0) & (rows <= self.batch_size), [words])]):
            return pad(tf.nest.map_structure(tf.identity, batch), self.batch_size)


def make_step(replicas: Replicas, objective: Objective, data: TrainingData, options: Options) -> TrainStep:
    """Returns the traced step, and warns if the batch cannot be cut as far as was asked."""
    size, accum_steps, norm_size = data.batch_size, options.accum_steps, options.norm_size
    try:
        group = group_size(replicas.network, objective, norm_size_of(norm_size, size))
        split = split_as_asked(size, replicas.hardware, accum_steps, group)
    except SetupError as error:
        if options.batch_size or data.batches.fixed_size:
            raise
        raise SetupError(str(error), "If the first batch is a short one, give the Trainer `batch_size`.") from None
    with data.batches.tracing():
        feed, rate, seed, xla = from_batches(data.from_step), options.rate, options.seed, options.xla
        step = TrainStep(replicas, objective, feed, split, rate, seed=seed, xla=xla, norm_size=norm_size)
    if step.idle:
        log.warning("%s A batch of %s would use them all.", step.idle.cause, either(step.idle.sizes))
    elif step.split.accum_steps < accum_steps:
        log.warning(
            "accum_steps=%d has become %d: no cut splits a group of %d. A smaller `norm_size` saves memory.",
            *(accum_steps, step.split.accum_steps, step.group),
        )
    return step


def make_evaluator(replicas: Replicas, objective: Objective, batches: Batches, options: Options) -> Evaluator:
    """Returns an evaluator that is not told the number of examples: a part that is all padding ends its pass."""
    if batches.dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise SetupError("The validation data never ends.", "Leave out `.repeat()`, or add `.take(batches)`.")
    part_size = -(-batches.size // (replicas.hardware.replicas * options.accum_steps))
    read_again = functools.cache(batches.read_first)

    def in_whole_parts(rows: Any) -> Any:
        return -(-rows // part_size) * part_size

    def summarise(records: dict[str, Any]) -> dict[str, Any]:
        read_again()  # A generator that can be read only once has lost its first batch to the checks.
        return objective.summarise(records) if hasattr(objective, "summarise") else {}

    with tf.device("CPU:0"):
        beyond = Padded(pad(batches.first, part_size).batch, tf.zeros([part_size]))
        padded = batches.map(batches.dataset, lambda batch: pad(batch, in_whole_parts(rows_in(batch))))
        endless = padded.concatenate(tf.data.Dataset.from_tensors(beyond).repeat())
    given = (replicas.network, replicas.hardware, objective, from_batches(lambda _: endless), None, part_size)
    with batches.tracing():
        return Evaluator(*given, xla=options.xla, summarise=summarise, batch_size=in_whole_parts(batches.size))
