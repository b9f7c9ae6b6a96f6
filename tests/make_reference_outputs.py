"""Writes models/reference_outputs.npz: what timm and transformers give, for test_families.py to compare with.

Run it where PyTorch, timm and transformers are installed: python tests/make_reference_outputs.py
The generated networks are saved as their libraries save them; the file keeps each one's config, keys and shapes.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
from make_timm_logits import seeded_tensor

OUTPUTS = Path(__file__).parent / "models" / "reference_outputs.npz"
CLASSES = 5

# The sizes are heights and widths. Some are not square, and some not whole patches.
PUBLISHED = {
    "facebook/dinov2-small": [(224, 224), (150, 101)],
    "google/vit-base-patch16-224": [(224, 224)],
    "microsoft/resnet-50": [(75, 64)],
}
_VIT = {"embed_dim": 24, "depth": 2, "num_heads": 3, "patch_size": 4, "img_size": 20}
_FOUR_STAGES = {"dims": [8, 8, 16, 24], "depths": [1, 1, 2, 1]}
TIMM = {
    "vit_tiny_patch16_224": (_VIT | {"img_size": [16, 36]}, (24, 22)),  # 36 patches, and no square.
    "deit_tiny_distilled_patch16_224": (_VIT | {"qkv_bias": False, "mlp_ratio": 2.5}, (20, 20)),
    "deit3_small_patch16_224": (_VIT, (13, 12)),
    "vit_small_patch14_reg4_dinov2": (_VIT, (28, 16)),
    "convnext_atto": (_FOUR_STAGES, (45, 64)),
    "convnext_tiny": (_FOUR_STAGES, (32, 32)),
}
_ENCODER = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 4, "image_size": 20}
TRANSFORMERS = {
    "ViTForImageClassification": (_ENCODER | {"intermediate_size": 50}, (14, 29)),
    "DeiTForImageClassificationWithTeacher": (_ENCODER | {"intermediate_size": 48}, (20, 20)),
    "Dinov2ForImageClassification": (_ENCODER, (12, 12)),
    "Dinov2WithRegistersForImageClassification": (_ENCODER | {"num_register_tokens": 2}, (12, 28)),
    "ConvNextForImageClassification": ({"hidden_sizes": [8, 16], "depths": [1, 2], "num_stages": 2}, (19, 16)),
    "ResNetForImageClassification": ({"hidden_sizes": [64, 128], "depths": [1, 1], "layer_type": "basic"}, (19, 16)),
}


def seeded_images(size, count=2):
    return np.random.RandomState(0).normal(size=(count, *size, 3)).astype("float32")


def seeded_tensors(shapes):
    return {key: seeded_tensor(key, tuple(shape)).astype("float32") for key, shape in shapes.items()}


def _reseed(folder):
    """Puts seeded values in a saved network's file, and returns what a test needs to write the same folder."""
    import safetensors.numpy

    file = folder / "model.safetensors"
    shapes = {key: value.shape for key, value in safetensors.numpy.load_file(file).items() if value.ndim}
    safetensors.numpy.save_file(seeded_tensors(shapes), file, {"format": "pt"})
    return json.dumps({"config": json.loads((folder / "config.json").read_text()), "shapes": shapes})


def main():
    import timm
    import torch
    import transformers
    from timm.models._hub import save_for_hf

    def pixels(size, count=2):
        return torch.tensor(seeded_images(size, count)).permute(0, 3, 1, 2)

    torch.set_grad_enabled(False)
    found, folder = {}, Path(tempfile.mkdtemp())
    for name, (arguments, size) in TIMM.items():
        model = timm.create_model(name, num_classes=CLASSES, **arguments)
        save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
        found[f"{name} files"] = _reseed(folder)
        resized = {"img_size": size} if "img_size" in arguments else {}
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, **resized)
        found[name] = model.eval()(pixels(size)).numpy()
    for name, (arguments, size) in TRANSFORMERS.items():
        kind = getattr(transformers, name)
        kind(kind.config_class(num_labels=CLASSES, **arguments)).save_pretrained(folder)
        found[f"{name} files"] = _reseed(folder)
        resized = {"interpolate_pos_encoding": True} if name.startswith("ViT") else {}
        found[name] = kind.from_pretrained(folder).eval()(pixels(size), **resized).logits.numpy()
    for repository, sizes in PUBLISHED.items():
        model = transformers.AutoModelForImageClassification.from_pretrained(repository).eval()
        if "dinov2" in repository:  # It has no trained head, so what the head sees is compared.
            model.classifier = torch.nn.Identity()
        for size in sizes:
            found[f"{repository} {size}"] = model(pixels(size, 1)).logits.numpy()
    np.savez_compressed(OUTPUTS, **found)


if __name__ == "__main__":
    main()
