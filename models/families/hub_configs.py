"""Reads the config.json that timm or transformers saves beside its weights. What we cannot build is refused by name."""

import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import ModelError
from . import hub
from .architectures import Architecture, ConvNeXt, DenseNet161, EfficientNet, MobileNetV3, ResNet, ViT

IMAGENET_STATISTICS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
UNCROPPED_SIDE = 384  # From this size on, transformers' ConvNeXt processor ignores its crop_pct.
WE_HAVE = "ViT, DeiT, DINOv2, ConvNeXt, ResNet, DenseNet-161, MobileNetV3 and EfficientNet"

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


Result = TypeVar("Result")


class _Unsupported(Exception):
    """An architecture or an option that we cannot build. Its text names it."""


def _explained(read: Callable[["HubConfig"], Result]) -> Callable[["HubConfig"], Result]:
    """Turns whatever a method raises for a strange config into a `ModelError` that names the config."""

    @functools.wraps(read)
    def explained(config: "HubConfig") -> Result:
        try:
            return read(config)
        except _Unsupported as lack:
            raise ModelError(
                f"{config.origin} has {lack}, which Tapewright lacks. It builds {WE_HAVE} in their usual forms. For "
                "another network, give --model a function of your own."
            ) from None
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            reason = str(error).rstrip(".")
            raise ModelError(f"{config.origin} is not a configuration that we can read: {reason}.") from error

    return explained


@dataclass(frozen=True)
class HubConfig:
    """The configs beside some weights. `preprocessor` is None unless they are transformers', and empty if absent."""

    origin: str
    settings: dict[str, Any]
    preprocessor: dict[str, Any] | None = None

    @property
    def names_architecture(self) -> bool:
        return bool(self.settings.keys() & {"architecture", "model_type"})

    def architecture(self) -> Architecture:
        if not self.names_architecture:
            raise ModelError(
                f"{self.origin} has no config.json of timm's or transformers', so its architecture is not known. "
                "Name the network with --model, and give the weights to --init_from."
            )
        return self._architecture()

    @_explained
    def _architecture(self) -> Architecture:
        return _timm_network(self.settings) if self.preprocessor is None else _transformers_network(self.settings)

    @_explained
    def trained_size(self) -> tuple[int, int] | None:
        """Returns the height and width that a table of positions was made for, or None if none is given."""
        if self.preprocessor is not None:
            return _pair(self.settings.get("image_size", 224))
        size = (self.settings.get("model_args") or {}).get("img_size") or self._timm_data.get("input_size")
        return _pair(size) if size else None

    def usual_side(self) -> int:
        """Returns the preprocessor's size, else the trained one. DINOv2 is trained at 518 px, but used at 224."""
        return max(self._preprocessed_size() or self.trained_size() or (224,))

    @_explained
    def _preprocessed_size(self) -> tuple[int, int] | None:
        get = (self.preprocessor or {}).get
        size = (get("do_center_crop") is not False and get("crop_size")) or get("size")
        return _pair(size) if size else None

    @_explained
    def interpolation(self) -> str | None:
        """Returns `bilinear` or `bicubic`, or None if none is given. Lanczos is nearest to bicubic."""
        given = (self.preprocessor or {}).get("resample", self._timm_data.get("interpolation"))
        return "bicubic" if given in (1, 3, "bicubic", "lanczos") else "bilinear" if given in (2, "bilinear") else None

    @_explained
    def crop_share(self) -> float | None:
        """Returns the centred share of the short side that the weights were evaluated on, or None if none is given."""
        get = (self._timm_data if self.preprocessor is None else self.preprocessor).get
        share = get("crop_pct") or 0
        if self.preprocessor and get("size"):
            side = min(_pair(get("size")))
            if get("crop_size") and get("do_center_crop") is not False:
                share = min(_pair(get("crop_size"))) / side
            elif not share or side >= UNCROPPED_SIDE:
                share = 1
        return max(0.1, min(float(share), 1.0)) if float(share) else None

    @_explained
    def class_names(self) -> list[str]:
        """Returns the names of the head's outputs, if they are given."""
        names = self.settings.get("id2label") or self.settings.get("label_names") or []
        return [str(names.get(str(n)) if isinstance(names, dict) else names[n]) for n in range(len(names))]

    def usual_normalization(self) -> str:
        """Returns the normalisation that is given, else that of the first published networks of its kind."""
        return self.normalization() or ("symmetric" if self.settings.get("model_type") == "vit" else "imagenet")

    @_explained
    def normalization(self) -> str | None:
        """Returns a name or "R,G,B/R,G,B", or None if transformers' weights come without their preprocessor."""
        if self.preprocessor is None:
            return _normalization(*map(self._timm_data.get, ("mean", "std"), IMAGENET_STATISTICS))
        get = self.preprocessor.get
        mean, deviation = (get("image_mean"), get("image_std")) if get("do_normalize", True) else (0, 1)
        scale = 255 * get("rescale_factor", 1 / 255) if get("do_rescale", True) else 255
        return None if mean is None or deviation is None else _normalization(mean, deviation, scale)

    @property
    def _timm_data(self) -> dict[str, Any]:
        return self.settings.get("pretrained_cfg", self.settings)


