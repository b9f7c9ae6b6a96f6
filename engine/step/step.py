"""The training step: accumulate the parts, all-reduce once, update; and the inner loop around it.

`TrainStep._step` has the order. `part.py` has the gradient of one part, and `update.py` unscales, clips and applies.
"""

import functools
import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import tensorflow as tf

from ..devices.tracing import optimised_briefly, zeros_of
from ..errors import SetupError, is_out_of_memory
from ..feed.feed import Feed, Split, local_parts
from ..feed.prefetch import carried_spec, distribute
from ..feed.staged_feed import DeviceStage
from ..network.randomness import KEYS, first_key
from ..objective import Objective, Totals, least_weight, means_of
from ..optimizers.weight_groups import rates_of
from .groups import busy_replicas, idle_under
from .memory import too_large
from .part_setup import PartSetup
from .phases import trace_phases
from .replicas import Replicas
from .timing import LONGEST_LOOP_SECONDS, InputTimer
from .update import Update

log = logging.getLogger(__name__)


class TrainStep:
    """The traced training step: it reads a batch from `feed`, cuts it into parts, and updates `replicas`.

    It begins at the step that `replicas` are at, so resume them first. `split` says how far the batch may be cut; the
    attribute says how it is. Batch norm takes `norm_size` examples together, and no cut separates those. `schedule`
    is the learning rate of any optimizer that has none of its own: a number, or a function of the steps done. `seed`
    decides dropout and the randomness of `objective.prepare`, and `xla` compiles the step. Hand it to a `Loop`, or
    call `run`.

    Attributes:
        group: The number of consecutive examples that no cut separates.
        idle: Why some devices get no part, if that is so. `hardware` has only the others.
        cut_short: If the stream failed in `run`, the steps that it had done, and their totals.
    """

    def __init__(
        self,
        replicas: Replicas,
        objective: Objective,
        feed: Feed,
        split: Split,
        schedule: Callable[[tf.Tensor], tf.Tensor] | float | None = None,
        *,
        seed: int = 0,
        xla: bool = False,
        flat: bool | None = None,
        norm_size: int | str = "auto",
    ) -> None:
        if split.replicas not in (replicas.hardware.replicas, busy_replicas(split.parts, replicas.hardware)):
            there = replicas.hardware.replicas
            raise SetupError(f"The batch is split for {split.replicas} replica(s), but there are {there}.")
        network, rates = replicas.network, rates_of(replicas.layout.groups, schedule)
        self.replicas, self.schedule, self._first_key = replicas, rates[0], first_key(seed)
        self.stage = stage = DeviceStage(feed, replicas.hardware)
        staged = stage.objective(objective, xla)

        @functools.cache
        def parts_for(split: Split) -> tf.data.Dataset:
            return local_parts(replicas.hardware.first(split.replicas), feed, split, replicas.step)

        def setup_for(split: Split, norm_size: int) -> PartSetup:
            spec = parts_for(split).element_spec
            carried = stage.spec(carried_spec(replicas.hardware, spec))
            return PartSetup(network, replicas.layout, staged, stage.spec(spec), carried, split, norm_size, xla)

        self.part, self.group = trace_phases(setup_for, split, replicas.hardware, norm_size, flat)
        self.split, self.whole_batch = self.part.setup.split, self.part.whole_batch
        self.idle = idle_under(self.split, replicas.hardware, self.group)
        self.hardware = hardware = replicas.hardware.first(self.split.replicas)
        self._local = replicas.local[: len(hardware.devices)]
        self.updates = [Update(replicas, replica, self.part, rates) for replica in self._local]
        whole = [self.whole_batch.forward, self.whole_batch.scoring] if self.whole_batch else []
        self.programs = [  # For each device: the update, the part, and any of a loss that compares examples.
            [network.frozen.on_device(program, device) for program in (update.program, self.part.program, *whole)]
            for update, device in zip(self.updates, hardware.devices, strict=True)
        ]
        self.iterator = distribute(hardware, parts_for(self.split), self.split.accum_steps)
        self.loop = tf.function(self._loop, autograph=False)
        self._optimising = nullcontext if hardware.on_gpu or hardware.workers > 1 else optimised_briefly
        self._logged = sorted([*self.part.buffers.structure.terms, "penalty", "steps"])
        for name in sorted(self.part.buffers.structure.terms.keys() & {"penalty", "learning_rate"}):
            log.warning("In training, the engine's `%s` hides the metric of that name. Call it `mean_%s`.", name, name)
        self.cut_short: tuple[int, Totals] | None = None
        self._input_timer = InputTimer()
        self._once: Any = None
        with tf.device(replicas.first.device):
            self._totals = tf.Variable(tf.zeros(len(self._logged), tf.float64), trainable=False)

    def run(self, steps: int, totals: Totals | None = None) -> tuple[Totals, float]:
        """Trains for `steps`. Returns `totals` plus their sums, and the seconds that the device waited for input."""
        self.cut_short = None
        self.replicas.train_on(len(self._local))
        compiles, count = not self.loop.experimental_get_tracing_count(), tf.constant(steps)
        loop = self.loop.get_concrete_function(self.iterator, count)

        def work() -> tuple[Totals, float]:
            self._totals.assign([(totals or {}).get(name, 0.0) for name in self._logged])
            self._input_timer.start()
            try:
                with self._optimising():
                    loop(self.iterator, count)
            except tf.errors.OpError as error:
                if "IteratorGetNext" in error.message:  # No work begins before all parts arrive, so the state is whole.
                    self.cut_short = int(self._input_timer.arrivals), self._read_totals()
                if is_out_of_memory(error) and self.split.part_size == self.group > 1:
                    raise too_large(self.group) from error
                raise
            return self._read_totals(), self._input_timer.stop(steps)

        return self.hardware.in_time(work, "a training step", compiles=compiles, needs=LONGEST_LOOP_SECONDS)

    def launch(self) -> Callable[[], tuple[Totals, int]]:
        """Starts one step, and does not wait for a GPU to finish it.

        The function that it returns does wait. That gives the step's sums, and how many steps in a row have been
        skipped at the lowest loss scale.
        """
        in_time, compiles = self.hardware.in_time, self._once is None
        self.replicas.train_on(len(self._local))
        if self._once is None:  # Arguments cost more than captures.
            self._once = tf.function(functools.partial(self._one_step, self.iterator), autograph=False)
            self._once = self._once.get_concrete_function()

        def work() -> tf.Tensor:
            with self._optimising():
                return self._once()

        on_device = in_time(work, "a training step", compiles=compiles)

        def read() -> tuple[Totals, int]:
            *sums, stuck = in_time(on_device.numpy, "a training step").tolist()
            return dict(zip(self._logged, sums, strict=True)), int(stuck)

        return read

    def means(self, totals: Totals) -> dict[str, float]:
        """Returns `loss`, `penalty` and the metrics, from the sums that `run` or `launch` gave."""
        return means_of(totals, self.split.batch_size, least_weight(self.part.setup.objective))

    def _read_totals(self) -> Totals:
        return dict(zip(self._logged, self._totals.numpy().tolist(), strict=True))

    def _loop(self, iterator: Any, steps: tf.Tensor) -> None:
        """Runs several steps in one graph. It reads nothing from a device, so the host may run ahead of a GPU."""

        def body(done: tf.Tensor) -> list[tf.Tensor]:
            batches, arrived = self._input_timer.next(iterator, after=done)
            logged = self._step(batches, arrived)
            # Added one step at a time, so the length of the loop does not change the rounding.
            with tf.device(self.replicas.first.device):
                self._totals.assign_add(tf.cast(tf.stack([logged[name] for name in self._logged]), tf.float64))
            return [done + 1]

        tf.while_loop(lambda done: done < steps, body, [0], parallel_iterations=1)

    def _one_step(self, iterator: Any) -> tf.Tensor:
        """Runs one step, and returns its sums and the count of stuck steps, as one vector."""
        batches, first = next(iterator), self.replicas.first
        with tf.device("CPU:0"), tf.control_dependencies(tf.nest.flatten(batches, expand_composites=True)):
            arrived = tf.no_op()
        logged = self._step(batches, arrived)
        with tf.device(first.device):
            return tf.stack([*(logged[name] for name in self._logged), tf.cast(first.stuck, tf.float32)])

    def _step(self, batches: Any, arrived: tf.Tensor) -> dict[str, tf.Tensor]:
        """Sums the gradient over the whole batch, and updates each device's copy by it. Returns what is logged."""
        strategy = self.hardware.strategy

        @tf.autograph.experimental.do_not_convert
        def once_arrived(parts: Any) -> list[tf.Tensor]:
            with tf.control_dependencies([arrived]):  # Or the clock might be read only after the work.
                return self._batch_sums(parts)

        sums, logged = strategy.experimental_local_results(strategy.run(once_arrived, (batches,))), []
        for replica, (update, *_), local_sums in zip(self._local, self.programs, sums, strict=True):
            with tf.device(replica.device):
                logged.append(update(local_sums))
        return logged[0]

    def _batch_sums(self, parts: Any) -> list[tf.Tensor]:
        """Returns the gradients, statistics and terms, summed over all parts of all replicas. Each replica runs it."""
        hardware, split, index = self.hardware, self.split, self.hardware.local_index()
        replica, (_, gradient, *whole_batch) = self._local[index], self.programs[index]
        # A read has no device of its own, so without this copy, which is free, a loop would route it through GPU:0.
        read = (replica.weights, replica.state, replica.loss_scale.scale, parts)
        weights, state, loss_scale, parts = tf.nest.map_structure(tf.identity, read)
        first_row = (hardware.worker * len(hardware.devices) + index) * split.accum_steps * split.part_size
        key = (replica.step + self._first_key) % KEYS
        step_seed, first_seed = (tf.stack([key, tf.constant(row, tf.int64)]) for row in (0, first_row))

        def summed(program: Callable[..., Any], like: list[tf.Tensor], *more: Any) -> list[tf.Tensor]:
            def on_part(part: Any, seed: tf.Tensor) -> list[tf.Tensor]:
                return program(weights, state, self.stage.batch(part, index), seed, *more)

            return _all_reduce(_accumulate(on_part, parts, first_seed, split, like))

        cache = []
        if self.whole_batch:  # The loss compares examples, so their outputs are first gathered and scored.
            forward, scoring = whole_batch
            tables = summed(forward, self.whole_batch.forward.structured_outputs)
            cache = [tf.nest.map_structure(tf.identity, scoring(weights, state, tables, step_seed, loss_scale))]
        return summed(gradient, self.part.program.structured_outputs, loss_scale, *cache)


