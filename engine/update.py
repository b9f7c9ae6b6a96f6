"""The second program of a step: from a whole batch's sums to new weights, on one device."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from .buffers import Buffers
from .feed import Split
from .objective import Objective, least_weight
from .part import Sums
from .rates import Rate
from .replicas import Replica, Replicas
from .totals import ADDED, EXAMPLES
from .tracing import program_of


class Update:
    """Runs outside `strategy.run`, where a Keras optimizer would all-reduce a second time."""

    def __init__(
        self,
        replicas: Replicas,
        replica: Replica,
        objective: Objective,
        schedule: Rate | Sequence[Rate],
        split: Split,
        buffers: Buffers,
        xla: bool,
    ) -> None:
        self._layout, self._rule, self._replica = replicas.layout, replicas.rule, replica
        self._objective, self._split, self._buffers = objective, split, buffers
        self._schedules = schedule if isinstance(schedule, Sequence) else [schedule] * len(replica.rates)
        # A conditional makes the host wait for a GPU. On a CPU it is free, and saves a copy of every variable.
        self._skip_by_select = xla or replicas.hardware.on_gpu
        self.function = program_of(self.update, xla)

    def update(self, buffers: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns what is logged: the sums of an applied step, or zeros for a skipped one."""
        replica = self._replica
        sums: Sums = self._buffers.unpack(buffers)
        scale, floor = replica.loss_scale.scale, least_weight(self._objective)
        unscale = self._split.batch_size / scale / tf.maximum(floor, sums.terms["weight"])
        penalty, penalty_gradients = self._penalty()
        gradients = [
            gradient * unscale if extra is None else gradient * unscale + extra
            for gradient, extra in zip(sums.gradients, penalty_gradients, strict=True)
        ]
        if sums.added_gradients:
            unscale = self._split.batch_size / replica.loss_scale.scale / sums.terms[EXAMPLES]
            gradients = [own + added * unscale for own, added in zip(gradients, sums.added_gradients, strict=True)]
        means = {place: total / self._split.parts for place, total in sums.statistics.items()}
        state = self._layout.state.repack(replica.state, means)
        norm = _norm(gradients)
        loss = sums.terms["loss"] + sums.terms[ADDED] if ADDED in sums.terms else sums.terms["loss"]
        finite = tf.math.is_finite(norm + _norm([*state.values()]) + loss + penalty)
        gradients = self._clipped(gradients, norm)
        for rate, schedule in zip(replica.rates, self._schedules, strict=True):
            rate.assign(tf.cast(schedule(replica.step), tf.float32))
        self._only_if(finite, state, lambda: self._apply(gradients, state))

        skipped = tf.cast(~finite, tf.int64)
        replica.stuck.assign((replica.stuck + tf.cast(replica.loss_scale.at_floor(), tf.int64)) * skipped)
        replica.skipped.assign_add(skipped)
        replica.loss_scale.adjust(finite)
        replica.step.assign_add(1)
        logged = {**sums.terms, "penalty": penalty, "steps": tf.ones(())}
        return {name: tf.where(finite, value, 0.0) for name, value in logged.items()}

    def _clipped(self, gradients: list[tf.Tensor], norm: tf.Tensor) -> list[tf.Tensor]:
        """First as a whole, and then for each optimizer of a dict that has a limit of its own."""
        if self._rule.clip_norm:
            shrink = self._rule.clip_norm / tf.maximum(norm, self._rule.clip_norm)
            gradients = [gradient * shrink for gradient in gradients]
        groups = list(zip(self._layout.groups, self._layout.group_buffers, strict=True))
        for entry, limit in {group.entry: group.rule.clip_norm for group, _ in groups if group.rule.clip_norm}.items():
            own = [number for group, numbers in groups if group.entry == entry for number in numbers]
            shrink = limit / tf.maximum(_norm([gradients[number] for number in own]), limit)
            gradients = [gradient * shrink if number in own else gradient for number, gradient in enumerate(gradients)]
        return gradients

    def _penalty(self) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        weights = [tf.convert_to_tensor(weight) for weight in self._replica.weights]
        with tf.GradientTape() as tape:
            tape.watch(weights)
            penalty = tf.convert_to_tensor(self._objective.penalty(self._layout.weights.unpack(weights)), tf.float32)
            for original, weight in zip(self._layout.originals, weights, strict=True):
                if original.regularizer is not None:
                    penalty += original.regularizer(weight)
        return penalty, tape.gradient(penalty, weights)

    def _apply(self, gradients: list[tf.Tensor], state: dict[int, tf.Tensor]) -> None:
        replica, rule = self._replica, self._rule
        scaled = any(group.rule.rate_scales for group in self._layout.groups)
        before = [tf.identity(weight) for weight in replica.weights] if scaled else []
        for group, numbers, rate in zip(self._layout.groups, self._layout.group_buffers, replica.rates, strict=True):
            if group.rule.decay:
                kept = 1 - rate * group.rule.decay
                for weight in [replica.weights[number] for number in numbers if self._layout.decayed[number]]:
                    weight.assign(weight * kept)
        replica.optimizer.apply(gradients)
        # An optimizer's step is proportional to its rate, so scaling the one scales the other.
        for weight, old, scale in zip(replica.weights, before, self._layout.rate_scales, strict=False):
            if scale != 1:
                weight.assign(old + scale * (weight - old))
        for original, weight in zip(self._layout.originals, replica.weights, strict=True):
            if original.constraint is not None:
                weight.assign(original.constraint(weight))
        for number, value in state.items():
            replica.state[number].assign(tf.cast(value, replica.state[number].dtype))
        for average, variable in self._averaged(state):
            average.assign_add(
                (1 - rule.ema_decay) * (variable - average) if average.dtype.is_floating else variable - average
            )

    def _averaged(self, state: dict[int, tf.Tensor]) -> list[tuple[tf.Variable, tf.Variable]]:
        """The averages that move, each with the variable that it follows."""
        replica = self._replica
        if not replica.averages:
            return []
        of_weights, of_state = replica.averages
        return [*zip(of_weights, replica.weights, strict=True), *((of_state[i], replica.state[i]) for i in state)]

    def _only_if(self, finite: tf.Tensor, state: dict[int, tf.Tensor], apply: Callable[[], None]) -> None:
        if not self._skip_by_select:
            tf.cond(finite, apply, lambda: None)
            return
        replica = self._replica
        written = [*replica.weights, *replica.optimizer.variables, *(replica.state[number] for number in state)]
        written += [average for average, _ in self._averaged(state)]
        before = [tf.identity(variable) for variable in written]
        apply()
        for variable, old in zip(written, before, strict=True):
            variable.assign(tf.where(finite, variable, old))


def _norm(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Finite only if every element is, and small enough to square, as most optimizers do."""
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(tensor) for tensor in tensors])) if tensors else tf.zeros(())
