"""Reads weights from Keras's own files, and the ImageNet weights of its applications."""

import contextlib
import itertools
import sys
import warnings
from pathlib import Path

import keras
import numpy as np

from ..errors import ModelError
from ..networks import applications
from ..tuning import head_layers
from .loading import load_arrays, refresh_normalization


def load_keras_file(path: Path, model: keras.Model) -> list[str]:
    """Loads a .keras, .weights.h5 or .h5 file. No code stored in the file is run."""
    if path.suffix == ".keras":
        # A saved network may be wrapped in preprocessing, and then only the order of its weights is ours. One that
        # holds custom layers cannot be rebuilt here, but its weights can still be read in place, below.
        try:
            arrays = keras.saving.load_model(path, compile=False, safe_mode=True).get_weights()
        except Exception:
            arrays = _read_through(model, path)
    else:
        arrays = _read_through(model, path)
    return load_arrays(model, arrays, str(path))


def load_application(application: str, model: keras.Model) -> list[str]:
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Keras prints its progress bar.
            source = applications.backbone(application, model.input_shape[1:], weights="imagenet")
    except Exception as error:  # Keras raises a bare Exception for a failed download.
        raise ModelError(
            f"Could not get the ImageNet weights of {application}: {error}. Check the network, or fetch the file "
            "elsewhere and put it in ~/.keras/models."
        ) from error
    _fold_rescaling(source)
    arrays = source.get_weights()
    no_head = [None] * (len(model.weights) - len(arrays))
    return load_arrays(model, arrays + no_head, f"Keras's ImageNet {application}")


def _fold_rescaling(source: keras.Model) -> None:
    """With ImageNet weights, and only then, EfficientNet gains a Rescaling layer. Moves it into the one before."""
    for layer, following in itertools.pairwise(source.layers):
        if isinstance(layer, keras.layers.Normalization) and isinstance(following, keras.layers.Rescaling):
            layer.adapt_variance.assign(layer.adapt_variance.numpy() / np.square(following.scale))


def _read_through(model: keras.Model, path: Path) -> list[np.ndarray | None]:
    """The file's value for each of the model's weights, or None. The model is left as it was.

    Keras reads such files only into a model, and does not tell what it skipped. So each weight is first set to NaN.
    """
    before = model.get_weights()
    try:
        model.set_weights([np.full_like(array, np.nan) if array.dtype.kind == "f" else array for array in before])
        with warnings.catch_warnings(action="ignore"):
            _load_what_fits(model, path)
        return [None if np.isnan(array).any() else array for array in model.get_weights()]
    except Exception as error:
        raise ModelError(
            f"Could not read weights for {model.name} from {path}: {error}. Check that the file is whole, and give the "
            "--model that it was saved from."
        ) from error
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
        keras.Model(model.input, head[0].input).load_weights(path, skip_mismatch=True)
