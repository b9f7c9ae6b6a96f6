"""Reads weights from Keras's own files, and the ImageNet weights of its applications."""

import contextlib
import itertools
import re
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from ..errors import ModelError
from ..networks import applications
from ..surgery.graph import all_layers, is_kernel, own_weights
from ..surgery.tuning import head_layers
from .loading import Mismatch, load_arrays, refresh_normalization

Arrays = list[np.ndarray | None]

UNREAD = -24576  # No trained weight is filled with it, and every kind of float holds it exactly.
LAYER_SETTINGS = ("activation", "strides", "padding", "dilation_rate")
NOT_WEIGHTS = re.compile(r"optimizer|metric")
RESCALING = re.compile(r"(^|/)rescaling(_\d+)?$")
# The published weights of EfficientNet B0 to B7 hold the pixels' deviations in place of their variances. Keras makes
# up for that with one more Rescaling layer, which it adds only under weights="imagenet".
EFFICIENTNET_DEVIATIONS = np.array([0.229, 0.224, 0.225])


def load_keras_file(path: Path, model: keras.Model) -> list[str]:
    """Loads a .keras, .weights.h5 or .h5 file. No code stored in the file is run."""
    source = None
    if path.suffix == ".keras":
        # A saved network may be wrapped in preprocessing, and then only the order of its weights is ours. One that
        # holds custom layers cannot be rebuilt here, but its weights can still be read in place.
        with contextlib.suppress(Exception):
            source = keras.saving.load_model(path, compile=False, safe_mode=True)
    if source is None:
        return load_arrays(model, _read_in_place(model, path), str(path))
    notes = load_arrays(model, _rescaled(source.get_weights(), model, _gains(source)), str(path))
    return notes + _other_settings(source, model, path)


