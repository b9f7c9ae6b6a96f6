"""The settings of the commands other than `train`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from ..errors import UsageError
from . import parsers as v
from .data_parts import data_sets, folders
from .fields import ARGUMENTS, Settings, setting
from .hints import did_you_mean
from .search import searches
from .train import GROUNDS, PRECISIONS, RESIZES, Config

SWEEPS = ("xla", "precision", "batch_size", "devices")
STEP_GROUPS = ("Run", "Task", "Model", "Data", "Images", "Batch", "Hardware", "Optimizer")
ONLY_FOR_A_RUN = ("stop_after", "allow_change", "cluster", "profile", "steps_per_loop")
FOR_SCORING = ("ignore_regions", "coco_limit", "fit_folds")
OVERWRITE_HELP = "Let an output replace a file that is not an earlier output, or was changed since. Never an input"
VARY_FORM = "write NAME=A,B,C, or 'NAME=A;B;C' if the values hold commas"


def _as_in_train(name: str, group: str, help: str = "") -> Any:
    """Declares a setting with the default and the parser that `train` has for it, and its help unless one is given."""
    known = Config.declared()[name].metadata
    return setting(known["default"], known["parse"], group, help or known["help"])


def variations(value: Any) -> dict[str, list[Any]]:
    """Parses --vary into the values to compare, by setting. A name that is given again gains values.

    It takes `NAME=A,B,C`, a list of those, or a mapping from names to lists of values.
    """
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [
            _name_and_values(v.text(text)) for text in (value if isinstance(value, list | tuple) else [value]) if text
        ]
    varied: dict[str, list[Any]] = {}
    for name, values in pairs:
        if name not in Config.declared():
            raise ValueError(
                f"train has no flag --{name}.{did_you_mean(name, list(Config.declared()))} To vary one, {VARY_FORM}"
            )
        if not (isinstance(values, list | tuple) and values):
            raise ValueError(f"give a list of values for {name}")
        for raw in values:
            try:
                parsed = Config.parse({name: raw})[name]
            except UsageError as error:
                raise ValueError(f"{error} For --vary, {VARY_FORM}") from None
            if parsed not in varied.setdefault(name, []):
                varied[name].append(parsed)
    return varied


def _name_and_values(text: str) -> tuple[str, list[str]]:
    name, _, values = text.removeprefix("--").partition("=")
    if not values:
        raise ValueError(VARY_FORM)
    if ";" in values:
        return name, values.removesuffix(";").split(";")
    # No choice of devices begins with a digit, so gpu:0,gpu:0,1 needs no semicolon.
    return name, re.split(r",(?!\d)" if name == "devices" else ",", values)


def _known_range(value: object) -> tuple[float, float] | str | None:
    return None if value == "auto" else v.value_range(value)


def _short_side(value: object) -> int:
    """Parses `pack`'s --resize. A run's settings may be given too, and their --resize counts as 0."""
    return 0 if value in ("auto", *RESIZES) else v.integer(0, v.LARGEST_SIDE)(value)


def _checkpoint(value: object) -> str:
    try:
        return str(value) if value in ("best", "latest") else str(v.integer(0, 2**62)(value))
    except ValueError:
        raise ValueError("give best, latest or a step") from None


# fmt: off
@dataclass(frozen=True, init=False)
class RunOptions(Settings):
    """The settings that choose a trained model: a run, and one of its checkpoints."""

    model_dir: str | None = setting(None, v.path, "Run", "The run's folder")
    checkpoint: str | None = setting(None, _checkpoint, "Run", "best, latest or a step. Default: best, else latest")
    model: str | None = setting(None, v.model, "Run",
        "FILE.py:FUNCTION: the run's own model function, if it has moved or was never in a file")
    trust_code: bool = setting(False, v.boolean, "Run", "Run the Python that the run's config names")
    image_size: tuple[int, int] | None = setting(None, v.image_size, "Images",
        "N or HxW: run the model at this size, if its weights allow. Default: the size that it trained at")
    tta: str = setting("none", v.choice("none", "flip", "flip_shift"), "Images",
        "Test-time augmentation: none; flip averages over each image and its mirror image; flip_shift over six views, "
        "with shifts of a pixel")


@dataclass(frozen=True, init=False)
class ReadingOptions(RunOptions):
    """The settings that `evaluate` and `predict` share: a trained model, how to read data, and the hardware."""

    data_root: str | None = setting(None, v.path, "Data", "What a list's paths are relative to")
    data_format: str | None = _as_in_train("data_format", "Data")
    image_column: str | None = _as_in_train("image_column", "Data")
    box_format: str | None = _as_in_train("box_format", "Data")
    encoding: str | None = _as_in_train("encoding", "Data")
    accept: tuple[str, ...] = _as_in_train("accept", "Data")
    alpha: str | None = setting(None, v.choice(*GROUNDS), "Data",
        "What lies behind transparent pixels: white, black, grey or drop. Default: the run's")
    pixel_range: tuple[float, float] | str | None = setting(None, _known_range, "Data",
        "LOW,HIGH: the values of a 16-bit or float image that become 0 and 255. Default: the run's")
    data_threads: int = _as_in_train("data_threads", "Data")
    batch_size: int | None = setting(None, v.integer(1, v.LARGEST_BATCH), "Hardware",
        "Images at once. Default: one of the run's micro-batches on each device")
    devices: str = setting("auto", v.text, "Hardware", "auto, gpu:0,1, cpu or cpu:2")
    precision: str = setting("float32", v.choice("auto", *PRECISIONS), "Hardware", ", ".join(("auto", *PRECISIONS)))
    xla: str = _as_in_train("xla", "Hardware")


@dataclass(frozen=True, init=False)
class EvaluateOptions(ReadingOptions):
    """The settings of `evaluate`."""

    val_data: str | None = _as_in_train("val_data", "Data", "The data to score. Default: the run's own validation data")
    split: str = setting("val", v.choice("val", "test"), "Data",
        "val or test: which part to score, of data that has both. test looks in the training data by default")
    val_root: str | None = setting(None, v.path, "Data", "Like --data_root, for --val_data alone")
    train_data: str | tuple[str, ...] | None = setting(
        None, data_sets, "Data", "Where the data is now, if validation was held out of it; all of it, if it was joined"
    )
    masks: str | tuple[str, ...] | None = setting(None, folders, "Data", "Where --train_data's masks are now")
    data_root: str | tuple[str, ...] | None = _as_in_train("data_root", "Data")  # type: ignore[assignment]
    val_masks: str | None = _as_in_train("val_masks", "Data")
    label_column: str | None = _as_in_train("label_column", "Data")
    task_option: Mapping[str, Any] = setting({}, v.options, "Data",
        "KEY=VALUE in place of the run's, such as another table's decimal or separator; repeatable")
    fit_folds: int | None = setting(None, v.integer(1, 100), "Data", f"{Config.help('fit_folds')}. Default: the run's")
    on_bad_example: str | None = setting(None, v.choice("error", "skip"), "Data", "error or skip. Default: the run's")

    def looking_in(self, trained_on: object) -> Self:
        """Returns the settings in which `--split=test` without --val_data names the run's training data."""
        is_open = self.split == "test" and not self.val_data
        return self.with_values(val_data=self.train_data or trained_on) if is_open else self


