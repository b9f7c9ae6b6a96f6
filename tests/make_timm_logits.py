"""Writes models/timm_logits.npz, the answers that the tests of pretrained networks compare with.

Run it where PyTorch and timm are installed: python tests/make_timm_logits.py
The tests import the seeded inputs from here, which need NumPy alone.
"""

import zlib
from pathlib import Path

import numpy as np

LOGITS = Path(__file__).parent / "models" / "timm_logits.npz"
PRETRAINED = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenet_v3_small": "timm/mobilenetv3_small_100.lamb_in1k",
    "mobilenet_v3_large": "timm/mobilenetv3_large_100.ra_in1k",
    "efficientnet_b0": "timm/efficientnet_b0.ra_in1k",
}
SEEDED = ("densenet161", "mobilenetv3_small_050", "mobilenetv3_large_075", "efficientnet_b2")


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
    layouts = {}
    for name in SEEDED:
        model = models[name] = timm.create_model(name, num_classes=10)
        shapes = {key: tuple(value.shape) for key, value in model.state_dict().items() if value.ndim}
        model.load_state_dict({key: torch.tensor(seeded_tensor(key, shape)) for key, shape in shapes.items()}, False)
        layouts[f"{name}_layout"] = [" ".join(map(str, [key, *shape])) for key, shape in shapes.items()]
    images = torch.tensor(seeded_images()).permute(0, 3, 1, 2)
    with torch.no_grad():
        logits = {name: model.eval()(images).numpy() for name, model in models.items()}
    np.savez_compressed(LOGITS, **layouts, **logits)


if __name__ == "__main__":
    main()
