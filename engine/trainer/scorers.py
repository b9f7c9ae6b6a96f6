"""Losses and metrics, by name, as Keras objects or as functions, each turned into a value for every example."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from ..errors import SetupError, described, explained
from ..keras_private import function_of, mask_of
from ..network.traces import with_rank_of

A_FUNCTION = "a function (targets, outputs) with a value for each example"
MEAN = keras.metrics.MeanMetricWrapper
RESERVED = ("loss", "added_loss", "penalty", "learning_rate", "weight", "step", "steps", "split")


@dataclass(eq=False)
class Scorer:
    """A loss or metric as a function. A user's `takes_all` outputs and targets; one of Keras's gets one of each."""

    what: str
    function: Callable[[Any, Any], Any]
    takes_all: bool = False
    by_weight: bool = False  # Whether the sample weights divide a loss, and not the number of examples.

    @property
    def is_by_example(self) -> bool:
        """Whether it is known not to compare examples, as is all of Keras's own code but the circle loss."""
        function, owner = self.function, getattr(self.function, "__self__", None)
        inner = getattr(owner, "fn", function) if _is_keras(function) else getattr(function, "func", function)
        return inner is _accuracy or (_is_keras(inner) and inner.__name__ not in ("circle", "call"))

    def mean(self, targets: Any, outputs: Any, rows: int | None, weights: Any = None) -> tf.Tensor:
        """Returns each example's mean over whatever further axes its values have."""
        values, mask = self._values(targets, outputs, rows, weights)
        if mask is None:
            return tf.reduce_mean(values, _further_axes(values))
        return tf.math.divide_no_nan(_sum_each(values * mask), _sum_each(mask))

    def _values(self, targets: Any, outputs: Any, rows: int | None, weights: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the values times the sample weights, and the mask that Keras's layers or its loss made, if any."""
        shapes = f"targets of shape {_shapes(targets)} and outputs of shape {_shapes(outputs)}"
        # That error asks for a second trace, with AutoGraph.
        with explained(f"{self.what} failed on {shapes}", unless=tf.errors.OperatorNotAllowedInGraphError):
            given = (targets, outputs) if self.takes_all else _aligned(targets, outputs)
            returned = self.function(*given)
            values = tf.cast(returned, tf.float32)
        if not values.shape.rank or (rows and values.shape[0] not in (rows, None)):
            raise SetupError(
                f"{self.what} gives shape {values.shape} for {rows} examples, not a value for each.",
                "Leave the mean over the batch to the engine: reduce only the other axes, as with `axis=-1`.",
            )
        is_square = [tuple(getattr(t, "shape", ()))[:2] == (rows, rows) for t in tf.nest.flatten([targets, outputs])]
        if rows and rows > 1 and values.shape == (rows, rows) and not any(is_square):
            raise SetupError(
                f"{self.what} broadcasts {shapes} to {values.shape}, and so compares different examples.",
                "Give both the same shape, as with `outputs[:, 0]`.",
            )
        if weights is not None:
            with explained(f"Sample weights of shape {_shapes(weights)} do not fit a loss of shape {values.shape}"):
                values *= _spread(weights, values)
        found = [] if self.takes_all else [mask_of(tensor) for tensor in (outputs, returned)]
        masks = [_spread(mask, values) for mask in found if mask is not None and mask.shape.rank <= values.shape.rank]
        return values, functools.reduce(tf.multiply, masks) if masks else None

    def terms(self, targets: Any, outputs: Any, weights: Any, rows: int | None) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Returns the `loss` and `weight` of `Terms`, which give a whole batch the loss that Keras gives it."""
        values, mask = self._values(targets, outputs, rows, weights)
        divisor = _spread(weights, values) if self.by_weight and weights is not None else None
        if mask is not None:
            values, divisor = values * mask, mask if divisor is None else mask * divisor
        if divisor is None:
            return tf.reduce_mean(values, _further_axes(values)), None
        return _sum_each(values), _sum_each(divisor)


def as_loss(given: Any) -> Scorer:
    loss = _named(keras.losses.get, given, "loss", "'mse' or 'sparse_categorical_crossentropy'")
    if isinstance(loss, keras.losses.Loss):
        if loss.reduction == "sum":
            raise SetupError("A loss with reduction='sum' is not supported.", "Use the default, which is the mean.")
        return Scorer("The loss", _call_of(loss), by_weight=loss.reduction == "mean_with_sample_weight")
    if not callable(loss) or isinstance(loss, type | keras.metrics.Metric | keras.optimizers.Optimizer):
        raise SetupError(
            f"The loss is {described(loss)}.",
            f"Give a name such as 'mse', an object such as keras.losses.Huber(), {A_FUNCTION}, or an Objective.",
        )
    return Scorer("The loss", loss, takes_all=not _is_keras(loss))


def as_metrics(given: Any, from_logits: bool) -> tuple[dict[str, Scorer], dict[str, keras.metrics.Metric]]:
    """Returns, by name, the metrics that are means over the examples, and the Keras metrics that are not."""
    given = () if given is None else given
    listed = given if isinstance(given, list | tuple) else [given]
    means: dict[str, Scorer] = {}
    stateful: dict[str, keras.metrics.Metric] = {}
    for name, entry in given.items() if isinstance(given, Mapping) else [(_name_of(one), one) for one in listed]:
        if name in (*RESERVED, *means, *stateful) or not isinstance(name, str):
            raise SetupError(f"A metric cannot be called {name!r}, which is taken.", "Give a dict, {name: metric}.")
        what = f"The metric {name}"
        if entry in ("accuracy", "acc"):
            means[name] = Scorer(what, functools.partial(_accuracy, threshold=0.0 if from_logits else 0.5))
            continue
        metric = _named(keras.metrics.get, entry, "metric", "'accuracy' or 'mae'")
        if isinstance(metric, MEAN) and not _overrides(metric, MEAN, "update_state", "result"):
            means[name] = Scorer(what, function_of(metric))
        elif isinstance(metric, keras.metrics.Metric):
            stateful[name] = metric
        elif isinstance(metric, keras.losses.Loss):
            means[name] = Scorer(what, _call_of(metric))
        elif callable(metric) and not isinstance(metric, type):
            means[name] = Scorer(what, metric, takes_all=not _is_keras(metric))
        else:
            raise SetupError(f"A metric is {described(metric)}.", f"Give a name, a Keras metric, or {A_FUNCTION}.")
    return means, stateful


def _named(find: Callable[[str], Any], given: Any, kind: str, examples: str) -> Any:
    try:
        return find(given) if isinstance(given, str) else given
    except (ValueError, TypeError):
        raise SetupError(f"Keras has no {kind} called {given!r}.", f"Its names are like {examples}.") from None


def _name_of(metric: Any) -> str:
    name = metric if isinstance(metric, str) else getattr(metric, "name", getattr(metric, "__name__", "metric"))
    return str(name).strip("<>")


def _is_keras(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("keras.") and hasattr(function, "__name__")


def _accuracy(targets: tf.Tensor, outputs: tf.Tensor, threshold: float) -> tf.Tensor:
    """Returns whether each example is right. The shapes say if the targets are binary, one-hot or class numbers."""
    if outputs.shape[-1] == 1:
        return tf.equal(outputs > threshold, targets > 0.5)[..., 0]
    if targets.shape.rank == outputs.shape.rank:
        targets = targets[..., 0] if targets.shape[-1] == 1 else tf.argmax(targets, -1)
    return tf.equal(tf.argmax(outputs, -1), tf.cast(targets, tf.int64))


def _call_of(loss: keras.losses.Loss) -> Callable[[Any, Any], Any]:
    if _overrides(loss, keras.losses.Loss, "__call__"):
        raise SetupError(
            f"{type(loss).__name__} has its own `__call__`, which the engine would never call.",
            "Move that code to `call`, with a value for each example, or write an engine.Objective.",
        )
    return loss.call


def _overrides(given: Any, base: type, *methods: str) -> bool:
    return any(getattr(type(given), name) is not getattr(base, name) for name in methods)


def _aligned(targets: tf.Tensor, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns targets and outputs as Keras hands them to its losses: floats, and a column if the outputs are one."""
    targets = tf.cast(targets, tf.float32)
    if outputs.shape.rank == 1:  # A loss reduces the last axis, which must not be the batch's.
        outputs = outputs[:, None]
    if outputs.shape.rank == targets.shape.rank + 1 and outputs.shape[-1] == 1:
        targets = targets[..., None]
    elif targets.shape.rank == outputs.shape.rank + 1 and targets.shape[-1] == 1:
        targets = targets[..., 0]
    return targets, outputs


def _spread(weights: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """Broadcasts weights to the shape of `values`, matching axes from the first."""
    weights = tf.cast(weights, tf.float32)
    weights = tf.squeeze(weights, -1) if weights.shape.rank > values.shape.rank else weights
    return with_rank_of(weights, values) * tf.ones_like(values)


def _further_axes(values: tf.Tensor) -> list[int]:
    return list(range(1, values.shape.rank))


def _sum_each(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values, _further_axes(values))


def _shapes(nest: Any) -> str:
    return ", ".join(str(getattr(tensor, "shape", None)) for tensor in tf.nest.flatten(nest))
