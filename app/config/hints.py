"""What a user may have meant by a name that is no setting: a misspelling, or a habit from another trainer."""

import difflib
import re
from collections.abc import Collection

# Each setting, with the form of its value if the name alone would mislead, and its names elsewhere.
HABITS = {
    "learning_rate": ("lr", "base_lr", "init_lr", "initial_learning_rate"),
    "train_for={}ep": ("epochs", "epoch", "num_epochs", "n_epochs", "max_epochs"),
    "train_for={}": ("steps", "num_steps", "max_steps", "train_steps", "max_iters", "iterations"),
    "warmup={}ep": ("warmup_epochs",),
    "warmup={}": ("warmup_steps",),
    "model_dir": ("output_dir", "out_dir", "log_dir", "logdir", "train_dir", "checkpoint_dir", "workdir", "resume"),
    "train_data": ("data", "data_dir", "dataset", "dataset_dir", "data_path"),
    "model": ("arch", "backbone", "model_name"),
    "init_from": ("pretrained", "weights", "checkpoint_path"),
    "batch_size": ("b", "bs", "batch"),
    "accum_steps": ("iter_size", "grad_accum_steps", "gradient_accumulation_steps"),
    "image_size": ("img_size", "imgsz", "input_size", "resolution"),
    "devices": ("gpu", "gpus", "num_gpus"),
    "precision": ("amp", "fp16", "bf16", "mixed_precision"),
    "data_threads": ("workers", "num_workers"),
    "optimizer": ("opt",),
    "weight_decay": ("wd",),
    "clip_norm": ("clip_grad", "grad_clip", "max_grad_norm"),
    "lr_schedule": ("sched", "scheduler"),
    "end_learning_rate": ("min_lr",),
    "verbosity=1": ("verbose", "debug"),
}


def did_you_mean(word: str, known: list[str], prefix: str = "") -> str:
    """Returns a space and a sentence that offers the nearest spellings among `known`, or nothing if none is near."""
    near = difflib.get_close_matches(word, known, 2)
    return f" Did you mean {' or '.join(prefix + match for match in near)}?" if near else ""


def setting_hint(name: str, value: object, known: Collection[str], prefix: str = "") -> str:
    """Returns a hint as `did_you_mean` does, but first from `HABITS`. `value` is what was given for `name`."""
    name = name.replace("-", "_")
    if name in known:
        return f" Did you mean {prefix}{name}?"
    for ours, theirs in HABITS.items():
        if name in theirs and ours.partition("=")[0] in known:
            amount = value if re.fullmatch(r"[0-9]{1,15}(\.[0-9]{1,15})?", str(value)) else "N"
            return f" Did you mean {prefix}{ours.format(amount)}?"
    return did_you_mean(name, list(known), prefix)
