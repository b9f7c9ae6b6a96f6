"""Every private name of Keras that the engine uses. Check this file before widening the pin on Keras."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """Returns the model, and then every layer inside it, however deeply nested."""
    return model._flatten_layers()


def own_weights(layer: keras.Layer, trainable: bool) -> list[keras.Variable]:
    """Returns the weights that the layer itself made as `trainable` or not, without those of its inner layers."""
    return layer._trainable_variables if trainable else layer._non_trainable_variables


def take_losses(model: keras.Model) -> list[tf.Tensor]:
    """Returns and clears what the layers have added to the loss. The weights' regularizers are left out."""
    terms = [term for layer in all_layers(model) for term in layer._get_own_losses()]
    model._clear_losses()
    return terms


def tf_variable(variable: keras.Variable) -> tf.Variable | None:
    """Returns the variable behind one of Keras's, even in a stateless scope. It is None until that is initialised."""
    return variable._value


def mask_of(tensor: Any) -> tf.Tensor | None:
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: tf.Tensor, mask: tf.Tensor) -> None:
    tensor._keras_mask = mask


def is_stock_batch_norm(layer: keras.layers.BatchNormalization) -> bool:
    """Returns whether its class computes by Keras's own code."""
    kind, stock = type(layer), keras.layers.BatchNormalization
    return (kind.call, kind._moments) == (stock.call, stock._moments)


def noise_shape(layer: keras.layers.Dropout, inputs: tf.Tensor) -> Any:
    return layer._get_noise_shape(inputs) if hasattr(layer, "_get_noise_shape") else layer.noise_shape


def graph_of(layer: Any) -> keras.Function | None:
    """Returns the graph of a Functional or Sequential model, or None for anything else."""
    graph = getattr(layer, "_functional", layer)
    return graph if isinstance(graph, keras.Function) else None


def bare_operations(layer: keras.Layer) -> list[keras.Operation]:
    """Returns the `keras.ops` operations that a Functional model calls outside any layer."""
    return [operation for operation in getattr(layer, "_operations", ()) if not isinstance(operation, keras.Layer)]


def nodes_of(operation: keras.Operation) -> list[Any]:
    """Returns a node for each call on symbolic tensors, with its `input_tensors` and `outputs`."""
    return operation._inbound_nodes


def origin_of(tensor: keras.KerasTensor) -> tuple[keras.Operation, int]:
    """Returns the operation that made a symbolic tensor, and the number of that call among its nodes."""
    return tensor._keras_history[:2]


def rate_of(optimizer: keras.optimizers.Optimizer) -> Any:
    """Returns the optimizer's learning rate as it was given: a number, a schedule or a function."""
    rate = optimizer._learning_rate
    return rate if callable(rate) else float(rate.numpy())


def config_without_rate(optimizer: keras.optimizers.Optimizer) -> dict[str, Any]:
    """Returns `get_config`, which would fail on a schedule that has none of its own."""
    rateless = object.__new__(type(optimizer))
    vars(rateless).update(vars(optimizer), _learning_rate=None)
    return rateless.get_config()


def is_excluded_from_decay(optimizer: keras.optimizers.Optimizer, weight: keras.Variable) -> bool:
    return bool(optimizer._is_excluded_from_weight_decay(weight))


def moments_of(optimizer: keras.optimizers.Lamb, weight: tf.Variable) -> tuple[keras.Variable, keras.Variable]:
    """Returns the moving mean and mean square of a weight's gradient."""
    index = optimizer._get_variable_index(weight)
    return optimizer._momentums[index], optimizer._velocities[index]


def build_legacy(optimizer: Any, weights: list[tf.Variable]) -> None:
    """Makes the slots of an optimizer for Keras 2."""
    optimizer._create_all_weights(weights)


def adapt_only(addons_lamb: Any, is_adapted: Callable[[tf.Variable], bool]) -> None:
    """Sets which weights the LAMB of Addons scales and decays."""
    addons_lamb._do_layer_adaptation = addons_lamb._do_use_weight_decay = is_adapted


def function_of(metric: keras.metrics.MeanMetricWrapper) -> Callable[[Any, Any], Any]:
    return functools.partial(metric._fn, **metric._fn_kwargs)


def takes_logits(loss: Any) -> bool:
    return bool(getattr(loss, "_fn_kwargs", {}).get("from_logits", getattr(loss, "from_logits", False)))


def on_probabilities(loss: keras.losses.Loss) -> keras.losses.Loss:
    """Returns a copy of the loss with `from_logits=False`."""
    changed = copy.copy(loss)
    changed._fn_kwargs, changed.from_logits = loss._fn_kwargs | {"from_logits": False}, False
    return changed


def has_loss_weights(model: keras.Model) -> bool:
    """Returns whether `compile` was given `loss_weights`."""
    return getattr(getattr(model, "_compile_loss", None), "_user_loss_weights", None) is not None
