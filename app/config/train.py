"""The settings of a training run, each with its default, parser and help."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from ..data.checks import CHECKS
from . import layering
from . import parsers as v
from .data_parts import data_parts, data_sets, folders
from .fields import Settings, setting
from .recipes import RECIPES

AUGMENTATIONS = ("none", "flip", "crop", "resized_crop", "randaugment")
RESIZES = ("crop", "stretch", "pad")
GROUNDS = ("white", "black", "grey", "drop")
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
SCHEDULES = ("polynomial", "exponential", "cosine", "piecewise", "constant")

_length, _interval, _share = v.span(), v.span(time=True), v.real(0, 1, below=True)
_data = v.path_or("synthetic")


# fmt: off
@dataclass(frozen=True, init=False)
class Config(Settings):
    """The settings of a training run, such as `Config(recipe="finetune", train_data="photos")`.

    There is a keyword and an attribute for each flag of `tapewright train --help`. A keyword takes the flag's text or
    a Python value; a wrong one raises `UsageError`. Later sources win: the defaults, the recipe, the file that `config`
    names, the keywords. An attribute that is None is worked out from the data and the model when the run starts.

    When `model_dir` holds a run already, its stored settings take the place of the defaults and the recipe.
    """

    asked: ClassVar[dict[str, Any]]  # What the user chose: the keywords and the config file's settings.
    ever_asked: ClassVar[dict[str, Any]]  # `asked`, together with what was chosen when the run was started before.
    scores_test: ClassVar[bool] = False  # Under `evaluate --split=test`: the test part stands for the validation data.

    model_dir: str | None = setting(None, v.path, "Run",
        "The run's folder; a run that is there is continued. Default: runs/RECIPE, else runs/default", role="once")
    recipe: str | None = setting(None, v.choice(*RECIPES), "Run", f"Ready-made settings: {', '.join(RECIPES)}")
    config: str | None = setting(None, v.path, "Run",
        "A JSON or YAML file of settings, a run's config.json, or FaceBoxes's", role="once")
    seed: int = setting(0, v.integer(0, 2**32 - 1), "Run", "Decides the first weights, the order and all randomness")
    train_for: str = setting("10ep", v.length_or_zero, "Run",
        "Steps (500) or epochs (3ep) to train; more extends a run. 0 scores and saves the first weights", role="free")
    stop_after: str | None = setting(None, _interval, "Run",
        "Pause this invocation after so many steps or epochs, or a time (90s, 10m, 2h)", role="once")
    allow_change: bool = setting(False, v.boolean, "Run", "Continue a run with other settings or data", role="once")

    task: str = setting("classification", v.code_or_name, "Task",
        "classification, multilabel, regression, detection, dense_detection, segmentation, calibration, orientation "
        "or FILE.py:NAME")
    task_option: Mapping[str, Any] = setting({}, v.options, "Task", "KEY=VALUE for the task; repeatable")
    ignore_regions: bool = setting(True, v.boolean, "Task",
        "What lies inside a crowd or another ignored box counts neither in the loss nor in the score")
    coco_limit: bool = setting(False, v.boolean, "Task",
        "COCO's metrics count only an image's 100 best boxes of a class, even if the data has more objects than that")
    fit_folds: int = setting(5, v.integer(1, 100), "Task",
        "Thresholds are scored in this many folds of the validation data, each by a fit to the others. 1 scores the "
        "fit on its own examples, which flatters it")

    model: str | None = setting(None, v.model, "Model",
        "A name, hf://REPO (with its weights), keras:APPLICATION, FILE.py:FUNCTION or module:FUNCTION. "
        "Default: the task's")
    model_option: Mapping[str, Any] = setting({}, v.options, "Model",
        "KEY=VALUE for a ViT, ConvNeXt or ResNet, such as patch=8; repeatable")
    stochastic_depth: float = setting(0.0, _share, "Model",
        "How often the last residual branch is dropped in training; earlier ones less often. 0.1 is usual")
    init_from: str | None = setting(None, v.weights, "Model",
        "First weights: a run, a file, a TensorFlow 1 checkpoint, hf://REPO or imagenet; empty for none. A run also "
        "brings its task, its model and its preprocessing")
    init_map: str | None = setting(None, v.path, "Model",
        "A JSON file of {regular expression: replacement}, from a TensorFlow 1 checkpoint's names to weight paths")
    freeze: str = setting("", v.layers, "Model", "Layers that do not learn: backbone, or a regular expression")
    cache_features: str = setting("auto", v.switch, "Model",
        "Run a frozen backbone once and train the head on its features: auto (if that saves work), on or off. "
        "It changes no result beyond rounding", role="free")
    freeze_bn: bool = setting(False, v.boolean, "Model", "Batch norm keeps its statistics, scale and offset")
    bn_momentum: float | None = setting(None, v.real(0, 1), "Model", "Replaces the model's batch-norm momentum")
    bn_momentum_per: str = setting("step", v.choice("step", "part"), "Model",
        "step, or part: statistics move once a step, so a momentum per part is raised to the number of groups")
    trust_code: bool = setting(False, v.boolean, "Run", "Run Python that only a stored config names", role="once")

    train_data: str | tuple[str, ...] = setting("synthetic", data_sets, "Data",
        "A path or a glob in any format, FILE.py:FUNCTION, or synthetic. Several are joined, with their classes by "
        "name; an empty one discards those before it", role="free")
    val_data: str | None = setting(None, _data, "Data",
        "Validation data, in any form that --train_data takes", role="free")
    teacher: str | None = setting(None, v.path, "Data",
        "A run whose answers to learn too, for classes, tags or numbers. By default the task, the labelled data and "
        "its split are the teacher's", role="free")
    unlabelled: str | None = setting(None, v.path, "Data",
        "More images for --teacher to answer for: a folder at any depth, a glob, a list or a pack", role="free")
    data_root: str | tuple[str, ...] | None = setting(None, folders, "Data",
        "What a list's paths are relative to: once, or once for each --train_data. Default: the list's folder",
        role="free")
    val_root: str | None = setting(None, v.path, "Data",
        "What the paths in --val_data's list are relative to. Default: --data_root", role="free")
    data_format: str | None = setting(None, v.text, "Data",
        "The data's format, as `list` names them. Default: found from the content", role="free")
    image_column: str | None = setting(None, v.text, "Data", "A table's column of images", role="free")
    label_column: str | None = setting(None, v.text, "Data",
        "A table's column of labels; for tags or numbers, several with commas", role="free")
    box_format: str | None = setting(None, v.choice(*v.BOX_FORMATS), "Data",
        "What a box's numbers are, where the data does not say: xyxy, xywh or cxcywh (centre and size)", role="free")
    masks: str | tuple[str, ...] | None = setting(None, folders, "Data",
        "The folder of --train_data's masks: once, or once for each. Default: found beside the images", role="free")
    val_masks: str | None = setting(None, v.path, "Data",
        "The folder of --val_data's masks. Default: found beside the images", role="free")
    ignore_label: int | None = setting(None, v.integer(0, 2**16 - 1), "Data",
        "The id in a mask that is neither learned nor scored. Default: 255, if masks hold it beside other ids")
    encoding: str | None = setting(None, v.encoding, "Data",
        "The code page of text files that are not Unicode, such as cp1251 or shift_jis. Default: cp1252", role="free")
    accept: tuple[str, ...] = setting((), v.list_of(v.choice(*CHECKS)), "Data",
        "Go on despite these refusals of the data. Each such refusal names its check", role="free")
    val_fraction: float | None = setting(None, _share, "Data",
        "The share held out for validation; 0 for none. Default: the data's own validation split, else 0.1")
    folds: int | None = setting(None, v.integer(2, 1000), "Data",
        "Cross-validation: cut the training data into this many folds, and train a run for each, or for --fold")
    fold: int | None = setting(None, v.integer(0, 999), "Data", "The fold that this run validates on, from 0")
    group_column: str = setting("auto", v.group_column, "Data",
        "A column whose examples stay on one side of the hold-out or in one fold: its name, none, or auto for one "
        "that names a subject, such as patient_id")
    group_pattern: str = setting("auto", v.pattern_or("auto", "none"), "Data",
        "A regular expression whose first capture in a file's path is its group, such as '(p\\d+)_'. auto: the usual "
        "names of patients, clips and augmented copies")
    split_seed: int = setting(0, v.integer(0, 2**32 - 1), "Data", "Decides which examples are held out")
    classes: tuple[str, ...] = setting((), v.list_of(v.text), "Data", "Use only these labels, in this order")
    class_names: str | None = setting(None, v.path, "Data", "A file with a name for each label", role="free")
    balance: str = setting("none", v.choice("none", "loss", "sample"), "Data",
        "none; loss weighs rare classes more; sample draws all classes equally often")
    on_bad_example: str = setting("error", v.choice("error", "skip"), "Data",
        "error, or skip to replace what cannot be read", role="free")
    max_bad_fraction: float = setting(0.1, v.real(0, 0.5, above=True), "Data",
        "The share of examples that may be skipped", role="free")
    cache: str = setting("auto", v.cache, "Data",
        "Where decoded images are kept: auto, memory, device, a folder or none. It changes no result", role="free")
    data_threads: int = setting(0, v.integer(0, 1024), "Data", "Threads that read; 0 for one a core", role="free")

    image_size: tuple[int, int] | None = setting(None, v.image_size, "Images",
        "N or HxW. Default: the model's, or the images' own if they are all of one smaller size")
    resize: str = setting("auto", v.choice("auto", *RESIZES), "Images",
        "How an image of another shape meets --image_size: crop takes its centre; stretch and pad keep all of it. "
        "auto crops only where little is lost")
    antialias: bool = setting(True, v.boolean, "Images", "Shrinking averages the pixels, so that thin lines survive")
    interpolation: str | None = setting(None, v.choice("bilinear", "bicubic"), "Images",
        "bilinear or bicubic. Default: that of the repository that --init_from names, else bilinear")
    augment: str | None = setting(None, v.augmentation(*AUGMENTATIONS), "Images",
        f"{', '.join(AUGMENTATIONS)}, or FILE.py:FUNCTION for your own FUNCTION(image, seed), from uint8 to uint8, "
        "after the resize. Default: crop for detection, else none")
    mirror: str = setting("auto", v.switch, "Images",
        "Whether the built-in augmentations mirror: on, off, or auto (unless the labels may depend on the side)")
    alternate_mirror: bool = setting(False, v.boolean, "Images",
        "Mirror each image in every other epoch, not at random, so that a short run sees both sides equally")
    max_shift: int = setting(0, v.integer(0, v.LARGEST_SIDE), "Images",
        "The pixels that --augment=crop may shift past an image's edge, which is reflected. 0: within --eval_crop's "
        "margin, or without one by an eighth, over black")
    min_crop_area: float = setting(0.08, v.real(0, 1, above=True), "Images",
        "The smallest share of an image that resized_crop keeps")
    canvas: int = setting(0, v.integer(0, v.LARGEST_SIDE), "Images",
        "Take resized crops from each image's centred square at this side, so that a GPU can make them; 0 does not")
    augment_on: str = setting("auto", v.choice("auto", "host", "device"), "Images",
        "Where the random stage runs: host, device, or auto (a GPU, if the cached images are of one size). "
        "It changes no result beyond rounding", role="free")
    mixup: float = setting(0.0, v.real(0, 100), "Images", "Mixup's alpha; 0.2 is usual")
    cutmix: float = setting(0.0, v.real(0, 100), "Images", "CutMix's alpha; 1 is usual")
    eval_crop: float | None = setting(None, v.real(0.1, 1), "Images",
        "The centred share of an image that evaluation sees. Default: 0.875 for classes under resized crops, else 1")
    normalize: str | None = setting(None, v.normalization, "Images",
        f"{', '.join(v.NORMALIZATIONS)}, or means/deviations as R,G,B/R,G,B. Default: the weights' or the model's")
    channels: int = setting(3, v.channels, "Images",
        "What the model takes: 3 for RGB, or 1 for grey. Exports take RGB either way")
    alpha: str = setting("auto", v.choice("auto", *GROUNDS), "Images",
        "What lies behind transparent pixels: white, black, grey, or auto for what shows them best. drop shows the "
        "colours under them")
    pixel_range: tuple[float, float] | str = setting("auto", v.value_range, "Images",
        "LOW,HIGH: the values of a 16-bit or float image that become 0 and 255. auto takes what the images fill; "
        "full is 0,65535, or 0,1 for floats")
    shrink_to: int = setting(0, v.integer(0, v.LARGEST_SIDE), "Images",
        "Shrink images to this short side as they are decoded, which makes large ones much quicker; 0 does not")

    batch_size: int = setting(64, v.integer(1, v.LARGEST_BATCH), "Batch",
        "The whole batch of one step, over all devices and parts")
    norm_size: int | str = setting("auto", v.integer_or_auto, "Batch",
        "The examples that batch norm takes together, on any devices. auto: the batch's divisor nearest to 32")
    accum_steps: int | str | None = setting(None, v.integer_or_auto, "Batch",
        "Parts (micro-batches) for each device in a step, or auto for the fewest that fit in memory. No part is less "
        "than --norm_size. Default: 1", role="free")
    part_size: int | None = setting(None, v.integer(1), "Batch",
        "Examples in a part, in place of --accum_steps. It caps --norm_size=auto", role="free")

    devices: str = setting("auto", v.text, "Hardware",
        "auto (every GPU, else the CPU), gpu:0,1, cpu, or cpu:2 for two logical CPUs", role="free")
    cluster: str = setting("none", v.choice("none", "tf_config", "slurm"), "Hardware",
        "none, tf_config or slurm: how to find the other machines", role="free")
    collective_timeout: str = setting("30m", v.duration, "Hardware",
        "How long replicas or workers may wait for each other before the run ends; 0 for ever", role="free")
    precision: str = setting("auto", v.choice("auto", *PRECISIONS), "Hardware",
        f"auto (mixed on a GPU that has it), {', '.join(PRECISIONS)}", role="free")
    xla: str = setting("auto", v.switch, "Hardware", "Compile with XLA: auto (on for GPUs), on or off", role="free")
    steps_per_loop: int = setting(0, v.integer(0), "Hardware",
        "Most steps between returns to Python; 0 for about half a second's. It changes no result", role="free")
    deterministic: bool = setting(False, v.boolean, "Hardware", "Repeatable GPU kernels, at some cost", role="free")
    profile: tuple[int, int] | None = setting(None, v.step_range, "Hardware",
        "FIRST,LAST: trace these steps for XProf", role="once")

    optimizer: str = setting("adam", v.text, "Optimizer",
        "sgd, momentum, nesterov, adam, adamw, muon, addons.NAME and the others that `list` shows")
    optimizer_option: Mapping[str, Any] = setting({}, v.options, "Optimizer",
        "KEY=VALUE for the optimizer, such as beta_2=0.99; repeatable")
    weight_group: Mapping[str, Any] = setting({}, v.options, "Optimizer",
        "REGEX=FACTOR on the rate of the weights whose paths it finds, or REGEX=KEY:VALUE,... with rate (a factor), "
        "optimizer, momentum, weight_decay and the optimizer's options; repeatable, and the first match wins")
    momentum: float = setting(0.9, v.real(0, 1), "Optimizer", "Used by momentum, nesterov, muon and addons.SGDW")
    l2: float = setting(0.0, v.real(), "Optimizer", "Adds this times the kernels' sum of squares to the loss")
    weight_decay: float | None = setting(None, v.real(), "Optimizer",
        "Decoupled, times the rate; not on biases or norms. Default: 0.004 for adamw and muon, else 0")
    clip_norm: float = setting(0.0, v.real(), "Optimizer", "The largest norm of a whole batch's gradient; 0 for any")
    ema_decay: float = setting(0.0, _share, "Optimizer", "Evaluate and export a moving average of the weights")
    label_smoothing: float = setting(0.0, _share, "Optimizer", "The share of a label that is spread over all classes")
    teacher_weight: float = setting(0.5, v.real(0, 1), "Optimizer",
        "The share of a labelled image's loss that comes from --teacher; the rest comes from its label")
    temperature: float = setting(2.0, v.real(0.1, 100), "Optimizer",
        "Divides the logits of --teacher and of the student, so that unlikely classes count too")
    layer_decay: float = setting(1.0, v.real(0, 1, above=True), "Optimizer",
        "Each block learns at this share of the next one's rate")

    lr_schedule: str = setting("polynomial", v.choice(*SCHEDULES), "Schedule", ", ".join(SCHEDULES))
    learning_rate: float = setting(1e-3, v.real(), "Schedule", "The rate after warm-up; it rescales --lr_values")
    warmup: str = setting("0", v.span(zero=True), "Schedule", "Steps or epochs over which the rate rises")
    decay_for: str | None = setting(None, _length, "Schedule",
        "Where polynomial and cosine decay end. Default: --train_for")
    end_learning_rate: float = setting(0.0, v.real(), "Schedule", "Where polynomial and cosine decay leave the rate")
    lr_power: float = setting(1.0, v.real(above=True), "Schedule", "The power of polynomial decay")
    decay_every: str = setting("1ep", _length, "Schedule", "The period of exponential decay, in steps or epochs")
    decay_rate: float = setting(0.9, v.real(above=True), "Schedule", "What exponential decay multiplies the rate by")
    staircase: bool = setting(False, v.boolean, "Schedule", "Exponential decay falls in steps, not smoothly")
    lr_boundaries: tuple[str, ...] = setting((), v.list_of(_length), "Schedule", "Where a piecewise rate changes")
    lr_values: tuple[float, ...] = setting((), v.list_of(v.real()), "Schedule",
        "The piecewise rates: one more than --lr_boundaries")

    log_every: str = setting("50", _interval, "Logs and checkpoints",
        "Steps, epochs or a time between log lines. Unless it is given, a short run logs more often", role="free")
    save_every: str = setting("10m", _interval, "Logs and checkpoints",
        "Steps, epochs or a time between checkpoints", role="free")
    eval_every: str = setting("1ep", v.span(zero=True), "Logs and checkpoints",
        "Steps or epochs between evaluations; 0 for only at the end", role="free")
    keep_checkpoints: int = setting(3, v.integer(1), "Logs and checkpoints",
        "How many of the latest checkpoints to keep", role="free")
    best_metric: str | None = setting(None, v.text, "Logs and checkpoints",
        "What makes a checkpoint the best. Default: the task's", role="free")
    patience: int = setting(0, v.integer(0), "Logs and checkpoints",
        "Stop after so many evaluations without an improvement; 0 never does", role="free")
    # fmt: on

    def __init__(self, **given: Any) -> None:
        given = self.parse(given)
        asked = layering.asked_for(self, given)
        layered = layering.of_new_run(self, asked, given)
        vars(self).update(layered, given=given, asked=asked, ever_asked=asked)

    def over(self, stored: Mapping[str, Any], asked_before: Mapping[str, Any]) -> Self:
        """Returns the settings for resuming a run: those it has `stored`, changed by what is asked for now.

        `asked_before` is what the user chose earlier. It survives a change of recipe; the old recipe's values do not.
        """
        layered = layering.of_resumed_run(self, self.asked, stored, asked_before)
        return self.with_values(**layered, ever_asked=layering.overlay(asked_before, self.asked))

    def also_asking(self, values: Mapping[str, Any]) -> Self:
        """Returns a copy with these parsed values, as if the user had asked for them."""
        return self.with_values(**values, asked={**self.asked, **values}, ever_asked={**self.ever_asked, **values})

    def scoring_only(self) -> Self:
        """Returns the settings for a run of no steps that was given only `val_data`, which then names its classes."""
        ((spec, root, masks),) = data_parts(self.values(), "val_data")
        return self.with_values(train_data=spec, data_root=root, masks=masks)

    @property
    def folder(self) -> Path:
        """The run's folder: `model_dir`, or its default."""
        fold = f"-fold{self.fold}" if self.fold is not None else "-folds" if self.folds else ""
        return Path(self.model_dir or f"runs/{self.recipe or 'default'}{fold}").absolute()

    @property
    def holds_out(self) -> bool:
        """Whether the validation examples are taken from the training data, by `val_fraction` or by `folds`."""
        return bool(self.val_fraction or self.folds)

    @property
    def size(self) -> tuple[int, int]:
        """`image_size`, once it has been worked out."""
        assert self.image_size is not None
        return self.image_size

    @property
    def has_own_augmentation(self) -> bool:
        """Whether `augment` names a function of the user's."""
        return ":" in (self.augment or "")

    def remembered(self) -> dict[str, Any]:
        """Returns the settings that are stored with a run: all but those that hold for one invocation."""
        return {name: getattr(self, name) for name in Config.names("fixed", "free")}


class Resolved(Config):
    """A run's settings as its task, its model and its streams get them. They are as frozen as a `Config`.

    The settings below are no longer None or `auto`. Only the draft of a task, which helps to work them out, still
    sees those open whose turn has not come.
    """

    model: str
    image_size: tuple[int, int]
    augment: str
    eval_crop: float
    normalize: str
    interpolation: str
    best_metric: str
    norm_size: int
    part_size: int

    @classmethod
    def of(cls, config: Config, /, **values: Any) -> Self:
        """Returns `config` with these values, which are not parsed."""
        resolved = object.__new__(cls)
        vars(resolved).update(vars(config) | values)
        return resolved

    @classmethod
    def as_stored(cls, resolved: Mapping[str, Any], asked: Mapping[str, Any]) -> Self:
        """Returns the settings of a trained run, from those that it stored."""
        return cls.of(Config(), **resolved, ever_asked=asked)
