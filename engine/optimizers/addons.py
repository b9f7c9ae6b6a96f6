"""The optimizers of TensorFlow Addons, which are written for Keras 2."""

import importlib.util
import os
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import tensorflow as tf

from ..errors import SetupError
from .options import construct

ADDONS_PREFIX = "addons."
ADDONS_OPTIMIZERS = ("RectifiedAdam", "Lookahead", "Yogi", "NovoGrad", "AdaBelief", "SGDW", "LAMB")
LOOKAHEAD_OPTIONS = ("sync_period", "slow_step_size")


def import_addons() -> ModuleType:
    if not all(importlib.util.find_spec(package) for package in ("tensorflow_addons", "tf_keras")):
        raise SetupError(
            "TensorFlow Addons is not installed. On Python 3.11, the last that it supports, "
            "run `pip install '.[addons]'` in Tapewright's checkout."
        )
    if os.environ.get("TF_USE_LEGACY_KERAS") != "1":
        raise SetupError("TensorFlow Addons needs TF_USE_LEGACY_KERAS=1 in the environment before TensorFlow loads.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its end-of-life and version notices.
        import tensorflow_addons
    return tensorflow_addons


class AddonsOptimizer:
    """`Lookahead` wraps RectifiedAdam (the pair known as Ranger), or the Addons optimizer in its option `inner`."""

    def __init__(
        self, name: str, momentum: float, options: Mapping[str, Any], weights: list[tf.Variable], rate: tf.Variable
    ) -> None:
        name, options = name.removeprefix(ADDONS_PREFIX), dict(options)
        if name == "Lookahead":
            own = {key: options.pop(key) for key in LOOKAHEAD_OPTIONS if key in options}
            inner = _make(options.pop("inner", "RectifiedAdam"), momentum, options, rate)
            self._optimizer = construct(name, import_addons().optimizers.Lookahead, own, optimizer=inner)
            inner.iterations = self._optimizer.iterations
        else:
            self._optimizer = _make(name, momentum, options, rate)
        self._optimizer._create_all_weights(weights)
        self._weights = weights
        self.variables = list({id(variable): variable for variable in self._optimizer.weights}.values())

    def apply(self, gradients: Sequence[tf.Tensor]) -> None:
        self._optimizer.apply_gradients(zip(gradients, self._weights, strict=True))


def _make(name: str, momentum: float, options: Mapping[str, Any], rate: tf.Variable) -> Any:
    if name not in ADDONS_OPTIMIZERS:
        raise SetupError(f"Unknown optimizer {ADDONS_PREFIX}{name}. Choose from {', '.join(ADDONS_OPTIMIZERS)}.")
    make = getattr(import_addons().optimizers, name)
    given = {"weight_decay": 0.0, "momentum": float(momentum)} if name == "SGDW" else {}
    optimizer = construct(name, make, options, learning_rate=rate.read_value, **given)
    if name == "LAMB":  # It spares biases and norms by their names, and our copies have none.
        optimizer._do_layer_adaptation = optimizer._do_use_weight_decay = lambda weight: weight.shape.rank > 1
    return optimizer