def load_application(application: str, model: keras.Model) -> list[str]:
    """Loads Keras's ImageNet weights of the application, and returns notes for the log."""
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Keras prints its progress bar.
            source = applications.backbone(application, model.input_shape[1:], weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception for a failed download.
        raise ModelError(
            f"Could not get the ImageNet weights of {application}: {error}. Check the network, or fetch the file "
            "elsewhere and put it in ~/.keras/models."
        ) from error
    arrays = source.get_weights() + [None] * (len(model.weights) - len(source.weights))  # It has no head.
    return load_arrays(model, _rescaled(arrays, model, _gains(source)), f"Keras's ImageNet {application}")


def _gains(model: keras.Model) -> dict[int, Any]:
    """Returns the factor of the Rescaling after each Normalization, or 1, by the position of its variance."""
    places = {id(weight): place for place, weight in enumerate(model.weights)}
    graphs = [layer for layer in (model, *all_layers(model)) if isinstance(layer, keras.Function | keras.Sequential)]
    return {
        places[id(layer.adapt_variance)]: (
            after.scale if isinstance(after, keras.layers.Rescaling) and not np.any(after.offset) else 1
        )
        for graph in graphs
        for layer, after in itertools.pairwise(graph.layers)
        if isinstance(layer, keras.layers.Normalization) and layer.weights
    }


def _rescaled(arrays: Arrays, model: keras.Model, source_gains: dict[int, Any]) -> Arrays:
    """Moves a Rescaling that only the source or only the model has into the variance of the Normalization before it."""
    arrays, gains = list(arrays), _gains(model)
    for place in gains.keys() & source_gains.keys():
        if (variance := arrays[place]) is not None:
            arrays[place] = variance * np.square(np.divide(gains[place], source_gains[place]))
    return arrays


def _other_settings(source: keras.Model, model: keras.Model, path: Path) -> list[str]:
    """Returns a `Mismatch` for the first layer that has the file's weights, but computes something else with them."""
    head = set(map(id, head_layers(model)))
    theirs, ours = (
        {id(weight): layer for layer in all_layers(one) for weight in filter(is_kernel, own_weights(layer))}
        for one in (source, model)
    )
    for saved, weight in zip(source.weights, model.weights, strict=True):
        if id(saved) not in theirs or id(weight) not in ours or id(layer := ours[id(weight)]) in head:
            continue
        for name in LAYER_SETTINGS:
            values = [getattr(one, name, None) for one in (theirs[id(saved)], layer)]
            old, new = (getattr(value, "__name__", value) for value in values)
            if old != new:
                return [Mismatch(f"The layer {layer.name} has {name}={new}, and in {path} it has {name}={old}.")]
    return []


def _read_in_place(model: keras.Model, path: Path) -> Arrays:
    """Returns the file's value for each of the model's weights, or None. The model is left as it was."""
    # Weights are filed by the nesting of their layers, and the user's model may have been wrapped since it was saved.
    inner = [layer for layer in all_layers(model) if isinstance(layer, keras.Model)]
    targets = [model, *(layer for layer in inner if len(layer.weights) == len(model.weights))]
    readings, failure = [], None
    for target in targets:
        try:
            readings.append(_read_through(model, target, path))
        except Exception as error:
            failure = error
    if not readings:
        raise ModelError(
            f"Could not read weights for {model.name} from {path}: {failure}. Check that the file is whole, and give "
            "the --model that it was saved from."
        ) from failure
    arrays = max(readings, key=lambda reading: sum(array is not None for array in reading))
    ranks = _contents(path)
    theirs, ours = sum(rank > 1 for rank in ranks.values()), sum(weight.ndim > 1 for weight in model.weights)
    if theirs > ours:
        raise ModelError(
            f"{path} holds {theirs} kernels and {model.name} has {ours}, so they are different networks. Give the "
            "--model that the weights were trained with."
        )
    return _rescaled(arrays, model, _efficientnet_gains(model, arrays, path, list(ranks)))


def _efficientnet_gains(model: keras.Model, arrays: Arrays, path: Path, entries: list[str]) -> dict[int, Any]:
    """Returns what `_gains` would, for a file that names its layers but holds none of their settings."""
    gains, layers = _gains(model), all_layers(model)
    if len(gains) != 1 or not any(layer.name == "stem_conv_pad" for layer in layers):
        return {}
    [(place, own_gain)] = gains.items()
    others = sum(isinstance(layer, keras.layers.Rescaling) for layer in layers) - np.any(np.not_equal(own_gain, 1))
    has_layer = sum(bool(RESCALING.search(entry)) for entry in entries) > others
    # The published files are older than that layer.
    is_old_format, variance = path.suffixes[-2:-1] != [".weights"] and path.suffix == ".h5", arrays[place]
    is_published = is_old_format and variance is not None and np.allclose(variance, EFFICIENTNET_DEVIATIONS)
    return {place: EFFICIENTNET_DEVIATIONS**-0.5 if has_layer or is_published else 1}


def _contents(path: Path) -> dict[str, int]:
    """Returns the rank of each of the file's arrays, and 0 for each of its layers."""
    ranks: dict[str, int] = {}
    with contextlib.ExitStack() as stack:
        is_zipped = zipfile.is_zipfile(path)
        file = stack.enter_context(zipfile.Path(path, "model.weights.h5").open("rb")) if is_zipped else path
        stack.enter_context(h5py.File(file)).visititems(
            lambda name, item: ranks.update({name: getattr(item, "ndim", 0)})
        )
    return {name: rank for name, rank in ranks.items() if not NOT_WEIGHTS.search(name)}


def _read_through(model: keras.Model, target: keras.Model, path: Path) -> Arrays:
    """Reads the file by loading it into `target`. Keras does not tell what it skips, so each weight is first marked."""
    before = model.get_weights()
    try:
        model.set_weights([np.full_like(array, UNREAD) if array.dtype.kind == "f" else array for array in before])
        with warnings.catch_warnings(action="ignore"), np.errstate(invalid="ignore"):
            _load_what_fits(target, path)
        return [None if (array == UNREAD).all() else array for array in model.get_weights()]
    finally:
        model.set_weights(before)
        refresh_normalization(model)


def _load_what_fits(model: keras.Model, path: Path) -> None:
    try:
        model.load_weights(path, skip_mismatch=True)
    except ValueError:
        head = head_layers(model)
        if path.suffix != ".h5" or len(head) != 1 or head[0] not in model.layers:
            raise
        # The applications' "notop" files have one layer fewer, which the older format does not forgive.
        keras.Model(model.inputs[0], head[0].input).load_weights(path, skip_mismatch=True)