def read_config(weights: str | Path) -> HubConfig:
    """Reads the configs of `hf://REPO`, or those beside a weights file."""
    origin = str(weights.with_name(CONFIG)) if isinstance(weights, Path) else weights
    fetch = weights.with_name if isinstance(weights, Path) else functools.partial(hub.download, weights)
    settings = _read_object(fetch(CONFIG))
    if "architecture" in settings or "model_type" not in settings:
        return HubConfig(origin, settings)
    is_supported = settings["model_type"] in TRANSFORMERS_KINDS
    return HubConfig(origin, settings, _read_object(fetch(PREPROCESSOR)) if is_supported else {})


def _timm_network(settings: dict[str, Any]) -> Architecture:
    name, arguments = settings["architecture"], settings.get("model_args") or {}
    base = _timm_vit(match) if (match := TIMM_VIT.fullmatch(name)) else TIMM_NETWORKS.get(name)
    if base is None:
        raise _Unsupported(f"the architecture '{name}'")
    for place in (settings, arguments):
        _require(place, global_pool="token" if isinstance(base, ViT) else "avg")
    known, options = TIMM_ARGUMENTS.get(base.FAMILY, {}), {}
    for key, value in arguments.items():
        if key not in known and not TIMM_IGNORED.fullmatch(key):
            raise _Unsupported(f"the option {key}={json.dumps(value)}")
        if option := known.get(key):
            options[option] = _patch(value) if option == "patch" else 0 if value is None else value
    return base.with_options(options)


def _transformers_network(settings: dict[str, Any]) -> Architecture:
    get, kind = settings.get, settings["model_type"]
    if kind not in TRANSFORMERS_KINDS:
        raise _Unsupported(f"the architecture '{kind}'")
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
            raise _Unsupported(f"the option {key}={json.dumps(settings[key])}")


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


def _pair(size: Any) -> tuple[int, int]:
    """Returns height and width, from a side, a list that ends in them, or a dict of them or of the shortest edge."""
    if isinstance(size, dict):
        size = size.get("shortest_edge") or [size["height"], size["width"]]
    height, width = size[-2:] if isinstance(size, list) else (size, size)
    if not all(type(side) is int and 0 < side <= 2**16 for side in (height, width)):
        raise ValueError(f"{size} is not a size")
    return height, width


def _patch(size: Any) -> int:
    height, width = _pair(size)
    if height != width:
        raise _Unsupported(f"patches of {height}×{width}")
    return height


def _normalization(mean: Any, deviation: Any, scale: float = 1) -> str:
    """Returns the statistics as a --normalize. `scale` is what the library's pixels reach, where ours reach 1."""
    statistics = tuple(
        [round(value / scale, 12) if scale != 1 else value for value in (part if isinstance(part, list) else [part])]
        for part in (mean, deviation)
    )
    means, deviations = statistics
    if len(means) not in (1, 3) or len(means) != len(deviations) or not (min(deviations) > 0 and abs(sum(means)) < 1e9):
        raise ValueError(f"{mean} and {deviation} are not the means and deviations of an image's channels")
    if statistics == IMAGENET_STATISTICS:
        return "imagenet"
    return "/".join(",".join(map(str, values)) for values in statistics)


def _read_object(file: Path | None) -> dict[str, Any]:
    try:
        settings = json.loads(file.read_bytes()) if file and file.is_file() else {}
        if not isinstance(settings, dict):
            raise ValueError("it holds no JSON object")
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(
            f"{file} is not a configuration of timm's or transformers': {error}. Fix it or move it away."
        ) from error
    return settings
