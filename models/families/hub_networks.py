"""From the settings in a config.json of timm's or transformers' to one of our architectures."""

import json
import re
from typing import Any

from .architectures import Architecture, ConvNeXt, DenseNet161, EfficientNet, MobileNetV3, ResNet, ViT

TRANSFORMERS_KINDS = ("vit", "deit", "dinov2", "dinov2_with_registers", "convnext", "resnet")
TIMM_VIT = re.compile(
    r"(?P<kind>vit|deit|deit3)_(?P<size>tiny|small|base|large)(?P<distilled>_distilled)?_patch(?P<patch>\d+)"
    r"_(?:224|384|(?P<registers>reg4_)?(?P<dinov2>dinov2))"
)
VIT_SIZES = {"tiny": (192, 12, 3), "small": (384, 12, 6), "base": (768, 12, 12), "large": (1024, 24, 16)}
TIMM_NETWORKS: dict[str, Architecture] = {
    **{
        f"convnext_{size}": ConvNeXt((width, 2 * width, 4 * width, 8 * width), (outer, outer, third, outer))
        for size, (width, outer, third) in {
            **{"atto": (40, 2, 6), "femto": (48, 2, 6), "pico": (64, 2, 6), "nano": (80, 2, 8), "tiny": (96, 3, 9)},
            **{"small": (96, 3, 27), "base": (128, 3, 27), "large": (192, 3, 27), "xlarge": (256, 3, 27)},
        }.items()
    },
    "resnet18": ResNet((2, 2, 2, 2), bottleneck=False),
    "resnet34": ResNet(bottleneck=False),
    "resnet50": ResNet(),
    "resnet101": ResNet((3, 4, 23, 3)),
    "resnet152": ResNet((3, 8, 36, 3)),
    "densenet161": DenseNet161(),
    **{f"mobilenetv3_small_{percent:03}": MobileNetV3(False, percent / 100) for percent in (50, 75, 100)},
    **{f"mobilenetv3_large_{percent:03}": MobileNetV3(True, percent / 100) for percent in (75, 100)},
    **{
        f"efficientnet_b{number}": EfficientNet(*factors)
        for number, factors in enumerate(((1, 1), (1, 1.1), (1.1, 1.2), (1.2, 1.4), (1.4, 1.8), (1.6, 2.2)))
    },
}
# From an argument of timm's to our option. None is for one that only changes how the weights are stored.
TIMM_ARGUMENTS: dict[str, dict[str, str | None]] = {
    "vit": {
        **{"embed_dim": "width", "depth": "depth", "num_heads": "heads", "mlp_ratio": "mlp_ratio"},
        **{"patch_size": "patch", "qkv_bias": "qkv_bias", "init_values": "layer_scale"},
        **dict.fromkeys(("img_size", "dynamic_img_size", "no_embed_class")),
    },
    "convnext": {
        **{"dims": "widths", "depths": "depths", "patch_size": "patch", "ls_init_value": "layer_scale"},
        "conv_mlp": None,
    },
    "resnet": {"layers": "depths"},
}
TIMM_IGNORED = re.compile(r"num_classes|in_chans|global_pool|(\w+_)?drop_(\w+_)?rate")


class Unsupported(Exception):
    """An architecture or an option that we cannot build. Its text names it."""


def timm_network(settings: dict[str, Any]) -> Architecture:
    """Returns the architecture of a config of timm's."""
    name, arguments = settings["architecture"], settings.get("model_args") or {}
    base = _timm_vit(match) if (match := TIMM_VIT.fullmatch(name)) else TIMM_NETWORKS.get(name)
    if base is None:
        raise Unsupported(f"the architecture '{name}'")
    for place in (settings, arguments):
        _require(place, global_pool="token" if isinstance(base, ViT) else "avg")
    known, options = TIMM_ARGUMENTS.get(base.FAMILY, {}), {}
    for key, value in arguments.items():
        if key not in known and not TIMM_IGNORED.fullmatch(key):
            raise Unsupported(f"the option {key}={json.dumps(value)}")
        if option := known.get(key):
            options[option] = _patch(value) if option == "patch" else 0 if value is None else value
    return base.with_options(options)