@dataclass(frozen=True, init=False)
class PredictOptions(ReadingOptions):
    """The settings of `predict`."""

    input: str | None = setting(None, v.path, "Predict", "An image, a folder, a glob or a list")
    output: str | None = setting(None, v.path, "Predict",
        "A .csv or .jsonl file, .json for COCO's results, or .txt for FDDB's. Default: JSON lines on standard output")
    scores: str = setting("top", v.choice("top", "all"), "Predict", "top, or all for a column a class")
    score_threshold: float | None = setting(None, v.real(0, 1), "Predict",
        "The lowest score of a box or tag that is written. Default: what the run found best, else 0.5. "
        ".json and .txt keep the weak boxes too")
    draw: str | None = setting(None, v.path, "Predict", "A folder for images with the predictions drawn")
    embeddings: bool = setting(False, v.boolean, "Predict", "Add each image's embedding: the input of the model's head")
    on_bad_example: str = setting("error", v.choice("error", "skip"), "Predict",
        "If an image is left out: error exits with status 2 once the others are written, and skip with 0")
    overwrite: bool = setting(False, v.boolean, "Predict", OVERWRITE_HELP, role="once")


@dataclass(frozen=True, init=False)
class ExportOptions(RunOptions):
    """The settings of `export`."""

    format: str | None = setting(None, v.choice("saved_model", "tflite", "onnx", "keras"), "Export",
        "saved_model, tflite, onnx or keras. Default: by the ending of --output, else saved_model")
    output: str | None = setting(None, v.path, "Export", "Where to write. Default: in the run's folder, under export/")
    quantize: str | None = setting(None, v.choice("float16", "int8"), "Export",
        "float16 or int8, for tflite and onnx. With --input_size, an int8 tflite is integer throughout")
    input_size: tuple[int, int] | None = setting(None, v.image_size, "Export",
        "N or HEIGHTxWIDTH: take one image of this size, so that all shapes are fixed. At the model's own size the "
        "export does not resize. Default: any batch of any size")
    nms: bool = setting(True, v.boolean, "Export",
        "Suppress a detector's overlapping boxes. --nonms gives every candidate's box and scores")
    score_threshold: float | None = setting(None, v.real(0, 1), "Export",
        "The lowest score of a box or tag that the export gives. Default: the run's own")
    examples: str | None = setting(None, v.path, "Export",
        "Images to check the export on, and to calibrate int8 with. Default: the run's own data")
    accept: tuple[str, ...] = _as_in_train("accept", "Export")
    overwrite: bool = setting(False, v.boolean, "Export", OVERWRITE_HELP, role="once")


