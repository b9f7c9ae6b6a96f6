"""Writes the folders that timm and transformers save, for the networks of make_reference_outputs.py."""

import json
from unittest import mock

import huggingface_hub.errors
import numpy as np
import safetensors.numpy
from make_reference_outputs import OUTPUTS, seeded_tensors

REFERENCE = np.load(OUTPUTS)
SMALL_VIT = {"model": "dinov2_small", "model_option": {"width": 16, "depth": 2, "heads": 2, "patch": 4}}
SMALL_CONVNEXT = {"model": "convnext_atto", "model_option": {"widths": [8, 16], "depths": [1, 1], "layer_scale": 0.5}}


def write_repository(folder, name, **changes):
    """`changes` go into its config.json."""
    files = json.loads(str(REFERENCE[f"{name} files"]))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(files["config"] | changes))
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.4] * 3, "image_std": [0.2] * 3}))
    safetensors.numpy.save_file(seeded_tensors(files["shapes"]), folder / "model.safetensors")
    return folder


def serve_as_hub(monkeypatch, root):
    """hf://NAME is then the folder NAME in `root`."""

    def download(repository, name):
        if not (file := (root / repository).resolve(strict=True) / name).exists():
            raise huggingface_hub.errors.RemoteEntryNotFoundError(name, response=mock.Mock(headers={}))
        return str(file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
