"""Keeps every old import path working. An old name gives the very module that took its place."""

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "assemble": "assembly.job",
    "benching": "commands.bench",
    "benching.costs": "commands.bench.costs",
    "benching.flops": "commands.bench.flops",
    "benching.measure": "commands.bench.measure",
    "benching.stopwatch": "commands.bench.stopwatch",
    "benching.sweep": "commands.bench.sweep",
    "benching.verdict": "commands.bench.verdict",
    "cadence": "assembly.intervals",
    "checking": "commands.check.inspection",
    "command_inputs": "safety.inputs",
    "config_file": "config.files",
    "continuation": "training.resume",
    "data.bad_examples": "data.pipeline.bad_examples",
    "data.blank": "data.images.blank",
    "data.cache": "data.pipeline.cache",
    "data.class_names": "data.formats.class_names",
    "data.decode": "data.images.decode",
    "data.discovery": "data.formats.discovery",
    "data.files": "data.io.files",
    "data.formats.box_columns": "data.formats.tables.box_columns",
    "data.formats.box_tables": "data.formats.detection.box_tables",
    "data.formats.boxes": "data.formats.detection.annotations",
    "data.formats.coco": "data.formats.detection.coco",
    "data.formats.column_words": "data.formats.tables.column_words",
    "data.formats.columns": "data.formats.tables.columns",
    "data.formats.cub": "data.formats.tables.cub",
    "data.formats.face_lists": "data.formats.detection.face_lists",
    "data.formats.json_lines": "data.formats.tables.json_lines",
    "data.formats.label_files": "data.formats.tables.label_files",
    "data.formats.layout": "data.formats.tables.layout",
    "data.formats.lists": "data.formats.tables.lists",
    "data.formats.one_hot": "data.formats.tables.one_hot",
    "data.formats.pack_manifest": "data.formats.records.pack_manifest",
    "data.formats.pictures": "data.formats.unlabelled",
    "data.formats.record_features": "data.formats.records.features",
    "data.formats.record_index": "data.formats.records.index",
    "data.formats.record_names": "data.formats.records.names",
    "data.formats.records.pack": "data.pack",
    "data.formats.table": "data.formats.tables.dialect",
    "data.formats.tfrecord": "data.formats.records.tfrecord",
    "data.formats.voc": "data.formats.detection.voc",
    "data.formats.yolo": "data.formats.detection.yolo",
    "data.formats.yolo_config": "data.formats.detection.yolo_config",
    "data.formats.yolo_lines": "data.formats.detection.yolo_lines",
    "data.importer": "data.formats.importer",
    "data.label_doubts": "data.formats.label_doubts",
    "data.mixing": "data.transforms.mixing",
    "data.normalization": "data.transforms.normalization",
    "data.order": "data.pipeline.order",
    "data.pixels": "data.images.pillow",
    "data.record_files": "data.formats.records.container",
    "data.record_images": "data.images.records",
    "data.scan": "data.images.scan",
    "data.stream": "data.pipeline.stream",
    "data.text": "data.io.text",
    "data.user_cache": "data.io.user_cache",
    "data.writing": "data.io.writing",
    "datasets": "assembly.datasets",
    "declared_split": "assembly.declared_split",
    "devices": "assembly.devices",
    "drawing": "tasks.drawing",
    "exporting": "commands.export",
    "exporting.comparison": "commands.export.comparison",
    "exporting.destination": "commands.export.destination",
    "exporting.examples": "commands.export.examples",
    "exporting.formats": "commands.export.formats",
    "exporting.keras_file": "commands.export.keras_file",
    "exporting.onnx_file": "commands.export.onnx_file",
    "exporting.saved_model": "commands.export.saved_model",
    "exporting.serving": "commands.export.serving",
    "exporting.tflite_file": "commands.export.tflite_file",
    "findings": "training.worst_examples",
    "guard": "safety.guard",
    "journal": "run.metrics_writer",
    "mending": "assembly.mending",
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
    "networks": "assembly.model",
    "observers": "training.observers",
    "options": "config.commands",
    "portable": "tasks.serving",
    "portable.detection": "tasks.serving.detection",
    "portable.pictures": "tasks.serving.preprocessing",
    "predicting": "commands.predict",
    "predicting.frozen": "commands.predict.frozen",
    "predicting.gallery": "commands.predict.gallery",
    "predicting.inputs": "commands.predict.inputs",
    "predicting.pipeline": "commands.predict.pipeline",
    "predicting.predictor": "commands.predict.predictor",
    "predicting.writers": "commands.predict.writers",
    "rate_sweep": "commands.find_lr.range_test",
    "recipes": "config.recipes",
    "reporting.evidence": "reporting.findings",
    "reporting.story": "reporting.run_history",
    "reporting.wording": "reporting.formatting",
    "run_folder": "run.folder",
    "saved": "run.checkpoints",
    "settings": "config.fields",
    "stored_run": "run.stored",
    "streams": "assembly.streams",
    "tasks.serving.pictures": "tasks.serving.preprocessing",
    "trained": "assembly.trained_run",
    "trust": "safety.trust",
    "unused": "assembly.unused",
    "values": "config.parsers",
}


class _Redirect(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if _new_name(name) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_new_name(module.__name__))


def install() -> None:
    # First, or the children of a moved package would be loaded a second time under their old names.
    sys.meta_path.insert(0, _Redirect())
    for package in (".data", ".data.formats", ".models"):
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
