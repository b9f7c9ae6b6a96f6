"""The table of formats. Each has a file here with `write` and `load`, which is imported only when it is used."""

import importlib
import importlib.util
from types import ModuleType
from typing import NamedTuple

from ...errors import UsageError


class Format(NamedTuple):
    """An export format: the module that writes it, and the packages that it `needs` from which `extra`."""

    module: str
    suffix: str  # Empty for a folder.
    runtime: str
    extra: str = ""
    needs: tuple[str, ...] = ()

    def require_extra(self) -> None:
        if missing := [package for package in self.needs if importlib.util.find_spec(package) is None]:
            raise UsageError(
                f"Writing and checking a {self.suffix} file needs {' and '.join(missing)}. "
                f"In Tapewright's checkout, run: pip install '.[{self.extra}]'"
            )

    def code(self) -> ModuleType:
        return importlib.import_module(f".{self.module}", __package__)


FORMATS = {
    "saved_model": Format("saved_model", "", "TensorFlow"),
    "tflite": Format("tflite_file", ".tflite", "LiteRT", "litert", ("ai_edge_litert",)),
    "onnx": Format("onnx_file", ".onnx", "ONNX Runtime", "onnx", ("tf2onnx", "onnxruntime")),
    "keras": Format("keras_file", ".keras", "Keras"),
}