def _accumulate(
    program: Callable[..., list[tf.Tensor]], parts: Any, first_seed: tf.Tensor, split: Split, like: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Runs a program on each of a replica's parts and its seed, and adds up the results, which are `like` these."""
    if split.accum_steps == 1:
        return program(parts, first_seed)
    next_part = tf.constant([0, split.part_size], tf.int64)

    def add_part(i: tf.Tensor, seed: tf.Tensor, sums: list[tf.Tensor]) -> tuple[Any, ...]:
        new = program(tf.nest.map_structure(lambda stacked: stacked[i], parts), seed)
        return i + 1, seed + next_part, [total + value for total, value in zip(sums, new, strict=True)]

    # One part at a time: overlapping iterations would each hold their own activations.
    start = (0, first_seed, zeros_of(like))
    return tf.while_loop(lambda i, *_: i < split.accum_steps, add_part, start, parallel_iterations=1)[-1]


def _all_reduce(values: list[tf.Tensor]) -> list[tf.Tensor]:
    """Returns the sums over the replicas, in a replica's context. One collective carries values of only one type."""
    context = tf.distribute.get_replica_context()
    if context.num_replicas_in_sync == 1:
        return values
    types = dict.fromkeys(value.dtype for value in values)
    reduced = {dtype: iter(context.all_reduce("SUM", [v for v in values if v.dtype == dtype])) for dtype in types}
    return [next(reduced[value.dtype]) for value in values]
