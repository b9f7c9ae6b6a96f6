"""What a run that is continued keeps from its start."""

from ..config import Config
from ..data.checks import CHECKS
from ..run.folder import StoredRun
from .datasets.reading import leaves_validation_open
from .inputs.batch import fit_recipe

WORKED_OUT_ONCE = (
    "model",
    "model_option",
    "task_option",
    "image_size",
    "augment",
    "eval_crop",
    "resize",
    "mirror",
    "interpolation",
    "alpha",
    "pixel_range",
    "normalize",
    "decay_for",
    "classes",
    "group_column",
    "cache_features",
)


def keep_resolved(config: Config, stored: StoredRun) -> Config:
    """What was worked out at the start stays, unless the user now asks for something else."""
    kept = {name: stored.resolved[name] for name in WORKED_OUT_ONCE if getattr(config, name) == stored.settings[name]}
    kept["accept"] = settled(config.accept)
    if leaves_validation_open(config):  # A split that the data has gained since is not used.
        kept["val_fraction"] = stored.resolved["val_fraction"]
    if not _is_unchanged(config, stored, "batch_size", "norm_size", "freeze", "freeze_bn"):
        return fit_recipe(config.with_values(**kept))
    kept["norm_size"] = stored.resolved["norm_size"]
    tries_again = config.accum_steps == "auto" and config.allow_change and "accum_steps" in config.asked
    if _is_unchanged(config, stored, "accum_steps", "part_size") and not tries_again:
        kept |= {"part_size": stored.resolved["part_size"], "accum_steps": None}  # More devices may get smaller ones.
    return config.with_values(**kept)


def settled(accepted: tuple[str, ...]) -> tuple[str, ...]:
    """Returns --accept for data that a run has already trained on, and that is not questioned again."""
    return tuple(check for check in CHECKS if check != "overlap" or check in accepted)


def _is_unchanged(config: Config, stored: StoredRun, *names: str) -> bool:
    return all(getattr(config, name) == stored.settings[name] for name in names)
