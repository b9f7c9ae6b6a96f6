"""`tapewright export`."""

from __future__ import annotations

import importlib.util
import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ...config.commands import ExportOptions
from ...errors import TapewrightError, UsageError
from ...results import Result
from ...run.folder import RunFolder
from ...run.stored import StoredRun
from ...runtime import hushed
from ...safety.guard import Guard
from ...safety.outputs import NO_ROOM, Output
from ..common import find_run
from .destination import BESIDE_A_FILE, Destination

if TYPE_CHECKING:
    from ...assembly.trained_run import TrainedRun

log = logging.getLogger(__name__)

QUOTED_CHARACTERS = 600
MLIR_LOCATION = re.compile(r"<unknown>:0: note: .*|<unknown>:0: error: (loc\(.*?\): )?")


class Format(NamedTuple):
    """An export format: its `module` with `write` and `load`, and the packages that it `needs` from which `extra`."""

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


@dataclass(frozen=True)
class ExportResult(Result):
    """What `export` wrote to `output`, and how far its outputs differ from the trained model's on a few images."""

    step: int
    format: str
    quantize: str | None
    output: str
    manifest: str
    input: str  # What the export takes, and what its caller does first.
    outputs: list[str]
    checked_on: str
    examples: int
    max_difference: float
    mean_difference: float
    accuracy_lost: float | None  # Of a classifier: an estimate from the checkpoint's own probabilities.
    size_bytes: int
    latency_ms: float  # For one image of `latency_size` (height, width), on the CPU.
    latency_size: list[int]

    def describe(self) -> str:
        (height, width), lost = self.latency_size, self.accuracy_lost
        lines = {
            "Export": f"{self.output} (step {self.step})",
            "Manifest": self.manifest,
            "Input": self.input,
            "Outputs": ", ".join(self.outputs),
            "Difference": f"at most {self.max_difference:.2g}, mean {self.mean_difference:.2g}, from the checkpoint "
            f"on {self.examples} examples of {self.checked_on}",
            **({"Accuracy": f"about {lost:.3f} lower"} if self.quantize and lost is not None else {}),
            "Size": f"{self.size_bytes / 1e6:.3g} MB",
            "Latency": f"{self.latency_ms:.3g} ms for one {height}×{width} image in {FORMATS[self.format].runtime}",
        }
        return "\n".join(f"{title:<12}{text}" for title, text in lines.items())


def run(options: ExportOptions) -> ExportResult:
    name = _format_name(options)
    FORMATS[name].require_extra()
    if options.quantize == "int8":  # ONNX's is made from TFLite's.
        FORMATS["tflite"]._replace(suffix=FORMATS[name].suffix).require_extra()
    folder, stored = find_run(options)
    output = _output(options, name, folder)

    import tensorflow as tf

    # After training in this process a GPU is the default, where float32 products have fewer bits.
    with tf.device("CPU:0"):
        return _export(options, name, output, folder, stored)


def _export(options: ExportOptions, name: str, output: Output, folder: RunFolder, stored: StoredRun) -> ExportResult:
    from ...assembly.inputs.memory import refuse_impossible_part
    from ...assembly.inputs.preprocess_check import check_preprocess
    from ...assembly.inputs.streams import decoder_of
    from ...assembly.predictor import Predictor
    from ...assembly.trained_run import TrainedRun
    from ...tasks.serving.preprocessing import FIXED_SHAPES
    from . import comparison, examples, inputs
    from .serving import Servable, switched

    kind, fixed = FORMATS[name], options.input_size
    trained = TrainedRun.open(folder, stored, options.checkpoint, tta=options.tta, image_size=options.image_size)
    task = trained.task
    if options.score_threshold is not None:
        task.keep_scores_from(options.score_threshold, exporting=True)
    if not options.nms:
        task.keep_all_boxes()
    calibration = [inputs.fitted(task, picture, fixed) for picture in examples.for_calibrating(trained, options)]
    checked = examples.for_checking(trained, options)
    images = [inputs.fitted(task, picture, fixed) for picture in checked.pictures]
    unshrunk = [] if fixed else examples.unshrunk(task, checked)
    check_preprocess(task, checked.source, options.accept)
    predictor, model = Predictor(trained, 1), trained.model(portable=True)
    refuse_impossible_part(model, task, examples.CHECKED, training=False)

    is_folder = not kind.suffix
    with output.drafting() as beside, tempfile.TemporaryDirectory(prefix="tapewright-") as scratch:
        # TensorFlow reads a SavedModel's path as a glob, so it is written and checked away from the user's folders.
        draft, final = Destination(Path(scratch, f"draft{kind.suffix}"), is_folder), Destination(beside, is_folder)
        log.info("Writing step %d as %s.", trained.checkpoint.step, name)
        with _converting(f"The model cannot be written as {name}"), switched(FIXED_SHAPES, fixed):
            written = kind.code().write(Servable(task, model, options.quantize, calibration, fixed), draft.path)
        log.info("Checking it in %s.", kind.runtime)
        with _converting(f"The export does not run in {kind.runtime}, so it was not kept"):
            loaded = kind.code().load(draft.path)
            gaps = comparison.compare(loaded, predictor, images, bool(fixed))
            outputs, latency = sorted(loaded(images[0][None])), comparison.latency_ms(loaded, images[0])
            shrinking = comparison.shrinking(loaded, predictor, unshrunk)
        comparison.require_agreement(gaps, options.quantize, checked.origin, options.accept)
        comparison.check_shrinking(shrinking, decoder_of(task), fixed, options.accept)
        draft.copy_to(final)
        final.write_manifest(_facts(trained, name, options, outputs) | (written or {}))
        size = draft.size()
    if is_folder and "[" in str(output.path):
        log.warning(
            "TensorFlow loads no SavedModel by a path with brackets. Move it, or load it from inside its folder."
        )
    return ExportResult(
        step=trained.checkpoint.step,
        format=name,
        quantize=options.quantize,
        output=str(output.path),
        manifest=str(Destination(output.path, is_folder).manifest),
        input=inputs.describe(task, fixed),
        outputs=outputs,
        checked_on=checked.origin,
        examples=len(gaps.differences),
        max_difference=float(gaps.differences.max()),
        mean_difference=float(gaps.differences.mean()),
        accuracy_lost=gaps.accuracy_lost,
        size_bytes=size,
        latency_ms=latency,
        latency_size=list(images[0].shape[:2]),
    )


