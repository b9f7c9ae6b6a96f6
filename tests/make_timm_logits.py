"""Writes models/timm_logits.npz, the answers that test_pretrained_weights.py compares with.

Run it where PyTorch and timm are installed: python tests/make_timm_logits.py
The tests import the seeded inputs from here, which need NumPy alone.
"""

import zlib
from pathlib import Path

import numpy as np

LOGITS = Path(__file__).parent / "models" / "timm_logits.npz"
PRETRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}


def seeded_images():
    """An odd height and an even width, since the two are padded differently."""
    return np.random.RandomState(0).normal(size=(1, 75, 64, 3)).astype("float32")


def seeded_tensor(key, shape):
    """A stand-in for one of timm's weights, at a scale that keeps a deep network's activations near 1."""
    values = np.random.RandomState(zlib.crc32(key.encode())).uniform(-1, 1, shape).astype("float32")
    if len(shape) > 1:
        return values * np.float32(np.sqrt(6 / np.prod(shape[1:])))
    return values / 5 + key.endswith(("weight", "running_var"))


def main():
    import timm
    import torch

    models = {name: timm.create_model(f"hf_hub:{repo}", pretrained=True) for name, repo in PRETRAINED.items()}
    densenet = models["densenet161"] = timm.create_model("densenet161", num_classes=10)
    shapes = {key: tuple(value.shape) for key, value in densenet.state_dict().items() if value.ndim}
    densenet.load_state_dict({key: torch.tensor(seeded_tensor(key, shape)) for key, shape in shapes.items()}, False)
    images = torch.tensor(seeded_images()).permute(0, 3, 1, 2)
    with torch.no_grad():
        logits = {name: model.eval()(images).numpy() for name, model in models.items()}
    layout = [" ".join(map(str, [key, *shape])) for key, shape in shapes.items()]
    np.savez_compressed(LOGITS, densenet161_layout=layout, **logits)


if __name__ == "__main__":
    main()