@dataclass(frozen=True, init=False)
class ReportOptions(Settings):
    """The settings of `report`."""

    runs: tuple[str, ...] = setting((), v.list_of(v.path), ARGUMENTS, "The runs' folders")
    model_dir: str | None = setting(None, v.path, "Report", "A run, if none is named as an argument")
    output: str | None = setting(None, v.path, "Report",
        "The page to write. Default: report.html; for one run, in its folder")
    overwrite: bool = setting(False, v.boolean, "Report", OVERWRITE_HELP, role="once")


@dataclass(frozen=True, init=False)
class BenchOptions(Config):
    """The settings of `bench`: `train`'s, and how to measure them."""

    GROUPS = ("Bench", *STEP_GROUPS)
    UNLISTED = ONLY_FOR_A_RUN
    HELP: ClassVar = {
        "model_dir": "A run whose settings to measure. Nothing is written to it",
        "train_for": "The length of the run that you plan, in steps (500) or epochs (3ep). bench does not train it",
    }

    seconds: float = setting(6.0, v.real(above=True), "Bench", "How long each of the three rates is measured")
    sweep: tuple[str, ...] = setting((), v.list_of(v.choice(*SWEEPS)), "Bench",
        f"Compare settings, each in a process of its own: any of {','.join(SWEEPS)}")
    vary: Mapping[str, list[Any]] = setting({}, variations, "Bench",
        "NAME=A,B,C: compare these values of any train flag, each in a process of its own; 'NAME=A;B' if they hold "
        "commas. Repeat it to compare every combination")
    dump_hlo: str | None = setting(None, v.path, "Bench", "A folder for the step's programs, as StableHLO")
    overwrite: bool = setting(False, v.boolean, "Bench", OVERWRITE_HELP, role="once")


@dataclass(frozen=True, init=False)
class CheckOptions(Config):
    """The settings of `check`: `train`'s, of which those for the data and the images matter."""

    GROUPS = ("Check", "Run", "Task", "Data", "Images")
    UNLISTED = (*ONLY_FOR_A_RUN, "train_for", "cache", *FOR_SCORING, "mixup", "cutmix", "augment_on")
    HELP: ClassVar = {
        "model_dir": "A run whose data to check, with its settings. Nothing is written to it",
        "seed": "Decides which samples are drawn, and how they are augmented",
        "model": "The model that you will train; it decides the default --image_size. --audit uses its features",
        "init_from": "The weights whose features --audit uses. Default: the model's ImageNet weights, or DINOv2",
        "devices": "Where --audit runs its model: auto, gpu:0 or cpu",
    }

    audit: bool = setting(False, v.boolean, "Check",
        "Also look for wrong labels and near copies, in a pretrained model's features")
    output: str | None = setting(None, v.path, "Check",
        "A folder for a sheet of augmented samples, and for the page and the table of --audit")
    overwrite: bool = setting(False, v.boolean, "Check", OVERWRITE_HELP, role="once")


