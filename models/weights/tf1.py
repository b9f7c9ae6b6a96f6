"""Loads a TensorFlow 1 checkpoint into a model by name, and says what was left out on either side."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np

from ..errors import ModelError
from ..surgery.tuning import head_layers
from .loading import Mismatch, load_arrays
from .tf1_files import read_names, read_variables
from .tf1_names import Rules, family_of, rename, weights_among

NAMES_SHOWN = 6
IMAGENET_CLASSES = 1000
# A layer that was built without one of these computes what it would with this value.
NEUTRAL = {"gamma": 1.0, "beta": 0.0, "bias": 0.0}
MAP_HINT = (
    'Give --init_map=FILE.json, such as {"^net/(\\\\w+)/W$": "\\\\1/kernel"}; docs/from-tensorflow-1.md has more.'
)


def load_tf1_checkpoint(prefix: Path, model: keras.Model, rules: Rules | None = None) -> list[str]:
    """Loads it, and returns notes with a `Mismatch` for what was left out. If it raises, the model is unchanged."""
    names, weights = read_names(prefix), model.weights
    if "note/.ATTRIBUTES/VARIABLE_VALUE" in names:
        raise ModelError(f"{prefix} is a checkpoint of a Tapewright run. Give --init_from that run's folder.")
    family = family_of(names)
    known = bool(family and family.model == model.name)
    variables = read_variables(prefix, weights_among(names, rules or {}))
    sources, unplaced = _match(list(variables), weights, [rules or {}], prefix)
    if family:  # Its rules also serve a model of the user's that is built around ours.
        by_family = _match(list(variables), weights, [rules or {}, family.rules], prefix)
        sources, unplaced = max((sources, unplaced), by_family, key=lambda match: len(match[0]))
        if not (rules or known) and (len(sources) < len(unplaced) or model.name == family.stands_in_for):
            raise ModelError(
                f"{prefix} holds {family.title}, which {model.name} is not. Pass --model={family.model}, or give "
                "--init_map for a model of your own."
            )
    if not sources:
        raise ModelError(
            f"No name in {prefix} is that of a weight of {model.name}. The checkpoint has {_listed(unplaced)}, and the "
            f"model has {_listed([weight.path for weight in weights])}. {MAP_HINT}"
        )

    unplaced = {text: name for text, name in unplaced.items() if variables[name].ndim}  # A scalar is no weight.
    notes, arrays, lacking, neutral = [], [], [], []
    head = {id(weight) for layer in head_layers(model) for weight in layer.weights}
    head |= getattr(model, "unused_weight_ids", frozenset())
    # Of a known network's weights only the scales can be missing, and then all are: slim's `scale=False`.
    has_scales = any(weights[place].name == "gamma" for place in sources)
    loaded_layers = {_layer_of(weights[place]) for place in sources}
    for place, weight in enumerate(weights):
        shape, array = tuple(weight.shape), None
        alike = [text for text, name in unplaced.items() if _reshaped(variables[name], shape).shape == shape]
        if place in sources:
            array = _reshaped(variables[sources[place]], shape)
            if known and id(weight) in head and array.shape[-1:] == (shape[-1] + 1,) == (IMAGENET_CLASSES + 1,):
                array = array[..., 1:]
                notes = ["Class 0 of the checkpoint's 1,001 is slim's background, and was dropped."]
        elif _layer_of(weight) in loaded_layers and (
            weight.name == "gamma" and not has_scales if known else weight.name in NEUTRAL and not alike
        ):
            array = np.full(shape, NEUTRAL[weight.name], weight.dtype)
            neutral.append(weight.path)
        elif id(weight) not in head and (alike or known):
            to_map = f"Its shape is that of {_listed(alike)}. In --init_map, map that to it, or to null to leave it out"
            remedy = to_map if alike else "Give a checkpoint of the whole network"
            raise ModelError(f"{prefix} has nothing for {weight.path}, so nothing was loaded. {remedy}.")
        else:
            lacking.append(weight)
        arrays.append(array)

    notes = load_arrays(model, arrays, str(prefix), kept=lacking, names=sources) + notes
    if neutral:
        notes.append(f"The checkpoint has no {_listed(neutral)}: such scales were set to 1, and offsets to 0.")
    if passed := len(names) - len(sources) - len(unplaced):
        notes.append(f"Passed over {passed} other variable(s): optimizer slots, averages, counters or mapped to null.")
    for kind, in_head in ((str, True), (Mismatch, False)):
        if paths := [weight.path for weight in lacking if (id(weight) in head) == in_head]:
            notes.append(kind(f"The checkpoint has nothing for {_listed(paths)}, which would keep random values."))
    if unplaced:
        notes.append(
            Mismatch(f"The model has no place for {_listed(unplaced)}. In --init_map, map each to one, or to null.")
        )
    return notes


def _match(
    names: Sequence[str], weights: Sequence[keras.Variable], rule_sets: Sequence[Rules], prefix: Path
) -> tuple[dict[int, str], dict[str, str]]:
    """Returns the variable for each weight that has one, by the weight's position, and the others by description."""
    places: dict[str, list[int]] = {}
    for place, weight in enumerate(weights):  # A path may be given without the models around its layer.
        pieces = weight.path.split("/")
        for start in range(max(1, len(pieces) - 1)):
            places.setdefault("/".join(pieces[start:]), []).append(place)
    sources: dict[int, str] = {}
    unplaced = {}
    for name in names:
        path = rename(name, rule_sets, places)
        if path is None:
            continue
        if path not in places:
            unplaced[name if path == name else f"{name} (as {path})"] = name
        elif len(places[path]) > 1:
            several = _listed([weights[place].path for place in places[path]])
            raise ModelError(
                f"{name} of {prefix} could be any of {several}. Map it to a path that only one weight has."
            )
        elif (other := sources.setdefault(places[path][0], name)) != name:
            raise ModelError(f"Both {other} and {name} of {prefix} would be {path}. In --init_map, map one to null.")
    return sources, unplaced


def _reshaped(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Returns the array in this shape, if a script wrote a dense layer as a convolution or back, or a bias as a row."""
    if array.ndim == 4 and len(shape) == 2 and array[..., 0].size == shape[0]:
        return array.reshape(shape[0], -1)
    if array.ndim == 2 and shape[:2] == (1, 1) and len(shape) == 4:
        return array[None, None]
    return array.ravel() if len(shape) == 1 and array.shape[-1:] == (array.size,) else array


def _layer_of(weight: keras.Variable) -> str:
    return weight.path.rpartition("/")[0]


def _listed(names: Sequence[str] | dict[str, str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return (", ".join(list(names)[:NAMES_SHOWN]) or "no weights") + more
