"""`tapewright export`."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config.commands import ExportOptions
from ...errors import TapewrightError, UsageError
from ...results import Result
from ...run.folder import RunFolder, StoredRun
from ...runtime import hushed
from ...safety.guard import Guard
from ..common import find_run
from .destination import Destination
from .formats import FORMATS

if TYPE_CHECKING:
    from ...assembly.trained_run import TrainedRun

log = logging.getLogger(__name__)

# In float32 every image must be within this. Quantising moves a doubtful image far, so there the mean must be.
TOLERANCES = {None: 1e-3, "float16": 0.02, "int8": 0.1}
QUOTED_CHARACTERS = 600
MLIR_LOCATION = re.compile(r"<unknown>:0: note: .*|<unknown>:0: error: (loc\(.*?\): )?")


@dataclass(frozen=True)
class ExportResult(Result):
    """What `export` wrote to `output`, and how far its outputs differ from the trained model's on a few images."""

    step: int
    format: str
    quantize: str | None
    output: str
    manifest: str
    outputs: list[str]
    checked_on: str
    examples: int
    max_difference: float
    mean_difference: float
    size_bytes: int
    latency_ms: float  # For one image of `latency_size` (height, width), on the CPU.
    latency_size: list[int]

    def describe(self) -> str:
        height, width = self.latency_size
        lines = {
            "Export": f"{self.output} (step {self.step})",
            "Manifest": self.manifest,
            "Outputs": ", ".join(self.outputs),
            "Difference": f"at most {self.max_difference:.2g}, mean {self.mean_difference:.2g}, from the checkpoint "
            f"on {self.examples} examples of {self.checked_on}",
            "Size": f"{self.size_bytes / 1e6:.3g} MB",
            "Latency": f"{self.latency_ms:.3g} ms for one {height}×{width} image in {FORMATS[self.format].runtime}",
        }
        return "\n".join(f"{title:<12}{text}" for title, text in lines.items())


def run(options: ExportOptions) -> ExportResult:
    name = _format_name(options)
    FORMATS[name].require_extra()
    folder, stored = find_run(options)
    destination = _destination(options, name, folder)
    destination.refuse_other_content()

    import tensorflow as tf

    # After training in this process a GPU is the default, where float32 products have fewer bits.
    with tf.device("CPU:0"):
        return _export(options, name, destination, folder, stored)


def _export(
    options: ExportOptions, name: str, destination: Destination, folder: RunFolder, stored: StoredRun
) -> ExportResult:
    from ...assembly.trained_run import TrainedRun
    from ..predict.predictor import Predictor
    from . import comparison, examples
    from .serving import Serving

    kind = FORMATS[name]
    trained = TrainedRun.open(folder, stored, options.checkpoint, tta=options.tta, image_size=options.image_size)
    threshold = trained.task.best_threshold if options.score_threshold is None else options.score_threshold
    if threshold is not None:
        trained.task.keep_scores_from(threshold)
    if short_side := trained.task.config.shrink_to:
        log.warning("The run shrank its images, and an export cannot. Shrink yours to a short side of %d.", short_side)
    calibration = examples.for_calibrating(trained, options).pictures if options.quantize == "int8" else []
    origin, images = examples.for_checking(trained, options)
    serving = Serving(trained.task, trained.model(portable=True), options.quantize, calibration)
    predictor = Predictor(trained, 1)

    with destination.staged(kind.suffix) as draft:
        log.info("Writing step %d as %s.", trained.checkpoint.step, name)
        with _converting(f"The model cannot be written as {name}"):
            kind.code().write(serving, draft.path)
        log.info("Checking it in %s.", kind.runtime)
        with _converting(f"The export does not run in {kind.runtime}, so it was not kept"):
            loaded = kind.code().load(draft.path)
            gaps = comparison.differences(loaded, predictor, images)
            outputs, latency = sorted(loaded(images[0][None])), comparison.latency_ms(loaded, images[0])
        _require_agreement(float(gaps.mean() if options.quantize else gaps.max()), options.quantize, origin)
        draft.write_manifest(_facts(trained, name, options.quantize, outputs))
    if destination.is_folder and "[" in str(destination.path):
        log.warning(
            "TensorFlow loads no SavedModel by a path with brackets. Move it, or load it from inside its folder."
        )
    return ExportResult(
        step=trained.checkpoint.step,
        format=name,
        quantize=options.quantize,
        output=str(destination.path),
        manifest=str(destination.manifest),
        outputs=outputs,
        checked_on=origin,
        examples=len(gaps),
        max_difference=float(gaps.max()),
        mean_difference=float(gaps.mean()),
        size_bytes=destination.size(),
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
    if options.quantize and name != "tflite":
        raise UsageError(f"--quantize is for TFLite, not {name}. Add --format=tflite, or leave it out.")
    return name


def _destination(options: ExportOptions, name: str, folder: RunFolder) -> Destination:
    suffix = FORMATS[name].suffix
    own_name = "-".join(filter(None, ["model", options.quantize])) + suffix if suffix else name
    path = Path(options.output) if options.output else folder.path / "export" / own_name
    guard = Guard(options, folder)
    return Destination(guard.file("output", path) if suffix else guard.folder("output", path), is_folder=not suffix)


@contextmanager
def _converting(failure: str) -> Iterator[None]:
    """Converters and runtimes are noisy, and fail with any kind of error and pages of text."""
    with hushed():
        try:
            yield
            return
        except (TapewrightError, OSError, MemoryError) as error:
            cause: Exception = error
            known = True
        except Exception as error:
            cause, known = error, False
    if known:
        raise cause
    quoted = " ".join(MLIR_LOCATION.sub("", str(cause)).split())[:QUOTED_CHARACTERS]
    raise TapewrightError(
        f"{failure}: {type(cause).__name__}: {quoted}\n"
        "Try another --format. TF_CPP_MIN_LOG_LEVEL=0 shows the converter's own log."
    ) from cause


def _require_agreement(difference: float, quantize: str | None, origin: str) -> None:
    if not difference <= TOLERANCES[quantize]:
        remedy = {"int8": "Use --quantize=float16", "float16": "Leave out --quantize"}.get(quantize or "")
        raise TapewrightError(
            f"The export disagrees with the checkpoint on {origin}: the difference is {difference:.2g}, and "
            f"{TOLERANCES[quantize]:g} is allowed. It was not kept. {remedy or 'Try another --format'}."
        )


def _facts(trained: TrainedRun, name: str, quantize: str | None, outputs: list[str]) -> dict[str, Any]:
    config = trained.task.config
    return {
        "format": name,
        "quantize": quantize,
        "task": config.task,
        "model": config.model,
        "step": trained.checkpoint.step,
        "input": {"name": "images", "dtype": "uint8", "shape": ["batch", "height", "width", 3], "channels": "RGB"},
        "image_size": list(config.size),
        "tta": trained.tta,
        "shrink_to": config.shrink_to or None,
        "outputs": outputs,
        "class_names": list(trained.task.class_names),
        **trained.task.export_facts(),
    }
