"""The last program of a step: from a whole batch's sums to new weights, on one device."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..devices.tracing import program_of
from ..network.batch_norm import Groups
from ..network.randomness import zero_seed
from ..objective import ADDED, EXAMPLES, least_weight
from ..optimizers.optimizers import LAMB
from ..optimizers.schedules import Rate
from ..optimizers.weight_groups import Group
from .part import Part, Sums
from .replicas import Replica, Replicas

EMA_WARMUP = 10


class Update:
    """One device's update program. It runs outside `strategy.run`, where Keras would all-reduce a second time."""

    def __init__(self, replicas: Replicas, replica: Replica, part: Part, schedules: Sequence[Rate]) -> None:
        self._layout, self._rule, self._network = replicas.layout, replicas.rule, replicas.network
        self._objective, self._split, self._buffers = part.setup.objective, part.setup.split, part.buffers
        self._replica, self._schedules = replica, schedules
        self._groups = list(zip(self._layout.groups, self._layout.group_buffers, strict=True))
        # A conditional makes the host wait for a GPU. On a CPU it is free, and saves a copy of every variable.
        self._skip_by_select = part.setup.xla or replicas.hardware.on_gpu
        self.function = program_of(self.update, part.setup.xla)
        with tf.device(replica.device):
            self.program = self.function.get_concrete_function(part.buffers.specs)

    def update(self, buffers: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Unscales, checks, clips and applies the gradient. Returns the sums to log, or zeros for a skipped step."""
        replica = self._replica
        sums: Sums = self._buffers.unpack(buffers)
        gradients, penalty = self._unscaled(sums)
        gradients = self._zeroed_unless_due(gradients)

        state = self._layout.state.repack(replica.state, self._mean_statistics(sums))
        norm = _norm(gradients)
        loss = sums.terms["loss"] + sums.terms[ADDED] if ADDED in sums.terms else sums.terms["loss"]
        finite = tf.math.is_finite(norm + _norm([*state.values()]) + loss + penalty)

        gradients = self._clipped(gradients, norm)
        for rate, schedule, group in zip(replica.rates, self._schedules, self._layout.groups, strict=True):
            rate.assign(tf.cast(schedule(replica.step), tf.float32) * group.rule.rate_factor)
        self._apply(gradients, self._written_weights(sums), state, finite)

        skipped = tf.cast(~finite, tf.int64)
        replica.stuck.assign((replica.stuck + tf.cast(replica.loss_scale.at_floor(), tf.int64)) * skipped)
        replica.skipped.assign_add(skipped)
        replica.loss_scale.adjust(finite)
        replica.step.assign_add(1)
        logged = {**sums.terms, "penalty": penalty, "steps": tf.ones(())}
        return {name: tf.where(finite, value, 0.0) for name, value in logged.items()}

    def _unscaled(self, sums: Sums) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns the gradient of the batch's mean loss plus the penalty, and that penalty."""
        size, scale = self._split.batch_size, self._replica.loss_scale.scale
        unscale = size / scale / tf.maximum(least_weight(self._objective), sums.terms["weight"])
        penalty, penalty_gradients = self._penalty()
        gradients = [
            gradient * unscale if extra is None else gradient * unscale + extra
            for gradient, extra in zip(sums.gradients, penalty_gradients, strict=True)
        ]
        if sums.added_gradients:
            unscale = size / scale / sums.terms[EXAMPLES]
            gradients = [own + added * unscale for own, added in zip(gradients, sums.added_gradients, strict=True)]
        return gradients, penalty

    def _is_due(self, group: Group) -> tf.Tensor:
        return tf.equal((self._replica.step + 1) % group.rule.every, 0)

    def _zeroed_unless_due(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """Zeroes the gradients of weights that do not move in this step, so that they neither clip nor skip it."""
        gradients = list(gradients)
        for group, numbers in self._groups:
            for number in numbers if group.rule.every > 1 else ():
                gradients[number] = tf.where(self._is_due(group), gradients[number], 0.0)
        return gradients

    def _mean_statistics(self, sums: Sums) -> dict[int, tf.Tensor]:
        means = {place: total / self._split.parts for place, total in sums.statistics.items()}
        types = self._layout.state.structure
        return {place: mean if types[place].dtype.is_floating else tf.round(mean) for place, mean in means.items()}

    def _written_weights(self, sums: Sums) -> dict[int, tf.Tensor]:
        """Returns the buffers, by their number, with a weight that a layer has assigned to."""
        weights = self._layout.weights
        means = {n: tf.cast(total / self._split.parts, weights.structure[n].dtype) for n, total in sums.written.items()}
        return weights.repack(self._replica.weights, means)

    def _clipped(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> list[tf.Tensor]:
        """Clips the whole gradient, and then that of each optimizer of a dict that has a limit of its own."""
        if self._rule.clip_norm:
            shrink = self._rule.clip_norm / tf.maximum(norm, self._rule.clip_norm)
            gradients = [gradient * shrink for gradient in gradients]
        groups = self._groups
        for entry, limit in {group.entry: group.rule.clip_norm for group, _ in groups if group.rule.clip_norm}.items():
            own = [number for group, numbers in groups if group.entry == entry for number in numbers]
            shrink = limit / tf.maximum(_norm([gradients[number] for number in own]), limit)
            gradients = [gradient * shrink if number in own else gradient for number, gradient in enumerate(gradients)]
        return gradients

    def _penalty(self) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        """Returns the objective's penalty plus the weights' regularizers, and its gradient for each buffer."""
        weights = [tf.convert_to_tensor(weight) for weight in self._replica.weights]
        state = self._layout.state.unpack([tf.convert_to_tensor(buffer) for buffer in self._replica.state])
        with tf.GradientTape() as tape:
            tape.watch(weights)
            each = self._layout.weights.unpack(weights)
            with self._network.using(each, state, zero_seed(), Groups(None)):
                penalty = tf.convert_to_tensor(self._objective.penalty(each), tf.float32)
            for original, weight in zip(self._layout.originals, weights, strict=True):
                if original.regularizer is not None:
                    penalty += original.regularizer(weight)
        return penalty, tape.gradient(penalty, weights)

    def _apply(
        self, gradients: list[tf.Tensor], starts: dict[int, tf.Tensor], state: dict[int, tf.Tensor], finite: tf.Tensor
    ) -> None:
        """Steps each optimizer, and then writes the state and the averages. Unless `finite`, nothing changes."""
        replica = self._replica
        for number, (group, numbers) in enumerate(self._groups):
            written = [*(replica.weights[n] for n in numbers), *replica.optimizers[number].variables]
            moves = finite & self._is_due(group) if group.rule.every > 1 else finite
            own = [gradients[n] for n in numbers]
            self._only_if(moves, written, functools.partial(self._step_optimizer, number, own, starts))
        written = [*(replica.state[number] for number in state), *(average for average, _ in self._averaged(state))]
        self._only_if(finite, written, lambda: self._write_state(state))

    def _step_optimizer(self, number: int, gradients: list[tf.Tensor], starts: dict[int, tf.Tensor]) -> None:
        """Steps the optimizer of one group of weights, with the decay, layer rates and constraints around it."""
        replica, layout, (group, numbers) = self._replica, self._layout, self._groups[number]
        rule, weights = group.rule, {n: replica.weights[n] for n in numbers}
        for n in sorted(starts.keys() & weights.keys()):
            weights[n].assign(starts[n])
        scales = {n: group.rate_scale(layout.firsts[n]) for n in numbers}
        before = {n: tf.identity(weight) for n, weight in weights.items() if scales[n] != 1}
        if rule.decay and rule.name != LAMB:  # Its decay is part of the step that it scales.
            kept = 1 - replica.rates[number] * rule.decay
            for weight in [weight for n, weight in weights.items() if group.decays(layout.firsts[n])]:
                weight.assign(weight * kept)
        replica.optimizers[number].inner.apply_gradients(list(zip(gradients, weights.values(), strict=True)))
        # An optimizer's step is proportional to its rate, so scaling the one scales the other.
        for n, old in before.items():
            weights[n].assign(old + scales[n] * (weights[n] - old))
        for n, weight in weights.items():
            if layout.originals[n].constraint is not None:
                weight.assign(layout.originals[n].constraint(weight))

    def _write_state(self, state: dict[int, tf.Tensor]) -> None:
        """Writes the new statistics, and moves the averages."""
        replica = self._replica
        for number, value in state.items():
            replica.state[number].assign(tf.cast(value, replica.state[number].dtype))
        done = tf.cast(replica.step - replica.skipped, tf.float32)
        # It starts at 0, so the average owes nothing to the first weights, and stays near the last tenth of the run.
        decay = tf.minimum(self._rule.ema_decay, done / (done + EMA_WARMUP))
        for average, variable in self._averaged(state):
            change = variable - average
            average.assign_add(tf.cast(1 - decay, change.dtype) * change if change.dtype.is_floating else change)

    def _averaged(self, state: dict[int, tf.Tensor]) -> list[tuple[tf.Variable, tf.Variable]]:
        """Returns the averages that move, each with the variable that it follows."""
        replica = self._replica
        if not replica.averages:
            return []
        of_weights, of_state = replica.averages
        return [*zip(of_weights, replica.weights, strict=True), *((of_state[i], replica.state[i]) for i in state)]

    def _only_if(self, condition: tf.Tensor, written: list[tf.Variable], apply: Callable[[], None]) -> None:
        """Runs `apply`, which assigns to the `written` variables, so that they change only if `condition` holds."""
        if not written:
            return
        if not self._skip_by_select:
            tf.cond(condition, apply, lambda: None)
            return
        before = [tf.identity(variable) for variable in written]
        apply()
        for variable, old in zip(written, before, strict=True):
            variable.assign(tf.where(condition, variable, old))


def _norm(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Returns the global norm. It is finite only if every element is small enough to square, as optimizers do."""
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(tensor) for tensor in tensors])) if tensors else tf.zeros(())
