"""Picks one of a run's checkpoints."""

import logging

import numpy as np

from ..engine.loop.checkpoints import CheckpointFolder, DamagedCheckpointError, Saved
from ..errors import UsageError
from .folder import RunFolder

log = logging.getLogger(__name__)


def read_checkpoint(folder: RunFolder, which: str | None) -> Saved:
    """Returns the checkpoint that `which` names: best, latest or a step. By default the best, else the latest."""
    saved = _chosen(folder, which)
    # The outputs need not show it, since a fused ReLU turns NaN into 0.
    if any(np.isnan(weight).any() for weight in saved.evaluated_weights if weight.dtype.kind == "f"):
        raise UsageError(
            f"The weights of step {saved.step} of {folder.path} hold NaN, so their answers would mean nothing. Use "
            "another checkpoint, or train again."
        )
    return saved


def _chosen(folder: RunFolder, which: str | None) -> Saved:
    kinds = {kind: CheckpointFolder(folder.checkpoints / kind) for kind in ("best", "latest")}
    if which and which.isdigit():
        return _at_step(list(kinds.values()), int(which), folder)
    for kind in [which] if which else kinds:
        if saved := kinds[kind].newest_good(log.warning):
            return saved
    raise UsageError(f"{folder.checkpoints} holds no {which or 'best or latest'} checkpoint that can be read.")


def _at_step(folders: list[CheckpointFolder], step: int, folder: RunFolder) -> Saved:
    steps = sorted({kept for checkpoints in folders for kept in checkpoints.steps()})
    failure = f"{folder.path} has no checkpoint of step {step}. It has: {', '.join(map(str, steps)) or 'none'}"
    for checkpoints in folders:
        if step in checkpoints.steps():
            try:
                return checkpoints.read(step)
            except DamagedCheckpointError as error:
                failure = str(error)
    raise UsageError(f"{failure}.")
