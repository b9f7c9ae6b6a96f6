"""Feeds from plain `tf.data` data sets of whole batches, which may be finite and may end in a short batch."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..errors import SetupError, described
from ..explain import explained
from ..feed.feed import Feed, from_batches
from ..feed.padded import Padded, fill, rows_in
from .unshared import unshared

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
        self._given, self._name = dataset, name
        specs = tf.nest.flatten(dataset.element_spec)
        if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
            raise SetupError(
                f"{name} has ragged, sparse or missing tensors.", "Make them dense, as `padded_batch` does."
            )
        if dataset.cardinality() == 0:
            raise self._empty()
        self._shapes = [spec.shape for spec in specs]
        if any(shape.rank is None for shape in self._shapes):  # As after `tf.py_function`. Layers need to know more.
            found = [tf.TensorShape([None, *t.shape[1:]][: t.shape.rank]) for t in tf.nest.flatten(self.first)]
            self._shapes = [
                own if own.rank is not None else seen for own, seen in zip(self._shapes, found, strict=True)
            ]
        self.fixed_size = self._rows(self._shapes)

    @functools.cached_property
    def first(self) -> Any:
        return self.read_first()

    def read_first(self) -> Any:
        """Raises if there is no batch, or none is left."""
        with tf.device("CPU:0"), explained(f"{self._name} cannot be read"):
            batch = next(iter(unshared(self._given).take(1)), None)
        if batch is None:
            raise self._empty()
        return batch

    def sample(self, rows: int = 4) -> Any:
        """A few examples to try a model on. They are made up where the shapes allow, since a read can be slow."""

        def made_up(spec: tf.TensorSpec) -> tf.Tensor:
            shape = [rows, *spec.shape[1:]]
            if spec.dtype.is_floating:
                return tf.random.stateless_uniform(shape, [0, 0], dtype=spec.dtype)
            return (tf.ones if spec.dtype.is_integer or spec.dtype.is_bool else tf.zeros)(shape, spec.dtype)

        if all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(self._given.element_spec)):
            return tf.nest.map_structure(made_up, self._given.element_spec)
        return tf.nest.map_structure(lambda tensor: tensor[:rows], self.first)

    @property
    def shapes(self) -> str:
        return ", ".join(map(str, self._shapes))

    @property
    def size(self) -> int:
        """That of the first batch."""
        return self.fixed_size or self._rows([tensor.shape for tensor in tf.nest.flatten(self.first)]) or 1

    def map(self, dataset: tf.data.Dataset, change: Callable[[Any], Any]) -> tf.data.Dataset:
        """`change` gets each batch of a data set like this one as a single argument, with its shapes set."""

        @tf.autograph.experimental.do_not_convert
        def shaped(*members: Any) -> Any:
            tensors = list(map(tf.ensure_shape, tf.nest.flatten(members), self._shapes))
            return change(tf.nest.pack_sequence_as(dataset.element_spec, tensors))

        return dataset.map(shaped)

    def _rows(self, shapes: list[tf.TensorShape]) -> int | None:
        """None unless every shape says."""
        sizes = {shape[0] if shape.rank else 0 for shape in shapes}
        if 0 in sizes or len(sizes - {None}) > 1:
            raise SetupError(
                f"{self._name} gives tensors of shapes {', '.join(map(str, shapes))}, which are not one batch.",
                "Each needs a row for each example: call `.batch(32)` on the data set.",
            )
        return None if None in sizes else sizes.pop()

    def _empty(self) -> SetupError:
        return SetupError(
            f"{self._name} is empty.",
            "It needs a batch, a whole one under `drop_remainder`, each time that it is read.",
        )


class TrainingData:
    """The batch at step n is the nth of the data set, which is repeated. `source` may also give it from a step on."""

    def __init__(self, source: Any, batch_size: int | None = None) -> None:
        self._source = source
        self._from_start = self._call(0) if callable(source) else source
        self.batches = Batches(self._from_start, "What the function returned" if callable(source) else "`dataset`")
        self.batch_size = batch_size or self.batches.size

    def feed(self) -> Feed:
        return from_batches(self._whole_batches)

    def _whole_batches(self, step: int) -> tf.data.Dataset:
        if self.batches.fixed_size == self.batch_size:
            return self._endless(step)
        return self.batches.map(self._endless(step), self._filled)

    def _endless(self, step: int) -> tf.data.Dataset:
        repeated = unshared(self._from_start).repeat()  # So that its order owes nothing to any other reader.
        if not step:
            return repeated
        if callable(self._source):
            length = int(self._from_start.cardinality())  # Negative if it is endless or unknown.
            step = step % length if length > 0 else step
            with explained("The function gives another kind of data set for a later step"):
                return unshared(self._call(step)).concatenate(repeated)
        if step >= WORTH_MENTIONING:
            log.warning("Reading past %d batches to resume. A function from the step to a data set avoids that.", step)
        return repeated.skip(step)

    def _call(self, step: int) -> Any:
        with explained("The data set's function failed", "It gets the step to start at, and returns a Dataset."):
            return self._source(step)

    def _filled(self, batch: Any) -> Padded:
        rows = rows_in(batch)
        words = f"A batch is empty, or larger than {self.batch_size}. Give the largest as `batch_size` to the Trainer"
        with tf.control_dependencies([tf.Assert((rows > 0) & (rows <= self.batch_size), [words])]):
            return fill(tf.nest.map_structure(tf.identity, batch), self.batch_size)


def validation_feed(dataset: Any, parts: int) -> tuple[Feed, int, Batches]:
    """A feed for an `Evaluator` that is not told the number of examples, its part size, and the checked data set."""
    batches = Batches(dataset, "The validation data")
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise SetupError("The validation data never ends.", "Leave out `.repeat()`, or add `.take(batches)`.")
    part_size = -(-batches.size // parts)

    def filled(batch: Any) -> Padded:
        return fill(batch, -(-rows_in(batch) // part_size) * part_size)

    with tf.device("CPU:0"):
        beyond = Padded(fill(batches.first, part_size).batch, tf.zeros([part_size]))
        endless = batches.map(dataset, filled).concatenate(tf.data.Dataset.from_tensors(beyond).repeat())
    return from_batches(lambda _: endless), part_size, batches
