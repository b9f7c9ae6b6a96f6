"""Reads safetensors files of timm's or transformers' into the networks whose layers carry timm's names."""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import safetensors

from ..errors import ModelError
from ..families.weight_layouts import TimmLayout
from .loading import load_arrays

HEAD_NAMES = ("fc", "classifier")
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


def load_timm_file(path: Path, origin: str, model: keras.Model, layout: TimmLayout, order: Sequence[int]) -> list[str]:
    """Loads the file, and returns notes for the log. `order` has the place of each of our classes in its head."""
    stored = _read(path, origin)
    try:
        tensors = {_locate(key): layout.arrange(key, array) for key, array in layout.convert(stored).items()}
    except (ValueError, LookupError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ModelError(
            f"{origin} does not hold a whole network like {model.name}: {reason}. Give the file as timm or "
            "transformers saved it, with its config.json beside it."
        ) from error
    reordered = [key for key in tensors if key[0] == "head" and tensors[key].shape[-1:] == (len(order),)]
    tensors |= {key: tensors[key][..., order] for key in reordered}
    arrays = [tensors.pop((w.path.split("/")[-2], TORCH_NAMES.get(w.name, w.name)), None) for w in model.weights]
    if tensors:
        layer, _ = min(tensors)
        raise ModelError(
            f"{origin} has a layer '{layer}' that {model.name} lacks, so they are different networks. Give the --model "
            "that the weights were trained with; --model=hf://REPO builds a repository's own."
        )
    notes = load_arrays(model, arrays, origin, antialias=layout.antialiases(stored))
    return [*notes, "The head's classes were put in the order of the data's."] if reordered else notes


def _locate(key: str) -> tuple[str, str]:
    """Returns the name of our layer for one of timm's keys, and PyTorch's name for the weight in it."""
    layer, _, weight = key.removeprefix("features.").rpartition(".")
    return "head" if layer in HEAD_NAMES else layer.replace(".", "_"), weight


def _read(path: Path, origin: str) -> dict[str, np.ndarray]:
    """Returns the float tensors as float32, which leaves out batch norm's step counters."""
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
