"""Puts arrays into a model's weights: all of them or none, but for a head of another size."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np

from ..errors import ModelError
from ..families.positions import fit_positions
from ..surgery.graph import all_layers, image_channels, is_kernel
from ..surgery.tuning import head_layers


class Mismatch(str):
    """A note which says that the weights may not be in the network they were made for. A run stops at it."""


class HeadMismatch(str):
    """A note which says that the head may be for other classes. A run stops at it unless it trains the head."""


def load_arrays(
    model: keras.Model,
    arrays: Sequence[np.ndarray | None],
    origin: str,
    other_head: str = "",
    *,
    kept: Sequence[keras.Variable] = (),
    names: Mapping[int, str] | None = None,
    antialias: bool = False,
) -> list[str]:
    """Loads arrays given in the order of `model.weights`, with None for any that `origin` lacks. Returns log notes.

    A head layer that does not fit keeps its initial weights. Any other misfit, or a value that is not finite, is an
    error, and nothing is assigned.
    `other_head` is a reason to leave the head alone even where it fits. The weights in `kept` stay as they are.
    `names` are what the source calls its arrays, by position, for messages. A table of positions for another image
    size is resized, with or without `antialias`.
    """
    weights = model.weights
    if len(arrays) != len(weights):
        raise ModelError(
            f"{origin} holds {len(arrays)} weights and {model.name} has {len(weights)}, so they are different "
            "networks. Give the --model that the weights were trained with."
        )
    fitted = fit_positions(model, arrays, antialias=antialias)
    resized = any(new is not old for new, old in zip(fitted, arrays, strict=True))
    arrays, summed = _for_grey(model, fitted, origin)
    unused: frozenset[int] = getattr(model, "unused_weight_ids", frozenset())
    kept_ids = set(map(id, kept)) | unused
    misfits = {
        id(weight): _misfit(weight, array, (names or {}).get(place, "the source"))
        for place, (weight, array) in enumerate(zip(weights, arrays, strict=True))
        if id(weight) not in kept_ids and (array is None or np.shape(array) != tuple(weight.shape))
    }
    reset = [
        layer for layer in head_layers(model) if other_head or any(id(weight) in misfits for weight in layer.weights)
    ]
    reset = [layer for layer in reset if not unused.issuperset(map(id, layer.weights))]
    left_alone = kept_ids | {id(weight) for layer in reset for weight in layer.weights}
    if problems := [problem for key, problem in misfits.items() if key not in left_alone]:
        more = f" ({len(problems) - 1} more do not fit)" if len(problems) > 1 else ""
        raise ModelError(
            f"The weights in {origin} do not fit {model.name}: {problems[0]}{more}. "
            "Give the --model and --image_size that they were trained with."
        )
    loaded = [(weight, array) for weight, array in zip(weights, arrays, strict=True) if id(weight) not in left_alone]
    if not loaded:
        why = f": {next(iter(misfits.values()))}" if misfits else f", which is all head, and {other_head}"
        raise ModelError(f"Nothing in {origin} fits {model.name}{why}. Give other weights, or none.")
    for weight, array in loaded:
        with np.errstate(over="ignore"):
            if not np.isfinite(np.asarray(array, np.float32)).all():
                raise ModelError(
                    f"{origin} has NaN or infinity for {weight.path}: its training diverged, or the file is damaged. "
                    "Give an earlier checkpoint, or another copy."
                )
    for weight, array in loaded:
        weight.assign(array)
    refresh_normalization(model)

    notes = [f"Loaded {len(loaded)} of {len(weights)} weights from {origin}."]
    notes += [f"{path} was summed over red, green and blue, for one channel." for path in summed]
    if resized:
        notes.append("The table of positions was resized, for this image size.")
    if reset:
        reason = next(iter(misfits.values()), other_head)
        notes.append(f"The head ({', '.join(layer.name for layer in reset)}) was reset: {reason}.")
    return notes


def use_only(model: keras.Model, weights: Sequence[keras.Variable]) -> None:
    """Marks all other weights of the model as unused, so that `load_arrays` need not fit them."""
    model.unused_weight_ids = frozenset(map(id, model.weights)) - frozenset(map(id, weights))


def _for_grey(
    model: keras.Model, arrays: Sequence[np.ndarray | None], origin: str
) -> tuple[list[np.ndarray | None], list[str]]:
    """Returns the arrays with RGB kernels summed over their channels for a grey model, and those kernels' paths."""
    channels, fitted, summed = image_channels(model), list(arrays), []
    for place, (weight, array) in enumerate(zip(model.weights, arrays, strict=True)):
        shape = tuple(weight.shape)
        if array is None or not is_kernel(weight) or len(shape) != 4 or shape[2] != channels:
            continue
        if channels == 1 and np.shape(array) == (*shape[:2], 3, shape[3]):
            fitted[place] = np.sum(array, 2, keepdims=True)
            summed.append(weight.path)
        elif channels == 3 and np.shape(array) == (*shape[:2], 1, shape[3]):
            raise ModelError(f"The weights in {origin} are for grey images. Pass --channels=1.")
    return fitted, summed


def refresh_normalization(model: keras.Model) -> None:
    """Updates the copies of their weights that Normalization layers compute with. Call it after assigning weights."""
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def _misfit(weight: keras.Variable, array: np.ndarray | None, name: str) -> str:
    source = "none that fits" if array is None else np.shape(array)
    return f"{weight.path} has shape {tuple(weight.shape)} and {name} has {source}"
