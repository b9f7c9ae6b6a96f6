"""Reads safetensors files in timm's layout into the networks whose layers carry timm's names."""

import json
from pathlib import Path

import keras
import numpy as np
import safetensors

from ..errors import ModelError
from ..weight_layouts import TimmLayout
from .loading import load_arrays

HEAD_NAMES = TimmLayout.HEADS
IMAGENET_STATISTICS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# Importing Keras teaches NumPy bfloat16.
FLOAT_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def load_timm_file(path: Path, origin: str, model: keras.Model, layout: TimmLayout | None = None) -> list[str]:
    layout = layout or TimmLayout()
    tensors = {layout.locate(key): layout.arrange(key, array) for key, array in _read(path, origin).items()}
    arrays = []
    for weight in model.weights:
        layer = weight.path.split("/")[-2]
        arrays.append(tensors.pop((layer, TORCH_NAMES.get(weight.name, weight.name)), None))
    if tensors:
        layer, _ = min(tensors)
        raise ModelError(
            f"{origin} has a layer '{layer}' that {model.name} lacks, so they are different networks. Weights in "
            "timm's layout load into resnet18, resnet50 and densenet161; give the --model that they were trained with."
        )
    return load_arrays(model, arrays, origin)


def read_normalization(config: Path) -> str:
    """The normalisation named in timm's config.json; without one, timm's default."""
    try:
        settings = json.loads(config.read_text(encoding="utf-8")) if config.is_file() else {}
        settings = settings.get("pretrained_cfg", settings)
        statistics = settings.get("mean", IMAGENET_STATISTICS[0]), settings.get("std", IMAGENET_STATISTICS[1])
    except (OSError, ValueError, AttributeError) as error:
        raise ModelError(f"{config} is not a timm configuration: {error}. Mend it or move it away.") from error
    if statistics == IMAGENET_STATISTICS:
        return "imagenet"
    return "/".join(",".join(map(str, values)) for values in statistics)


def _read(path: Path, origin: str) -> dict[str, np.ndarray]:
    """The float tensors, which leaves out batch norm's step counters."""
    try:
        stored = safetensors.deserialize(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"{origin} is not a readable safetensors file: {error}. Fetch or copy it again.") from error
    tensors = {}
    for key, entry in stored:
        if entry["dtype"] in FLOAT_TYPES:
            array = np.frombuffer(entry["data"], FLOAT_TYPES[entry["dtype"]]).reshape(entry["shape"])
            tensors[key] = array.astype(np.float32, copy=False)
    return tensors