def transformers_network(settings: dict[str, Any]) -> Architecture:
    """Returns the architecture of a config of transformers'."""
    get, kind = settings.get, settings["model_type"]
    if kind not in TRANSFORMERS_KINDS:
        raise Unsupported(f"the architecture '{kind}'")
    _require(settings, auto_map=None, quantization_config=None, hidden_act="relu" if kind == "resnet" else "gelu")
    if kind == "resnet":
        return _transformers_resnet(settings)
    if kind == "convnext":
        stages = {"widths": get("hidden_sizes"), "depths": get("depths")}
        return ConvNeXt(
            patch=_patch(get("patch_size", 4)),
            layer_scale=get("layer_scale_init_value", 1e-6),
            epsilon=get("layer_norm_eps", 1e-12),
        ).with_options({name: value for name, value in stages.items() if value})
    return _transformers_vit(settings)


def _require(settings: dict[str, Any], **only: Any) -> None:
    """Refuses a setting that is given, and has another value than the one that we can build."""
    for key, value in only.items():
        if settings.get(key) not in (None, value):
            raise Unsupported(f"the option {key}={json.dumps(settings[key])}")


def _timm_vit(name: re.Match[str]) -> ViT:
    return ViT(
        *VIT_SIZES[name["size"]],
        patch=int(name["patch"]),
        tokens=2 if name["distilled"] else 5 if name["registers"] else 1,
        pool="two_tokens" if name["distilled"] else "token",
        layer_scale=1e-5 if name["dinov2"] else 1e-6 if name["kind"] == "deit3" else 0,
    )


def _transformers_vit(settings: dict[str, Any]) -> ViT:
    """Returns the ViT of a config, with transformers' own defaults for the keys that it leaves out."""
    get, kind = settings.get, settings["model_type"]
    _require(settings, use_swiglu_ffn=False, pruned_heads={})
    width = get("hidden_size", 768)
    common = {"width": width, "depth": get("num_hidden_layers", 12), "heads": get("num_attention_heads", 12)}
    common |= {"patch": _patch(get("patch_size", 14 if kind == "dinov2" else 16)), "qkv_bias": get("qkv_bias", True)}
    if kind.startswith("dinov2"):
        return ViT(
            **common,
            mlp_ratio=get("mlp_ratio", 4),
            tokens=1 if kind == "dinov2" else 1 + get("num_register_tokens", 4),
            pool="token_and_mean",
            layer_scale=get("layerscale_value") or 1.0,
            epsilon=get("layer_norm_eps", 1e-6),
        )
    with_teacher = "DeiTForImageClassificationWithTeacher" in (get("architectures") or ())
    return ViT(
        **common,
        mlp_ratio=get("intermediate_size", 3072) / width,
        tokens=2 if kind == "deit" else 1,
        pool="two_tokens" if with_teacher else "token",
        epsilon=get("layer_norm_eps", 1e-12),
    )


def _transformers_resnet(settings: dict[str, Any]) -> ResNet:
    bottleneck = {"bottleneck": True, "basic": False}[settings.get("layer_type", "bottleneck")]
    depths = tuple(settings.get("depths", (3, 4, 6, 3)))
    _require(
        {"hidden_sizes": [256, 512, 1024, 2048]} | settings,
        embedding_size=64,
        hidden_sizes=[(256 if bottleneck else 64) * 2**stage for stage in range(len(depths))],
        downsample_in_first_stage=False,
        downsample_in_bottleneck=False,
    )
    return ResNet(depths, bottleneck)


def height_and_width(size: Any) -> tuple[int, int]:
    """Returns height and width, from a side, a list that ends in them, or a dict of them or of the shortest edge."""
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    height, width = size[-2:] if isinstance(size, list) else (size, size)
    if not all(type(side) is int and 0 < side <= 2**16 for side in (height, width)):
        raise ValueError(f"{size} is not a size")
    return height, width


def _patch(size: Any) -> int:
    height, width = height_and_width(size)
    if height != width:
        raise Unsupported(f"patches of {height}×{width}")
    return height
