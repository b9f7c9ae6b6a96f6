"""What a run that is continued keeps from its start."""

from ..config import Config
from ..errors import UsageError
from ..run.folder import StoredRun
from .datasets import leaves_validation_open

WORKED_OUT_ONCE = (
    "model",
    "model_option",
    "image_size",
    "augment",
    "eval_crop",
    "normalize",
    "decay_for",
    "classes",
    "cache_features",
)


def keep_resolved(config: Config, stored: StoredRun, replicas: int) -> Config:
    """What was worked out at the start stays, unless the user now asks for something else."""
    kept = {name: stored.resolved[name] for name in WORKED_OUT_ONCE if getattr(config, name) == stored.settings[name]}
    if leaves_validation_open(config):  # A split that the data has gained since is not used.
        kept["val_fraction"] = stored.resolved["val_fraction"]
    part_size = stored.resolved["part_size"]
    split = (config.accum_steps, config.part_size)
    same_split = split == (stored.settings["accum_steps"], stored.settings["part_size"])
    if config.accum_steps == "auto":
        same_split = not (config.allow_change and "accum_steps" in config.asked)
    if same_split and config.batch_size == stored.resolved["batch_size"]:
        if config.batch_size % (part_size * replicas) == 0:
            kept |= {"part_size": part_size, "accum_steps": None}
        elif config.allow_change:
            kept |= {"part_size": None}
        else:
            raise UsageError(
                f"This run has {config.batch_size // part_size} part(s) of {part_size} a step, which {replicas} "
                "devices cannot share equally. Choose other --devices, or pass --allow_change for another part size."
            )
    return config.with_values(**kept)
