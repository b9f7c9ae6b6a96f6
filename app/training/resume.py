"""What may change when a run is continued."""

import logging
import os
from typing import Any

from ..assembly.job import Job
from ..config import Config
from ..config.fields import as_text
from ..engine import Schedule
from ..errors import UsageError
from ..models.user_functions import setting_without_file
from ..run.folder import StoredRun

log = logging.getLogger(__name__)


def refuse_changes(job: Job, stored: StoredRun, folder: object) -> bool:
    """Returns whether there are changes that were allowed."""
    config = job.config
    now = config.remembered() | {"normalize": config.normalize or "the model's"}
    changes = [
        f"--{name}: {_shown(stored.resolved[name])} → {_shown(now[name])}"
        for name in Config.names("fixed")
        if not _is_same(now[name], stored.resolved[name])
        and (name != "decay_for" or stored.train_steps)  # A run of no steps has not begun its decay.
    ]
    if job.cadence.train_steps < stored.train_steps:
        changes.append(f"--train_for: {stored.resolved['train_for']} → {config.train_for}, which is shorter")
    data = job.data.identities()
    for split in ("train", "val"):
        before, after = (identities.get(split, {"examples": 0}) for identities in (stored.data, data))
        if before != after:
            changes.append(f"--{split}_data: other examples ({before['examples']:,} before, {after['examples']:,} now)")
    listed = "".join(f"\n  {change}" for change in changes)
    if changes and not config.allow_change:
        raise UsageError(
            f"The run in {folder} was started with other settings:{listed}\n"
            "Pass --allow_change to continue it with these, or use another --model_dir."
        )
    if changes:
        log.warning("Continuing with other settings:%s", listed)
    return bool(changes)


def refuse_idle_extension(job: Job, stored: StoredRun, schedule: Schedule) -> None:
    steps = job.cadence.train_steps
    if steps > stored.train_steps and float(schedule(steps - 1)) < 1e-30:
        raise UsageError(
            f"This run's learning rate has decayed to 0 by --decay_for={job.config.decay_for}, so the added steps "
            f"would learn nothing. To stretch the decay, add --decay_for={job.config.train_for} --allow_change."
        )


def note_environment(before: dict[str, Any], now: dict[str, Any]) -> None:
    if changes := [f"{name} {before[name]} → {now[name]}" for name in now if before.get(name, now[name]) != now[name]]:
        log.warning("The set-up has changed (%s), so rounding may differ from an unbroken run's.", "; ".join(changes))


def _is_same(now: Any, before: Any) -> bool:
    """A function that had no file is known by its name alone, and a lambda may come back under any."""
    if any(map(setting_without_file, (now, before))) and ":" in str(now) and ":" in str(before):
        names = {str(value).rpartition(":")[2] for value in (now, before)}
        return len(names - {"lambda"}) <= 1
    return _meaning(now) == _meaning(before)


def _meaning(value: Any) -> Any:
    """Code and weights that moved to another folder are still the same."""
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def _shown(value: Any) -> str:
    return as_text(value) if value not in (None, (), "", {}) else "none"
