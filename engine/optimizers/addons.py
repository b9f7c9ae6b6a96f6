"""The optimizers of TensorFlow Addons, which are written for Keras 2."""

import importlib.util
import os
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import tensorflow as tf

from ..errors import SetupError
from ..keras_private import adapt_only, build_legacy
from .keras_optimizers import Optimizer, construct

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


def build_addons(
    name: str, momentum: float, options: Mapping[str, Any], weights: list[tf.Variable], rate: tf.Variable
) -> Optimizer:
    """Builds one for a device. `Lookahead` wraps RectifiedAdam (the pair known as Ranger), or its option `inner`."""
    name, options = name.removeprefix(ADDONS_PREFIX), dict(options)
    if name == "Lookahead":
        own = {key: options.pop(key) for key in LOOKAHEAD_OPTIONS if key in options}
        inner = _make(options.pop("inner", "RectifiedAdam"), momentum, options, rate)
        optimizer = construct(name, import_addons().optimizers.Lookahead, own, optimizer=inner)
        inner.iterations = optimizer.iterations
    else:
        optimizer = _make(name, momentum, options, rate)
    build_legacy(optimizer, weights)
    return Optimizer(optimizer, list({id(variable): variable for variable in optimizer.weights}.values()))


def _make(name: str, momentum: float, options: Mapping[str, Any], rate: tf.Variable) -> Any:
    if name not in ADDONS_OPTIMIZERS:
        raise SetupError(f"Unknown optimizer {ADDONS_PREFIX}{name}. Choose from {', '.join(ADDONS_OPTIMIZERS)}.")
    make = getattr(import_addons().optimizers, name)
    given = {"weight_decay": 0.0, "momentum": float(momentum)} if name == "SGDW" else {}
    optimizer = construct(name, make, options, learning_rate=rate.read_value, **given)
    if name == "LAMB":  # It spares biases and norms by their names, and our copies have none.
        adapt_only(optimizer, lambda weight: weight.shape.rank > 1)
    return optimizer