@dataclass(frozen=True, init=False)
class PackOptions(Config):
    """The settings of `pack`: `train`'s, of which those for reading data matter, and how to write the shards."""

    GROUPS = ("Pack", "Run", "Task", "Data", "Images")
    UNLISTED = (
        *ONLY_FOR_A_RUN, "train_for", *FOR_SCORING, "val_fraction", "split_seed", "balance", "cache",
        "data_threads", "image_size", "augment", "min_crop_area", "mixup", "cutmix", "eval_crop", "normalize",
        "channels", "canvas", "augment_on", "folds", "fold", "antialias", "interpolation", "mirror",
        "teacher", "unlabelled",
    )
    HELP: ClassVar = {
        "model_dir": "A run whose data to pack, with its settings. Nothing is written to it",
        "seed": "Decides the order of the examples in the shards",
        "task": "The task that the shards are for; it decides whether labels, tags, numbers or boxes are read",
        "train_data": "The data to pack: a path or a glob in any format, or FILE.py:FUNCTION",
        "val_data": "The data to pack with --split=val",
        "group_column": "A column, such as the patient, that the pack keeps for hold-outs and folds",
        "on_bad_example": "error, or skip to leave out what cannot be read",
        "shrink_to": "Stands in for --resize if that is 0",
    }

    output: str | None = setting(None, v.path, "Pack", "A folder for the shards: new, empty or an earlier pack")
    overwrite: bool = setting(False, v.boolean, "Pack", OVERWRITE_HELP, role="once")
    split: str = setting("train", v.choice("train", "val"), "Pack", "train or val: which to pack, if the data has both")
    resize: int = setting(0, _short_side, "Pack",  # type: ignore[assignment]
        "Shrink images to this short side; 0 does not")
    shard_megabytes: float = setting(128.0, v.real(above=True), "Pack", "The size of a shard")


@dataclass(frozen=True, init=False)
class FindLrOptions(Config):
    """The settings of `find_lr`: `train`'s, and the range of rates to try."""

    GROUPS = ("Sweep", *STEP_GROUPS)
    UNLISTED = (*ONLY_FOR_A_RUN, "train_for", "ema_decay")
    HELP: ClassVar = {"model_dir": "A run whose settings to use. Its checkpoints are neither read nor changed"}

    min_lr: float = setting(1e-6, v.real(above=True), "Sweep", "The first rate")
    max_lr: float = setting(10.0, v.real(above=True), "Sweep", "The last rate, if the loss has not blown up by then")
    sweep_steps: int = setting(100, v.integer(10, 2000), "Sweep", "The steps from one to the other")
    output: str | None = setting(None, v.path, "Sweep", "The plot's file. Default: find_lr.png")
    overwrite: bool = setting(False, v.boolean, "Sweep", OVERWRITE_HELP, role="once")


@dataclass(frozen=True, init=False)
class TuneOptions(Config):
    """The settings of `tune`: `train`'s, which all trials share, and what to search."""

    GROUPS = ("Tune", *STEP_GROUPS, "Schedule", "Logs and checkpoints")
    UNLISTED = ("allow_change", "cluster", "profile")
    HELP: ClassVar = {
        "model_dir": "The study's folder, with a run for each trial; a study that is there is continued. "
        "Default: runs/RECIPE-tune",
        "devices": "A trial runs on each at once: auto (every GPU, else the CPU), gpu:0,1, cpu or cpu:2",
        "stop_after": "Pause the study after a time (90s, 10m, 2h), or each trial after so many steps or epochs",
        "folds": "With --fold: all trials validate on that one of so many folds",
    }

    search: Mapping[str, Any] = setting({}, searches, "Tune",
        "NAME=A,B,C or NAME=LOW..HIGH, for any train flag; repeatable. A range over a factor of 10 or more has a log "
        "scale. 'NAME=A;B' if the values hold commas")
    trials: int | None = setting(None, v.integer(1, 10_000), "Tune",
        "How many trials the study has in all; more extends it. No choices are tried twice. Default: 20")
    prune: bool = setting(True, v.boolean, "Tune", "Stop a trial early once it lags behind the others")
    test_data: str | None = setting(None, v.path, "Tune",
        "Data that only the best trial is scored on, once. Default: the training data's test split, if it has one")

    @property
    def folder(self) -> Path:
        return Path(self.model_dir or f"runs/{self.recipe or 'default'}-tune").absolute()


@dataclass(frozen=True, init=False)
class DoctorOptions(Settings):
    """The settings of `doctor`."""

    devices: str = setting("auto", v.text, "Doctor", "auto (every GPU, else the CPU), gpu:0,1, cpu or cpu:2")
    check_timeout: str = setting("5m", v.duration, "Doctor",
        "How long one check may take before it counts as a hang; 0 for ever")
# fmt: on
