"""Keeps every old import path working. An old name gives the very module that took its place."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "models.anchors": "models.detection.anchors",
    "models.applications": "models.networks.applications",
    "models.assignment": "models.weights.loading",
    "models.average_precision": "models.detection.average_precision",
    "models.blocks": "models.networks.blocks",
    "models.boxes": "models.detection.boxes",
    "models.calibration": "models.detection.calibration",
    "models.calibration_net": "models.networks.calibration_net",
    "models.densenet": "models.networks.densenet",
    "models.detection_loss": "models.detection.loss",
    "models.faceboxes": "models.networks.faceboxes",
    "models.fast_layers": "models.layers.fast",
    "models.keras_weights": "models.weights.keras_files",
    "models.mobilenet": "models.networks.mobilenet",
    "models.nms": "models.detection.nms",
    "models.resnet": "models.networks.resnet",
    "models.small_cnn": "models.networks.small_cnn",
    "models.timm_weights": "models.weights.timm_files",
    "models.tracing": "models.layers.xla",
    "models.vgg": "models.networks.vgg",
    "models.winograd": "models.layers.winograd",
}


class _Redirect(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_name(name) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_new_name(module.__name__))


def install() -> None:
    # First, or the children of a moved package would be loaded a second time under their old names.
    sys.meta_path.insert(0, _Redirect())
    for package in ("", ".data", ".data.formats", ".models"):
        module = importlib.import_module(__package__ + package)
        vars(module)["__getattr__"] = old_attributes(module.__name__)


def old_attributes(package: str) -> Callable[[str], ModuleType]:
    """A package's `__getattr__`, for scripts that write `tapewright.recipes` after only `import tapewright`."""

    def attribute(name: str) -> ModuleType:
        if not _new_name(f"{package}.{name}"):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(f"{package}.{name}")

    return attribute


def _new_name(name: str) -> str:
    """Empty if it has not moved."""
    root, _, old = name.partition(".")
    return f"{root}.{MOVED[old]}" if root == __package__ and old in MOVED else ""
