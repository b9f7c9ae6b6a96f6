"""The training step: accumulate the parts, all-reduce once, update; and the inner loop around it."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .errors import SetupError
from .feed import Feed, Split, local_parts
from .objective import Objective, least_weight
from .part import Part
from .prefetch import carried_spec, distribute
from .replicas import Replicas
from .staged_feed import DeviceStage
from .timing import LONGEST_LOOP_SECONDS, InputTimer
from .totals import Totals, means_of
from .update import Update
from .weight_groups import rates_of


class TrainStep:
    """The traced training step: it reads a batch from `feed`, cut as `split` says, and updates `replicas`.

    It begins at the step that `replicas` are at, so resume them first. `schedule` is the learning rate of any optimizer
    that has none of its own: a number, or a function of the steps done. `seed` decides dropout and the randomness of
    `objective.prepare`, and `xla` compiles the step. Hand it to a `Loop`, or call `run`.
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
    ) -> None:
        hardware = replicas.hardware
        if split.replicas != hardware.replicas:
            raise SetupError(f"The batch is split for {split.replicas} replica(s), but there are {hardware.replicas}.")
        rates = rates_of(replicas.layout.groups, schedule)
        self.replicas, self.split, self.schedule, self._seed = replicas, split, rates[0], seed
        self._least_weight = least_weight(objective)
        parts = local_parts(hardware, feed, split, replicas.step)
        # Packing costs a copy, which pays only where there are kernels to launch or a collective to run.
        flat = (hardware.on_gpu or hardware.replicas > 1) if flat is None else flat
        self.stage = stage = DeviceStage(feed, hardware)
        spec, carried = stage.spec(parts.element_spec), stage.spec(carried_spec(hardware, parts.element_spec))
        staged = stage.objective(objective, xla)
        self.part = Part(replicas.network, staged, spec, split.batch_size, xla, flat, replicas.layout, carried)
        self.updates = [
            Update(replicas, replica, objective, rates, split, self.part.buffers, xla) for replica in replicas.local
        ]
        self.iterator = distribute(hardware, parts, split.accum_steps)
        self.loop = tf.function(self._loop, autograph=False)
        self._logged = sorted([*self.part.buffers.structure.terms, "penalty", "steps"])
        self.cut_short: tuple[int, Totals] | None = None  # If the stream failed in `run`: the steps done, and totals.
        self._input_timer = InputTimer()
        self._once: Any = None
        with tf.device(replicas.first.device):
            self._totals = tf.Variable(tf.zeros(len(self._logged), tf.float64), trainable=False)

    def run(self, steps: int, totals: Totals | None = None) -> tuple[Totals, float]:
        """Trains for `steps`. Returns `totals` plus their sums, and the seconds that the device waited for input."""
        self.cut_short = None
        compiles, count = not self.loop.experimental_get_tracing_count(), tf.constant(steps)
        loop = self.loop.get_concrete_function(self.iterator, count)

        def work() -> tuple[Totals, float]:
            self._totals.assign([(totals or {}).get(name, 0.0) for name in self._logged])
            self._input_timer.start()
            try:
                loop(self.iterator, count)
            except tf.errors.OpError as error:
                self._note_if_between_steps(error)
                raise
            return self._read_totals(), self._input_timer.stop(steps)

        return self.replicas.hardware.in_time(work, "a training step", compiles=compiles, needs=LONGEST_LOOP_SECONDS)

    def launch(self) -> Callable[[], tuple[Totals, int]]:
        """Starts one step, and does not wait for a GPU to finish it.

        The function that it returns does wait. That gives the step's sums, and how many steps in a row have been
        skipped at the lowest loss scale.
        """
        in_time, compiles = self.replicas.hardware.in_time, self._once is None
        if self._once is None:  # Arguments cost more than captures.
            self._once = tf.function(functools.partial(self._one_step, self.iterator), autograph=False)
            self._once = self._once.get_concrete_function()
        on_device = in_time(self._once, "a training step", compiles=compiles)

        def read() -> tuple[Totals, int]:
            *sums, stuck = in_time(on_device.numpy, "a training step").tolist()
            return dict(zip(self._logged, sums, strict=True)), int(stuck)

        return read

    def means(self, totals: Totals) -> dict[str, float]:
        """`loss`, `penalty` and the metrics, from the sums that `run` or `launch` gave."""
        return means_of(totals, self.split.batch_size, self._least_weight)

    def _one_step(self, iterator: Any) -> tf.Tensor:
        batches, first = next(iterator), self.replicas.first
        with tf.device("CPU:0"), tf.control_dependencies(tf.nest.flatten(batches, expand_composites=True)):
            arrived = tf.no_op()
        logged = self._step(batches, arrived)
        with tf.device(first.device):
            return tf.stack([*(logged[name] for name in self._logged), tf.cast(first.stuck, tf.float32)])

    def _read_totals(self) -> Totals:
        return dict(zip(self._logged, self._totals.numpy().tolist(), strict=True))

    def _note_if_between_steps(self, error: tf.errors.OpError) -> None:
        """No work begins before all of a step's parts have arrived, so a stream that fails leaves the state whole."""
        if "IteratorGetNext" in error.message:
            self.cut_short = int(self._input_timer.arrivals), self._read_totals()

    def _loop(self, iterator: Any, steps: tf.Tensor) -> None:
        """Nothing in it comes back from a device, so the host is free to run ahead of a GPU."""

        def body(done: tf.Tensor) -> list[tf.Tensor]:
            batches, arrived = self._input_timer.next(iterator, after=done)
            logged = self._step(batches, arrived)
            # Added one step at a time, so the length of the loop does not change the rounding.
            with tf.device(self.replicas.first.device):
                self._totals.assign_add(tf.cast(tf.stack([logged[name] for name in self._logged]), tf.float64))
            return [done + 1]

        tf.while_loop(lambda done: done < steps, body, [0], parallel_iterations=1)

    def _step(self, batches: Any, arrived: tf.Tensor) -> dict[str, tf.Tensor]:
        strategy = self.replicas.hardware.strategy

        @tf.autograph.experimental.do_not_convert
        def once_arrived(parts: Any) -> list[tf.Tensor]:
            with tf.control_dependencies([arrived]):  # Or the clock might be read only after the work.
                return self._whole_batch_sums(parts)

        sums = strategy.run(once_arrived, (batches,))
        logged = []
        for replica, update, local_sums in zip(
            self.replicas.local, self.updates, strategy.experimental_local_results(sums), strict=True
        ):
            with tf.device(replica.device):
                logged.append(update.function(local_sums))
        return logged[0]

    def _whole_batch_sums(self, parts: Any) -> list[tf.Tensor]:
        """In a replica's context: the sums over its own parts, then over all replicas."""
        hardware, split = self.replicas.hardware, self.split
        index = hardware.local_index()
        replica = self.replicas.local[index]
        # A read has no device of its own, so without this copy, which is free, a loop would route it through GPU:0.
        read = (replica.weights, replica.state, replica.loss_scale.scale, parts)
        weights, state, loss_scale, parts = tf.nest.map_structure(tf.identity, read)
        # Seeds follow a part's place in the run, whatever the split.
        first = replica.step * split.parts + (hardware.worker * len(hardware.devices) + index) * split.accum_steps

        def part_sums(batch: Any, place: tf.Tensor) -> list[tf.Tensor]:
            seed = tf.stack([tf.constant(self._seed, tf.int64), place])
            return self.part.program(weights, state, self.stage.batch(batch, index), seed, loss_scale)

        def add_part(i: tf.Tensor, place: tf.Tensor, sums: list[tf.Tensor]) -> tuple[Any, ...]:
            new = part_sums(tf.nest.map_structure(lambda stacked: stacked[i], parts), place)
            return i + 1, place + 1, [total + value for total, value in zip(sums, new, strict=True)]

        if split.accum_steps == 1:
            sums = part_sums(parts, first)
        else:
            start = (0, first, [tf.zeros(buffer.shape) for buffer in self.part.program.structured_outputs])
            # One part at a time: overlapping iterations would each hold their own activations.
            *_, sums = tf.while_loop(lambda i, *_: i < split.accum_steps, add_part, start, parallel_iterations=1)
        return tf.distribute.get_replica_context().all_reduce("SUM", sums) if hardware.replicas > 1 else sums
