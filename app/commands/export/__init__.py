"""`tapewright export`."""

from __future__ import annotations

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config import Config
from ...config.commands import ExportOptions
from ...data.errors import doubt
from ...errors import TapewrightError, UsageError
from ...results import Result
from ...run.folder import RunFolder, StoredRun
from ...runtime import hushed
from ...safety.guard import Guard
from ...safety.outputs import NO_ROOM, Output
from ..common import find_run
from .destination import BESIDE_A_FILE, Destination
from .formats import FORMATS

if TYPE_CHECKING:
    from ...assembly.trained_run import TrainedRun

log = logging.getLogger(__name__)

# In float32 every image must be within this. Quantising moves a doubtful image far, so there the mean must be.
TOLERANCES = {None: 1e-3, "float16": 0.02, "int8": 0.1}
UNSHRUNK_TOLERANCE = TOLERANCES["int8"]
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
    output = _output(options, name, folder)

    import tensorflow as tf

    # After training in this process a GPU is the default, where float32 products have fewer bits.
    with tf.device("CPU:0"):
        return _export(options, name, output, folder, stored)


def _export(options: ExportOptions, name: str, output: Output, folder: RunFolder, stored: StoredRun) -> ExportResult:
    from ...assembly.inputs.memory import refuse_impossible_part
    from ...assembly.inputs.preprocess_check import check_preprocess
    from ...assembly.trained_run import TrainedRun
    from ..predict.predictor import Predictor
    from . import comparison, examples
    from .serving import Serving

    kind = FORMATS[name]
    trained = TrainedRun.open(folder, stored, options.checkpoint, tta=options.tta, image_size=options.image_size)
    if options.score_threshold is not None:
        trained.task.keep_scores_from(options.score_threshold)
    calibration = examples.for_calibrating(trained, options).pictures if options.quantize == "int8" else []
    origin, source, images, unshrunk = examples.for_checking(trained, options)
    check_preprocess(trained.task, source, options.accept)
    predictor, model = Predictor(trained, 1), trained.model(portable=True)
    refuse_impossible_part(model, trained.task, examples.CHECKED, training=False)
    serving = Serving(trained.task, model, options.quantize, calibration)

    destination = Destination(output.path, is_folder=not kind.suffix)
    with output.drafting() as beside, tempfile.TemporaryDirectory(prefix="tapewright-") as scratch:
        # TensorFlow reads a SavedModel's path as a glob, so it is written and checked away from the user's folders.
        draft, final = (
            replace(destination, path=Path(scratch, f"draft{kind.suffix}")),
            replace(destination, path=beside),
        )
        log.info("Writing step %d as %s.", trained.checkpoint.step, name)
        with _converting(f"The model cannot be written as {name}"):
            kind.code().write(serving, draft.path)
        log.info("Checking it in %s.", kind.runtime)
        with _converting(f"The export does not run in {kind.runtime}, so it was not kept"):
            loaded = kind.code().load(draft.path)
            gaps = comparison.differences(loaded, predictor, images)
            outputs, latency = sorted(loaded(images[0][None])), comparison.latency_ms(loaded, images[0])
            shrinking = comparison.shrinking(loaded, predictor, unshrunk)
        _require_agreement(float(gaps.mean() if options.quantize else gaps.max()), options.quantize, origin)
        _question_shrinking(shrinking, trained.task.config.with_values(accept=options.accept))
        draft.copy_to(final)
        final.write_manifest(_facts(trained, name, options.quantize, outputs))
        size = draft.size()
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
    if options.quantize and name != "tflite":
        raise UsageError(f"--quantize is for TFLite, not {name}. Add --format=tflite, or leave it out.")
    return name


def _output(options: ExportOptions, name: str, folder: RunFolder) -> Output:
    suffix = FORMATS[name].suffix
    own_name = "-".join(filter(None, ["model", options.quantize])) + suffix if suffix else name
    path = Path(options.output) if options.output else folder.path / "export" / own_name
    guard, kind = Guard(options, folder), Destination(Path(os.path.realpath(path)), not suffix).kind()
    return (
        guard.output_file("output", path, kind, BESIDE_A_FILE) if suffix else guard.output_folder("output", path, kind)
    )


@contextmanager
def _converting(failure: str) -> Iterator[None]:
    """Converters and runtimes are noisy, and fail with any kind of error and pages of text."""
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


def _question_shrinking(difference: float | None, config: Config) -> None:
    """An export cannot shrink its images. `difference` is what that costs, if any example was large enough to tell."""
    from ...assembly.datasets.reading import refuse_unaccepted

    advice = f"yours to a short side of {config.shrink_to} first"
    if difference is not None and not difference <= UNSHRUNK_TOLERANCE:
        what = f"an export cannot shrink images, and unshrunk ones change its answers by {difference:.2g} in the mean"
        refuse_unaccepted([doubt("shrink_to", f"--shrink_to={config.shrink_to}", f"{what}. Shrink {advice}")], config)
    elif difference is not None:
        log.info("Without --shrink_to, answers differ by %.2g in the mean. To match, shrink %s.", difference, advice)
    elif config.shrink_to:
        log.warning("The run shrinks images larger than these examples, and an export cannot. Shrink %s.", advice)


def _require_agreement(difference: float, quantize: str | None, origin: str) -> None:
    if not difference <= TOLERANCES[quantize]:
        remedy = {"int8": "Use --quantize=float16", "float16": "Leave out --quantize"}.get(quantize or "")
        raise TapewrightError(
            f"The export disagrees with the checkpoint on {origin}: the difference is {difference:.2g}, and "
            f"{TOLERANCES[quantize]:g} is allowed. It was not kept. {remedy or 'Try another --format'}."
        )


def _without_folder(code: str) -> str:
    return os.path.basename(code) if os.path.isabs(code) else code


def _facts(trained: TrainedRun, name: str, quantize: str | None, outputs: list[str]) -> dict[str, Any]:
    config = trained.task.config
    return {
        "format": name,
        "quantize": quantize,
        "task": _without_folder(config.task),
        "model": _without_folder(config.model or ""),
        "step": trained.checkpoint.step,
        "input": {"name": "images", "dtype": "uint8", "shape": ["batch", "height", "width", 3], "channels": "RGB"},
        "image_size": list(config.size),
        **trained.task.image_facts(),
        "tta": trained.tta,
        "shrink_to": config.shrink_to or None,
        "outputs": outputs,
        "class_names": list(trained.task.class_names),
        **trained.task.export_facts(),
    }
