"""Reads the config.json that timm or transformers saves beside its weights. What we cannot build is refused by name."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import ModelError
from . import hub
from .architectures import Architecture
from .hub_networks import TRANSFORMERS_KINDS, Unsupported, height_and_width, timm_network, transformers_network

IMAGENET_STATISTICS = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
UNCROPPED_SIDE = 384  # From this size on, transformers' ConvNeXt processor ignores its crop_pct.
WE_HAVE = "ViT, DeiT, DINOv2, ConvNeXt, ResNet, DenseNet-161, MobileNetV3 and EfficientNet"


Result = TypeVar("Result")


def _explained(read: Callable[["HubConfig"], Result]) -> Callable[["HubConfig"], Result]:
    """Turns whatever a method raises for a strange config into a `ModelError` that names the config."""

    @functools.wraps(read)
    def explained(config: "HubConfig") -> Result:
        try:
            return read(config)
        except Unsupported as lack:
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
        return timm_network(self.settings) if self.preprocessor is None else transformers_network(self.settings)

    @_explained
    def trained_size(self) -> tuple[int, int] | None:
        """Returns the height and width that a table of positions was made for, or None if none is given."""
        if self.preprocessor is not None:
            return height_and_width(self.settings.get("image_size", 224))
        size = (self.settings.get("model_args") or {}).get("img_size") or self._timm_data.get("input_size")
        return height_and_width(size) if size else None

    def usual_side(self) -> int:
        """Returns the preprocessor's size, else the trained one. DINOv2 is trained at 518 px, but used at 224."""
        return max(self._preprocessed_size() or self.trained_size() or (224,))

    @_explained
    def _preprocessed_size(self) -> tuple[int, int] | None:
        get = (self.preprocessor or {}).get
        size = (get("do_center_crop") is not False and get("crop_size")) or get("size")
        return height_and_width(size) if size else None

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
            side = min(height_and_width(get("size")))
            if get("crop_size") and get("do_center_crop") is not False:
                share = min(height_and_width(get("crop_size"))) / side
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
