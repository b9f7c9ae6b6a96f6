"""The second program of a step: from a whole batch's sums to new weights, on one device."""

from collections.abc import Callable

import tensorflow as tf

from .buffers import Buffers
from .feed import Split
from .objective import Objective
from .part import Sums
from .replicas import Replica, Replicas


class Update:
    """Runs outside `strategy.run`, where a Keras optimizer would all-reduce a second time."""

    def __init__(
        self,
        replicas: Replicas,
        replica: Replica,
        objective: Objective,
        schedule: Callable[[tf.Tensor], tf.Tensor],
        split: Split,
        buffers: Buffers,
        xla: bool,
    ) -> None:
        self._network, self._rule, self._replica = replicas.network, replicas.rule, replica
        self._objective, self._schedule, self._split, self._buffers = objective, schedule, split, buffers
        # A conditional makes the host wait for a GPU. On a CPU it is free, and saves a copy of every variable.
        self._skip_by_select = xla or replicas.hardware.on_gpu
        self.function = tf.function(self.update, jit_compile=xla, autograph=False)

    def update(self, buffers: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        """Returns what is logged: the sums of an applied step, or zeros for a skipped one."""
        replica = self._replica
        sums: Sums = self._buffers.unpack(buffers)
        unscale = self._split.batch_size / replica.loss_scale.scale / tf.maximum(1.0, sums.terms["weight"])
        penalty, penalty_gradients = self._penalty()
        gradients = [
            gradient * unscale if extra is None else gradient * unscale + extra
            for gradient, extra in zip(sums.gradients, penalty_gradients, strict=True)
        ]
        norm = _norm(gradients)
        finite = tf.math.is_finite(norm + _norm([*sums.statistics.values()]) + sums.terms["loss"] + penalty)
        if self._rule.clip_norm:
            shrink = self._rule.clip_norm / tf.maximum(norm, self._rule.clip_norm)
            gradients = [gradient * shrink for gradient in gradients]
        replica.rate.assign(tf.cast(self._schedule(replica.step), tf.float32))
        self._only_if(finite, sums.statistics, lambda: self._apply(gradients, sums.statistics))

        skipped = tf.cast(~finite, tf.int64)
        replica.stuck.assign((replica.stuck + tf.cast(replica.loss_scale.at_floor(), tf.int64)) * skipped)
        replica.skipped.assign_add(skipped)
        replica.loss_scale.adjust(finite)
        replica.step.assign_add(1)
        logged = {**sums.terms, "penalty": penalty, "steps": tf.ones(())}
        return {name: tf.where(finite, value, 0.0) for name, value in logged.items()}

    def _penalty(self) -> tuple[tf.Tensor, list[tf.Tensor | None]]:
        weights = [tf.convert_to_tensor(weight) for weight in self._replica.weights]
        with tf.GradientTape() as tape:
            tape.watch(weights)
            penalty = tf.convert_to_tensor(self._objective.penalty(weights), tf.float32)
            for original, weight in zip(self._network.model.trainable_variables, weights, strict=True):
                if original.regularizer is not None:
                    penalty += original.regularizer(weight)
        return penalty, tape.gradient(penalty, weights)

    def _apply(self, gradients: list[tf.Tensor], statistics: dict[int, tf.Tensor]) -> None:
        replica, rule = self._replica, self._rule
        before = [tf.identity(weight) for weight in replica.weights] if rule.rate_scales else []
        if rule.decay:
            decayed = rule.decayed or [weight.shape.rank > 1 for weight in replica.weights]
            kept = 1 - replica.rate * rule.decay
            for weight, decays in zip(replica.weights, decayed, strict=True):
                if decays:
                    weight.assign(weight * kept)
        replica.optimizer.apply(gradients)
        # An optimizer's step is proportional to its rate, so scaling the one scales the other.
        for weight, old, scale in zip(replica.weights, before, rule.rate_scales or (), strict=False):
            if scale != 1:
                weight.assign(old + scale * (weight - old))
        for original, weight in zip(self._network.model.trainable_variables, replica.weights, strict=True):
            if original.constraint is not None:
                weight.assign(original.constraint(weight))
        for place, total in statistics.items():
            replica.state[place].assign(tf.cast(total / self._split.parts, replica.state[place].dtype))
        for average, variable in self._averaged(statistics):
            average.assign_add(
                (1 - rule.ema_decay) * (variable - average) if average.dtype.is_floating else variable - average
            )

    def _averaged(self, statistics: dict[int, tf.Tensor]) -> list[tuple[tf.Variable, tf.Variable]]:
        """The averages that move, each with the variable that it follows."""
        if not self._replica.ema:
            return []
        places = [*self._network.weight_places, *(self._network.state_places[place] for place in statistics)]
        return [(self._replica.ema[place], self._replica.model[place]) for place in places]

    def _only_if(self, finite: tf.Tensor, statistics: dict[int, tf.Tensor], apply: Callable[[], None]) -> None:
        if not self._skip_by_select:
            tf.cond(finite, apply, lambda: None)
            return
        replica = self._replica
        written = [*replica.weights, *replica.optimizer.variables, *(replica.state[place] for place in statistics)]
        written += [average for average, _ in self._averaged(statistics)]
        before = [tf.identity(variable) for variable in written]
        apply()
        for variable, old in zip(written, before, strict=True):
            variable.assign(tf.where(finite, variable, old))


def _norm(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Finite only if every element is, and small enough to square, as most optimizers do."""
    return tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(tensor) for tensor in tensors])) if tensors else tf.zeros(())
