"""Scores every example of a validation set exactly once."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from ..devices.buffers import read_all
from ..devices.hardware import Hardware
from ..devices.tracing import trace
from ..feed.feed import Feed, Padded, Share, Split, local_parts, rows_in, unwrap
from ..feed.prefetch import carried_spec, cast_to, distribute
from ..network.added_losses import find_sums, on_real_rows
from ..network.batch_norm import Groups
from ..network.network import Network
from ..objective import ADDED, OWN_LOSS, Objective, least_weight, vectors_of, with_added_loss
from ..step.comparing import compares_examples
from ..step.whole_batch import Gathering

Rows = dict[str, np.ndarray]


@dataclass(frozen=True)
class Evaluation:
    """What one pass over the validation data found: figures for the whole set, and a row for each example."""

    metrics: dict[str, Any]  # The mean loss and metrics, and what `summarise` added.
    records: Rows  # The objective's records and each example's `loss`, in the order of the data.

    @property
    def numbers(self) -> dict[str, Any]:
        """The metrics that a log line and a checkpoint hold."""
        return {name: value for name, value in self.metrics.items() if isinstance(value, int | float)}


class Evaluator:
    """Scores the first `examples` of `feed` with `objective`, once each, `part_size` at a time on each device.

    The feed must not end: after the examples it may give anything, which fills the last batch and is not counted. If
    `examples` is None its parts must be `Padded`, and the first without a real row ends the pass.

    `summarise` gets the objective's records for all examples, as NumPy arrays, and returns further metrics.
    `batch_size` is that of training. A layer's loss that sums over the batch is scaled to it, and a loss that compares
    examples sees that many at a time. Random numbers by example follow the place in such a batch.
    """

    def __init__(
        self,
        network: Network,
        hardware: Hardware,
        objective: Objective,
        feed: Feed,
        examples: int | None,
        part_size: int,
        *,
        xla: bool = False,
        summarise: Callable[[Rows], dict[str, Any]] | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.examples = examples
        self._network, self._hardware, self._objective, self._summarise = network, hardware, objective, summarise
        self._split = Split(part_size * hardware.replicas, hardware.replicas)
        self._parts = local_parts(hardware, feed, self._split, 0)
        self._batch_size = batch_size or self._split.batch_size
        is_cut = examples is None and part_size < self._batch_size  # A counted feed has no batches of its own.
        layouts = compares_examples(network, objective, self._parts.element_spec, False, is_cut)
        self._gathering = None if layouts is None else Gathering(layouts)
        self._needs_marks = False
        self._trace(xla)
        if self._needs_marks and examples is not None:
            self._parts = local_parts(hardware, _marking_padding(feed, examples, self._batch_size), self._split, 0)
            self._trace(xla)
        self._variables: list[list[tf.Variable]] = []
        self.step = tf.function(self._step, autograph=False)

    def _trace(self, xla: bool) -> None:
        carried = carried_spec(self._hardware, self._parts.element_spec)
        self.part, program = trace(self._part, (self._network.specs, carried, tf.TensorSpec([2], tf.int64)), xla)
        self._programs = [self._network.frozen.on_device(program, device) for device in self._hardware.devices]

    def run(
        self,
        variables: Sequence[Sequence[tf.Variable]],
        interrupted: Callable[[], bool] = lambda: False,
        tick: Callable[[int, int], None] = lambda done, total: None,
    ) -> Evaluation | None:
        """Evaluates the model with `variables`: for each device, a list in the order of `model.weights`.

        Before each batch it calls `tick(examples done, examples in all)`, and returns None if `interrupted()`.
        """
        fetched = self._score_all(variables, interrupted, tick)
        if fetched is None:
            return None
        rows = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *fetched)
        sums = {name: float(values.sum(dtype=np.float64)) for name, values in rows["terms"].items()}
        weight = max(least_weight(self._objective), sums.pop("weight"))
        losses = ["loss", *(name for name in sums if name.startswith(OWN_LOSS))]
        metrics = {name: sums.pop(name) / weight for name in losses}
        examples = self.examples or max(1, len(rows["terms"]["loss"]))
        metrics = with_added_loss(metrics | {name: total / examples for name, total in sums.items()})
        records = {"loss": rows["terms"]["loss"], **rows["records"]}
        return Evaluation(metrics | (self._summarise(records) if self._summarise else {}), records)

    def _score_all(
        self,
        variables: Sequence[Sequence[tf.Variable]],
        interrupted: Callable[[], bool],
        tick: Callable[[int, int], None],
    ) -> list[dict[str, Any]] | None:
        """Returns the real rows of each part or batch, on the host, or None if it was interrupted."""
        # The step holds on to the variables: as arguments, hundreds of them would cost more than a GPU's work.
        compiles = list(map(id, tf.nest.flatten(variables))) != list(map(id, tf.nest.flatten(self._variables)))
        if compiles:
            self._variables, self.step = list(map(list, variables)), tf.function(self._step, autograph=False)
        iterator = distribute(self._hardware, self._parts, 1)
        step = self.step.get_concrete_function(iterator, tf.TensorSpec([], tf.int64))
        fetched: list[dict[str, Any]] = []
        pending: Sequence[Any] = ()
        whole = self._gathering and _WholeBatches(functools.partial(self._score_whole, read_all(variables[0])))
        ended, kept = False, 0

        def keep(pieces: list[dict[str, Any]]) -> None:
            """Drops the padding, and lets the objective condense the records."""
            nonlocal kept
            for piece in pieces:
                real = piece.pop("real", slice(None if self.examples is None else self.examples - kept))
                rows = tf.nest.map_structure(operator.itemgetter(real), piece)
                if count := len(rows["terms"]["loss"]):
                    rows["records"] = self._objective.condense(rows["records"], kept)
                if count or not fetched:
                    fetched.append(rows)
                kept += count

        def advance(first: int | None) -> Sequence[Any]:
            nonlocal ended
            launched = () if first is None else step(iterator, tf.constant(first, tf.int64))
            for on_device in pending:  # One batch late, so that the device always has work.
                rows = tf.nest.map_structure(lambda tensor: tensor.numpy(), on_device)
                ended = self.examples is None and not rows["real"].any()
                keep(whole.add(rows) if whole else [rows])
            return launched

        in_time = functools.partial(self._hardware.in_time, what="an evaluation step")
        for done in itertools.count(0, self._split.batch_size):
            if ended or (self.examples is not None and done >= self.examples):
                break
            tick(done, self.examples or 0)
            if interrupted():
                return None
            pending = in_time(functools.partial(advance, done), compiles=compiles and not done)
        in_time(functools.partial(advance, None))
        keep(whole.finish() if whole else [])
        return fetched

    def _part(self, values: list[tf.Tensor], batch: Any, seed: tf.Tensor) -> dict[str, Any]:
        batch, real_size = unwrap(cast_to(self._parts.element_spec, batch))
        with self._network.using_all(values, Groups(self._split.part_size), seed):
            inputs, targets = self._objective.prepare(batch, seed, False)
            outputs, added = self._network.call(inputs, False)
            if self._gathering:
                tables = self._gathering.pack(outputs, targets, self._split.part_size)
                rows: dict[str, Any] = {"terms": {}, "tables": tables, "size": real_size}
            else:
                rows = self._scored(outputs, targets)
        if real_size is None:
            # Neither a layer's term nor a whole batch's can be cut to the real rows afterwards.
            self._needs_marks = bool(added or self._gathering)
            return rows
        if added:
            are_sums = find_sums(self._network, inputs, False, len(added))
            term = on_real_rows(self._network, values, inputs, are_sums, real_size)
            rows["terms"][ADDED] = tf.ones_like(real_size) * term + rows["terms"].get(ADDED, 0.0)
        return rows | {"real": real_size > 0}

    def _scored(self, outputs: Any, targets: Any) -> dict[str, Any]:
        terms = vectors_of(self._objective.score(outputs, targets))
        if added := self._network.take_added():
            terms[ADDED] = tf.ones_like(terms["loss"]) * sum(added)
        return {"terms": terms, "records": dict(self._objective.records(outputs, targets))}

    def _score_whole(self, values: list[tf.Tensor], tables: Sequence[tf.Tensor]) -> dict[str, Any]:
        """Scores one gathered batch. It is not traced, since the last batch has a size of its own."""
        assert self._gathering is not None
        with tf.device(self._hardware.devices[0]), self._network.using_all(values, Groups(int(rows_in(tables)))):
            return self._scored(*self._gathering.unpack(tables))

    def _step(self, iterator: Any, first: tf.Tensor) -> Sequence[Any]:
        """Scores a part on each device, from row `first` of the feed on.

        It takes the batches itself: as arguments, each new combination of their shapes would be traced.
        """
        strategy = self._hardware.strategy

        @tf.autograph.experimental.do_not_convert
        def score(batch: Any) -> Any:
            index = self._hardware.local_index()
            before = (self._hardware.worker * len(self._hardware.devices) + index) * self._split.part_size
            seed = tf.stack([0, (first + before) % self._batch_size])
            rows = self._programs[index](read_all(self._variables[index]), batch, seed)
            return rows if self._hardware.workers == 1 else tf.nest.map_structure(_gather_rows, rows)

        results = strategy.experimental_local_results(strategy.run(score, (next(iterator),)))
        return results if self._hardware.workers == 1 else results[:1]


def _marking_padding(feed: Feed, examples: int, batch_size: int) -> Feed:
    def mark(part: Any, numbers: tf.Tensor) -> Padded:
        return Padded(part, tf.where(numbers < examples, float(batch_size), 0.0))

    def marked(share: Share) -> tf.data.Dataset:
        return tf.data.Dataset.zip(feed(share), share.example_numbers()).map(mark)

    return marked


def _gather_rows(rows: tf.Tensor) -> tf.Tensor:
    """Returns the rows of all workers. They travel as float64, since collectives carry few types."""
    return tf.cast(tf.distribute.get_replica_context().all_gather(tf.cast(rows, tf.float64), axis=0), rows.dtype)


class _WholeBatches:
    """Joins the parts' rows on the host and scores them by batch, for a loss that compares examples.

    A part gives its `tables`, and for each row the `size` of its batch, which is not positive for padding.
    """

    def __init__(self, score: Callable[[Sequence[tf.Tensor]], dict[str, Any]]) -> None:
        self._score = score
        self._waiting: dict[str, Any] | None = None

    def add(self, part: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the batches that this part completes."""
        rows = tf.nest.map_structure(lambda values: values[part["size"] > 0], part)
        if self._waiting:
            rows = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), self._waiting, rows)
        done = []
        while len(rows["size"]) and (size := int(rows["size"][0])) <= len(rows["size"]):
            done.append(self._scored(tf.nest.map_structure(lambda values: values[:size], rows)))
            rows = tf.nest.map_structure(lambda values: values[size:], rows)
        self._waiting = rows
        return done

    def finish(self) -> list[dict[str, Any]]:
        """Returns the last batch, if the data ended before it was full."""
        return [self._scored(self._waiting)] if self._waiting and len(self._waiting["size"]) else []

    def _scored(self, rows: dict[str, Any]) -> dict[str, Any]:
        scored = tf.nest.map_structure(np.asarray, self._score(list(map(tf.constant, rows["tables"]))))
        added = {name: values + scored["terms"].get(name, 0) for name, values in rows["terms"].items()}
        return {"terms": scored["terms"] | added, "records": scored["records"]}
