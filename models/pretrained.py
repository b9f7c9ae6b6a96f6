"""Finds the weights that `--init_from` names, other than another run's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import keras

from . import catalog
from .errors import ModelError
from .networks import applications
from .weight_layouts import TimmLayout
from .weights import tf1_files, tf1_names
from .weights.keras_files import load_application, load_keras_file
from .weights.loading import load_arrays
from .weights.tf1 import load_tf1_checkpoint
from .weights.timm_files import load_timm_file, read_normalization

__all__ = ["Pretrained", "load_arrays", "model_for", "resolve", "tf1_checkpoint"]

HUB_PREFIX = "hf://"
# For scripts that read them. `ModelSpec.weights` is what counts.
IMAGENET_REPOS, IMAGENET_APPLICATIONS = (
    {
        name: spec.weights.removeprefix(prefix)
        for name, spec in catalog.MODELS.items()
        if spec.weights and spec.weights.startswith(prefix)
    }
    for prefix in (HUB_PREFIX, applications.PREFIX)
)


@dataclass(frozen=True)
class Pretrained:
    """`normalize` is what the weights were trained with, if known: a name, or "R,G,B/R,G,B" mean and deviation on the
    0–1 scale. `load_into(model)` returns notes for the log; if it raises, the model is unchanged."""

    normalize: str | None
    load_into: Callable[[keras.Model], list[str]]


def tf1_checkpoint(init_from: str) -> Path | None:
    """The prefix of the TensorFlow 1 checkpoint that `init_from` names, if it names one."""
    is_path = init_from != "imagenet" and not init_from.startswith(HUB_PREFIX)
    return tf1_files.find_checkpoint(Path(init_from).expanduser()) if is_path else None


def model_for(init_from: str) -> str | None:
    """The built-in model for a TensorFlow 1 checkpoint whose names are known."""
    prefix = tf1_checkpoint(init_from)
    family = tf1_names.family_of(tf1_files.read_names(prefix)) if prefix else None
    return family.model if family else None


def resolve(init_from: str, model_name: str, init_map: Mapping[str, object] | None = None) -> Pretrained:
    """Takes `imagenet`, `hf://REPO`, a file or a TensorFlow 1 checkpoint. Weights on the Hub are downloaded now.

    `init_map` is {regular expression: replacement}, from such a checkpoint's names to the model's weight paths.
    """
    if prefix := tf1_checkpoint(init_from):
        rules = tf1_names.check_rules(init_map or {}, "--init_map")
        return Pretrained(None, partial(load_tf1_checkpoint, prefix, rules=rules))
    if init_from == "imagenet":
        return _imagenet(model_name)
    layout = catalog.MODELS[model_name].layout if model_name in catalog.MODELS else TimmLayout()
    if init_from.startswith(HUB_PREFIX):
        return _from_hub(init_from.removeprefix(HUB_PREFIX), layout)
    path = Path(init_from).expanduser()
    if not path.is_file():
        raise ModelError(
            f"--init_from={init_from} is not a file. Give a run's folder, a weights file, a TensorFlow 1 checkpoint, "
            "hf://REPO or imagenet."
        )
    if path.suffix == ".safetensors":
        load = partial(load_timm_file, path, str(path), layout=layout)
        return Pretrained(read_normalization(path.with_name("config.json")), load)
    if path.suffix in (".keras", ".h5"):
        return Pretrained(None, partial(load_keras_file, path))
    raise ModelError(
        f"{path} is not a kind of weights file we read. Give a .safetensors, .keras or .h5 file, or a TensorFlow 1 "
        "checkpoint."
    )


def _imagenet(model_name: str) -> Pretrained:
    spec = catalog.describe(model_name)
    if spec.weights is None:
        having = ", ".join(name for name, other in catalog.MODELS.items() if other.weights)
        raise ModelError(
            f"There are no ImageNet weights for {model_name}. Pass --init_from= with nothing after it, to start from "
            f"random weights, or choose a --model that has them: {having} or any keras:APPLICATION."
        )
    if applications.is_application(spec.weights):
        return Pretrained(spec.normalize, partial(load_application, applications.find(spec.weights)))
    return _from_hub(spec.weights.removeprefix(HUB_PREFIX), spec.layout)


def _from_hub(repo: str, layout: TimmLayout) -> Pretrained:
    import huggingface_hub  # Slow to import, and most runs never need it.

    try:
        config = huggingface_hub.hf_hub_download(repo, "config.json")
        weights = huggingface_hub.hf_hub_download(repo, "model.safetensors")
    except Exception as error:  # Its errors share no base class: they come from the Hub, HTTP and the disk.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"Could not download {HUB_PREFIX}{repo} ({reason}). Check the name and the network, set HF_TOKEN for a "
            "private repository, or fetch its model.safetensors elsewhere and give that file to --init_from."
        ) from error
    load = partial(load_timm_file, Path(weights), HUB_PREFIX + repo, layout=layout)
    return Pretrained(read_normalization(Path(config)), load)
