"""The `Objective` for losses and metrics as Keras users give them, on batches of (x, y) or (x, y, sample_weight)."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from ..errors import SetupError, explained
from ..keras_private import takes_logits
from ..objective import Objective, Terms
from .scorers import Scorer, as_loss, as_metrics


class Supervised(Objective):
    """Scores by `loss`: one, a list or dict with one for each output, or None if the layers add all there is."""

    least_weight = 1e-12  # Sample weights may sum to less than 1, and still divide the loss.

    def __init__(self, model: keras.Model, loss: Any, metrics: Any = ()) -> None:
        self._model, self._given_loss = model, loss
        self._losses: Any = _as_losses(loss)
        self._metrics, self._stateful = as_metrics(metrics, from_logits=False)
        self._metrics_of_logits = as_metrics(metrics, from_logits=True)[0]
        scorers = [*tf.nest.flatten(self._losses), *self._metrics.values()]
        self.whole_batch = False if all(scorer is None or scorer.is_by_example for scorer in scorers) else None
        self.metric_names = ["loss", "added_loss", *self._metrics, *self._stateful]

    def prepare(self, batch: Any, seed: tf.Tensor, training: bool) -> tuple[Any, Any]:
        members = batch if isinstance(batch, tuple) else (batch,)
        if len(members) > 3 or (len(members) < 2 and (self._losses or self._metrics or self._stateful)):
            found = f"a dict of {', '.join(batch)}" if isinstance(batch, Mapping) else f"{len(members)} tensor(s)"
            raise SetupError(
                f"A batch is {found}, not (inputs, targets) or (inputs, targets, sample_weight).",
                "Rearrange it with `dataset.map`. Several inputs or targets go in a tuple or a dict of their own.",
            )
        inputs, targets, weights = (*members, None, None)[:3]
        targets = tf.nest.map_structure(_single_precision, targets)  # NumPy's floats are float64.
        return inputs, (targets, weights, tf.zeros(tf.shape(tf.nest.flatten(inputs)[0])[:1]))

    def score(self, outputs: Any, targets: Any) -> Terms:
        targets, weights, zeros = targets
        rows = zeros.shape[0]
        names = self._names(outputs)
        from_logits = takes_logits(_each("loss", self._given_loss, names)[0])  # Metrics see the first output.
        metrics = {
            name: metric.mean(*self._pair(metric.takes_all, outputs, targets), rows)
            for name, metric in (self._metrics_of_logits if from_logits else self._metrics).items()
        }
        if self._losses is None:
            return Terms(zeros, metrics=metrics)
        if isinstance(self._losses, Scorer) and self._losses.takes_all:
            return Terms(*self._losses.terms(targets, outputs, weights, rows), metrics)
        given = {"outputs": outputs, "loss": self._losses, "targets": targets, "sample weights": weights}
        scored = []
        columns = [_each(what, values, names) for what, values in given.items()]
        for name, output, loss, target, weight in zip(names, *columns, strict=True):
            if loss is not None and target is None:
                raise SetupError(f"The output {name} has a loss but no target.", "Give it one, or None as its loss.")
            if loss is not None:
                scored.append((loss, target, output, weight))
        if len(scored) == 1:
            loss, target, output, weight = scored[0]
            values, divisors = loss.terms(target, output, weight, rows)
            return Terms(values, divisors, metrics)
        if any(loss.by_weight and weight is not None for loss, _, _, weight in scored):
            raise SetupError(
                "reduction='mean_with_sample_weight' serves only a model with one loss.",
                "Use the default, with sample weights that average 1.",
            )
        means = [loss.mean(target, output, rows, weight) for loss, target, output, weight in scored]
        return Terms(sum(means, zeros), metrics=metrics)

    def records(self, outputs: Any, targets: Any) -> Mapping[str, tf.Tensor]:
        if not self._stateful:
            return {}
        return dict(zip(("targets", "outputs"), self._pair(False, outputs, targets[0]), strict=True))

    def summarise(self, records: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the Keras metrics that are not means over the examples."""
        results = {}
        for name, metric in self._stateful.items():
            metric.reset_state()
            with explained(f"The metric {name} failed"):
                metric.update_state(records["targets"], records["outputs"])
            results[name] = metric.result().numpy().tolist()
        return results

    def losses_by_output(self, outputs: Any) -> list[tuple[str, Any, Any]]:
        """Returns each output's name, its loss as it was given, and the output."""
        names = self._names(outputs)
        return list(zip(names, _each("loss", self._given_loss, names), _each("outputs", outputs, names), strict=True))

    def _pair(self, whole: bool, outputs: Any, targets: Any) -> tuple[Any, Any]:
        """Returns the targets and the outputs: all of them, or the first of each."""
        if whole:
            return targets, outputs
        names = self._names(outputs)
        return _each("targets", targets, names)[0], _each("outputs", outputs, names)[0]

    def _names(self, outputs: Any) -> list[str]:
        if isinstance(outputs, Mapping):
            return list(outputs)
        count, names = len(outputs) if tf.nest.is_nested(outputs) else 1, getattr(self._model, "output_names", ())
        return list(names) if len(names) == count else list(map(str, range(count)))


def _as_losses(given: Any) -> Any:
    """Returns a `Scorer` in the place of each loss that is not None."""

    def one(loss: Any) -> Scorer | None:
        return None if loss is None else as_loss(loss)

    if isinstance(given, Mapping):
        return {name: one(loss) for name, loss in given.items()}
    return list(map(one, given)) if isinstance(given, list | tuple) else one(given)


def _each(what: str, given: Any, names: Sequence[str]) -> list[Any]:
    """Returns one for each output: from a dict by name, from a list by position, or else the same for all."""
    if isinstance(given, Mapping) and given.keys() <= set(names):
        return [given.get(name) for name in names]
    if isinstance(given, list | tuple) and len(given) == len(names):
        return list(given)
    if not isinstance(given, Mapping | list | tuple):
        return [given] * len(names)
    found = f"entries for {', '.join(map(str, given))}" if isinstance(given, Mapping) else f"{len(given)} entries"
    raise SetupError(f"There are {found} in the {what}, but the model has {len(names)} output(s): {', '.join(names)}.")


def _single_precision(value: Any) -> Any:
    return tf.cast(value, tf.float32) if value is not None and value.dtype == tf.float64 else value
