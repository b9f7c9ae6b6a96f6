"""Finds the weights that `--init_from` names, other than another run's."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from . import catalog
from .errors import ModelError
from .families import hub
from .families.architectures import Architecture, ResNet, ViT
from .families.hub_configs import read_config
from .families.hub_networks import TIMM_NETWORKS
from .families.weight_layouts import LAYOUTS, TimmLayout, ViTLayout
from .networks import applications
from .spec import ModelSpec
from .weights import tf1_files, tf1_names
from .weights.keras_files import load_application, load_keras_file
from .weights.loading import HeadMismatch, Mismatch
from .weights.tf1 import load_tf1_checkpoint
from .weights.timm_files import load_timm_file

NAMELESS = re.compile(r"(label|class|n)?\d+")  # Names such as LABEL_0 or n01440764, which say nothing of the class.


@dataclass(frozen=True)
class Pretrained:
    """Weights to start from, and what is known of their training."""

    normalize: str | None  # A name, or the means and deviations on the 0–1 scale, as "R,G,B/R,G,B".
    load_into: Callable[[keras.Model], list[str]]  # Returns notes for the log. If it raises, the model is unchanged.
    memory: dict | None = None  # What a run's task kept with its head, such as the scale of its outputs.
    interpolation: str | None = None  # How their images were resized, if known.
    eval_crop: float | None = None  # The centred share of an image that they were evaluated on, if published.


def tf1_checkpoint(init_from: str) -> Path | None:
    """Returns the prefix of the TensorFlow 1 checkpoint that `init_from` names, or None."""
    is_path = init_from != "imagenet" and not init_from.startswith(hub.PREFIX)
    return tf1_files.find_checkpoint(Path(init_from).expanduser()) if is_path else None


def model_for(init_from: str) -> str | None:
    """Returns the built-in model for a TensorFlow 1 checkpoint whose names are known, or None."""
    prefix = tf1_checkpoint(init_from)
    family = tf1_names.family_of(tf1_files.read_names(prefix)) if prefix else None
    return family.model if family else None


def resolve(
    init_from: str,
    model_name: str,
    init_map: Mapping[str, object] | None = None,
    options: Mapping[str, Any] | None = None,
    class_names: Sequence[str] = (),
) -> Pretrained:
    """Finds the weights of `imagenet`, `hf://REPO`, a file or a TensorFlow 1 checkpoint, and fetches any on the Hub.

    `init_map` is {regular expression: replacement}, from such a checkpoint's names to the model's weight paths.
    `options` are those that the model is built with. A published head that has the `class_names` takes their order.
    """
    if prefix := tf1_checkpoint(init_from):
        rules = tf1_names.check_rules(init_map or {}, "--init_map")
        return Pretrained(None, partial(load_tf1_checkpoint, prefix, rules=rules))
    is_known = model_name in catalog.MODELS or model_name.startswith(hub.PREFIX)
    spec = catalog.describe(model_name, options) if is_known or init_from == "imagenet" else None
    if spec and init_from == "imagenet":
        init_from = _imagenet_weights(model_name, spec)
        if applications.is_application(init_from):
            return Pretrained(spec.normalize, partial(load_application, applications.find(init_from)))
        # The recipes are tuned on their own crop and the bilinear resize, which is several times quicker.
        return replace(_from_safetensors(init_from, spec, class_names), interpolation=None, eval_crop=None)
    if init_from.startswith(hub.PREFIX):
        return _from_safetensors(init_from, spec, class_names)
    path = Path(init_from).expanduser()
    if not path.is_file():
        raise ModelError(
            f"--init_from={init_from} is not a file. Give a run's folder, a weights file, a TensorFlow 1 checkpoint, "
            "hf://REPO or imagenet."
        )
    if path.suffix == ".safetensors":
        return _from_safetensors(path, spec, class_names)
    if path.suffix in (".keras", ".h5"):
        return Pretrained(None, partial(load_keras_file, path))
    raise ModelError(
        f"{path} is not a kind of weights file we read. Give a .safetensors, .keras or .h5 file, or a TensorFlow 1 "
        "checkpoint."
    )


def _imagenet_weights(model_name: str, spec: ModelSpec) -> str:
    if spec.weights is None:
        having = ", ".join(name for name, other in catalog.MODELS.items() if other.weights)
        raise ModelError(
            f"There are no ImageNet weights for {model_name}. Pass --init_from= with nothing after it, to start from "
            f"random weights, or choose a --model that has them: {having} or any keras:APPLICATION."
        )
    return spec.weights


def _from_safetensors(source: str | Path, spec: ModelSpec | None, class_names: Sequence[str]) -> Pretrained:
    """Finds the weights of `hf://REPO` or a file. The config is checked first, to spare a needless download."""
    origin, config, ours = str(source), read_config(source), spec.architecture if spec else None
    layout = LAYOUTS.get(ours.FAMILY if ours else "", TimmLayout())
    notes: list[str] = []
    # timm has many names for one ResNet, so its weights are judged by their own names and shapes.
    by_names = ours is None or (isinstance(ours, ResNet) and config.preprocessor is None)
    if ours and by_names and (name := str(config.settings.get("architecture", "resnet50"))) not in TIMM_NETWORKS:
        notes.append(Mismatch(f"The weights fit, but are for timm's {name}, which may compute something else."))
    if ours and not by_names and config.names_architecture:
        theirs = config.architecture()
        notes += check_architecture(ours, theirs, origin)
        if isinstance(theirs, ViT) and (size := config.trained_size()):
            layout = ViTLayout((size[0] // theirs.patch, size[1] // theirs.patch))
    normalize = config.normalization() if config.settings or by_names else None
    if normalize is None:
        notes.append("Nothing beside the weights says how their pixels were scaled. If you know, pass --normalize.")
    order, head_notes = _class_order(config.class_names(), class_names)
    path = source if isinstance(source, Path) else hub.download_weights(source)

    def load(model: keras.Model) -> list[str]:
        return load_timm_file(path, origin, model, layout, order) + notes + head_notes

    return Pretrained(normalize, load, interpolation=config.interpolation(), eval_crop=config.crop_share())


def _class_order(theirs: Sequence[str], ours: Sequence[str]) -> tuple[list[int], list[str]]:
    """Returns the place of each of our classes in a published head, if only the order differs, and any mismatch.

    Names are compared as they are, then without case and punctuation, then by the first of their synonyms.
    """
    if len(theirs) != len(ours):
        return [], []
    for key in (str, _plain_name, lambda name: _plain_name(name.partition(",")[0])):
        published, own = (list(map(key, names)) for names in (theirs, ours))
        if published == own:
            return [], []
        if sorted(published) == sorted(own) == sorted(set(own)):
            return list(map(published.index, own)), []
    if any(all(map(NAMELESS.fullmatch, names)) for names in (published, own)):
        return [], []
    other, name = next((a, b) for a, b in zip(theirs, ours, strict=True) if key(a) != key(b))
    remedy = "If they are the same classes, give the head's names in --class_names."
    return [], [HeadMismatch(f"The head's output for {other!r} is taken for {name!r}. {remedy}")]


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def check_architecture(ours: Architecture, theirs: Architecture, origin: str) -> list[str]:
    """Refuses weights of another network, even if their shapes fit, as with other heads. Returns notes for the log."""
    mine, other = ({"family": one.FAMILY, **one.options()} for one in (ours, theirs))
    # A layer scale is only a first value, and another pool gives a head of another shape.
    differing = [key for key in mine if mine[key] != other.get(key) and key not in ("layer_scale", "pool", "epsilon")]
    if differing:
        key, on_hub = differing[0], origin.startswith(hub.PREFIX)
        remedy = f"--model={origin}, and no --model_option" if on_hub else "the --model and --model_option that fit"
        raise ModelError(
            f"The network in {origin} has {key}={other[key]}, and the model has {key}={mine[key]}. Give {remedy}."
        )
    if mine.get("epsilon") == other.get("epsilon"):
        return []
    return [
        f"The weights' layer norms have an epsilon of {other['epsilon']}, and the model's {mine['epsilon']}. "
        f"For the very same outputs, pass --model_option=epsilon={other['epsilon']}."
    ]