def _format_name(options: ExportOptions) -> str:
    suffix = Path(options.output or "").suffix
    by_ending = next((name for name, kind in FORMATS.items() if kind.suffix and kind.suffix == suffix), None)
    name = options.format or by_ending or "saved_model"
    if options.output and (by_ending not in (None, name) or (name == "keras" and not by_ending)):
        wanted = f"a name that ends in {FORMATS[name].suffix}" if FORMATS[name].suffix else "a folder's name"
        raise UsageError(f"--output={options.output} does not suit --format={name}. Give {wanted}.")
    if options.quantize and name not in ("tflite", "onnx"):
        raise UsageError(f"--quantize is for TFLite and ONNX, not {name}. Add --format=tflite, or leave it out.")
    if not options.nms and options.score_threshold is not None:
        raise UsageError("--nonms gives every box, so --score_threshold has no effect. Leave one of them out.")
    return name


def _output(options: ExportOptions, name: str, folder: RunFolder) -> Output:
    suffix = FORMATS[name].suffix
    size = "{}x{}".format(*options.input_size) if options.input_size else None
    words = ["model" if suffix else name, options.quantize, size, None if options.nms else "nonms"]
    path = Path(options.output) if options.output else folder.path / "export" / ("-".join(filter(None, words)) + suffix)
    guard, kind = Guard(options, folder), Destination(Path(os.path.realpath(path)), not suffix).kind()
    return (
        guard.output_file("output", path, kind, BESIDE_A_FILE) if suffix else guard.output_folder("output", path, kind)
    )


@contextmanager
def _converting(failure: str) -> Iterator[None]:
    """Silences a converter or a runtime, and turns its failure, which may be pages long, into a short message."""
    with hushed():
        try:
            yield
            return
        except Exception as error:
            cause = error
    # TensorFlow and HDF5 give the system's words, but not its number.
    if full := next((words for words in map(os.strerror, NO_ROOM) if words in str(cause)), None):
        raise TapewrightError(
            f"The export's draft cannot be written in {tempfile.gettempdir()}: {full}. Make room, or name another "
            "folder in TMPDIR."
        ) from cause
    if isinstance(cause, TapewrightError | OSError | MemoryError):
        raise cause
    quoted = " ".join(MLIR_LOCATION.sub("", str(cause)).split())[:QUOTED_CHARACTERS]
    raise TapewrightError(
        f"{failure}: {type(cause).__name__}: {quoted}\n"
        "Try another --format. TF_CPP_MIN_LOG_LEVEL=0 shows the converter's own log."
    ) from cause


def _facts(trained: TrainedRun, name: str, options: ExportOptions, outputs: list[str]) -> dict[str, Any]:
    """Returns the manifest. It names the user's code without its folder, since an export is handed on."""
    from ...assembly.inputs.streams import decoder_of
    from ...tasks.serving.hooks import image_facts
    from .inputs import describe

    config, decoder = trained.task.config, decoder_of(trained.task)
    shape = [1, *options.input_size, 3] if options.input_size else ["batch", "height", "width", 3]
    code = {"task": config.task, "model": config.model}
    return {
        "format": name,
        "quantize": options.quantize,
        **{key: os.path.basename(named) if os.path.isabs(named) else named for key, named in code.items()},
        "step": trained.checkpoint.step,
        "input": {"name": "images", "dtype": "uint8", "shape": shape, "channels": "RGB"},
        "description": describe(trained.task, options.input_size),
        "image_size": list(config.size),
        **image_facts(trained.task),
        "tta": trained.tta,
        "decoded_side": decoder.decoded_side or None,
        "shrink_to": decoder.shrink_to or None,
        "outputs": outputs,
        "class_names": list(trained.task.class_names),
        **trained.task.export_facts(),
    }
