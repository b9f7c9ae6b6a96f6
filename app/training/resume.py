"""What may change when a run is continued."""

import json
import logging
import os
from typing import Any

from ..assembly.datasets.earlier import Earlier
from ..assembly.datasets.identity import differences
from ..assembly.datasets.reading import refuse_unaccepted
from ..assembly.job import Job
from ..config import Config
from ..config.fields import as_text
from ..engine import Schedule
from ..errors import UsageError
from ..models.user.functions import setting_without_file
from ..run.stored import StoredRun

log = logging.getLogger(__name__)

SEEN_BY_EVALUATION = (
    *("image_size", "eval_crop", "normalize", "shrink_to", "resize", "antialias", "interpolation"),
    *("alpha", "pixel_range", "ignore_regions", "channels", "coco_limit", "fit_folds"),
)


def scope_of(job: Job, earlier: Earlier | None) -> str:
    """Returns the name of the validation data and its preprocessing. A run keeps its own while those stay the same."""
    seen = [getattr(job.config, name) for name in SEEN_BY_EVALUATION]
    is_seen_alike = earlier and seen == [earlier.stored.resolved[name] for name in SEEN_BY_EVALUATION]
    if earlier and is_seen_alike and earlier.has("val", job.data.val):
        return earlier.stored.scope
    return json.dumps([job.data.identities.get("val", {}).get("digest"), *seen])


def refuse_changes(job: Job, earlier: Earlier, settings: Config) -> bool:
    """Refuses changes unless --allow_change, and returns whether there are any. New data is checked as at first."""
    config, stored, folder = job.config, earlier.stored, earlier.folder.path
    now = config.remembered() | {"normalize": config.normalize or "the model's"}
    changes = [
        f"--{name}: {_shown(stored.resolved[name])} → {_shown(now[name])}"
        for name in Config.names("fixed")
        if not _is_same(now[name], stored.resolved[name])
        and (name != "decay_for" or stored.train_steps)  # A run of no steps has not begun its decay.
    ]
    if job.intervals.train_steps < stored.train_steps:
        changes.append(f"--train_for: {stored.resolved['train_for']} → {config.train_for}, which is shorter")
    changes += _of_the_teaching(job, earlier)
    others = [split for split in ("train", "val") if not earlier.has(split, job.data.splits.get(split))]
    changes += [f"--{split}_data: other examples {_how_they_differ(job, earlier, split)}" for split in others]
    listed = "".join(f"\n  {change}" for change in changes)
    if changes and not config.allow_change:
        raise UsageError(
            f"The run in {folder} was started with other settings:{listed}\n"
            "Pass --allow_change to continue it with these, or use another --model_dir."
        )
    if others:
        problems = (problem for source in job.data.splits.values() for problem in source.problems)
        refuse_unaccepted(list(dict.fromkeys(problems)), settings.accept)
    if changes:
        log.warning("Continuing with other settings:%s", listed)
    return bool(changes)


def _of_the_teaching(job: Job, earlier: Earlier) -> list[str]:
    """Returns how the teacher and the unlabelled images have changed. Where they are does not matter."""
    lessons, changes = job.data.lessons, []
    if earlier.teacher_digest != (lessons.digest if lessons else ""):
        paths = earlier.stored.resolved["teacher"], job.config.teacher
        how = f"{paths[1]} has other weights now" if paths[0] == paths[1] else " → ".join(map(_shown, paths))
        changes.append(f"--teacher: {how}")
    if earlier.stored.data.get("unlabelled") != job.data.identities.get("unlabelled"):
        changes.append(f"--unlabelled: other images {_how_they_differ(job, earlier, 'unlabelled')}")
    return changes


def _how_they_differ(job: Job, earlier: Earlier, split: str) -> str:
    counts = (facts.get(split, {"examples": 0})["examples"] for facts in (earlier.stored.data, job.data.identities))
    said = "({:,} before, {:,} now)".format(*counts)
    if earlier.stored.format == 1:
        return f"{said}: the data has changed, or this release reads it more correctly than the one that began the run"
    before, now = ((examples or {}).get(split) for examples in (earlier.examples, job.data.examples()))
    return f"{said}: {differences(before, now)}" if before and now else said


def refuse_idle_extension(job: Job, stored: StoredRun, schedule: Schedule) -> None:
    """Refuses to extend a run by steps whose learning rate would be 0."""
    steps = job.intervals.train_steps
    if steps > stored.train_steps and float(schedule(steps - 1)) < 1e-30:
        raise UsageError(
            f"This run's learning rate has decayed to 0 by --decay_for={job.config.decay_for}, so the added steps "
            f"would learn nothing. To stretch the decay, add --decay_for={job.config.train_for} --allow_change."
        )


def note_environment(before: dict[str, Any], now: dict[str, Any]) -> None:
    if changes := [f"{name} {before[name]} → {now[name]}" for name in now if before.get(name, now[name]) != now[name]]:
        log.warning("The set-up has changed (%s), so rounding may differ from an unbroken run's.", "; ".join(changes))


def _is_same(now: Any, before: Any) -> bool:
    """Compares two values of a setting. A function without a file is known by its name, and a lambda by any."""
    if any(map(setting_without_file, (now, before))) and ":" in str(now) and ":" in str(before):
        names = {str(value).rpartition(":")[2] for value in (now, before)}
        return len(names - {"lambda"}) <= 1
    return _meaning(now) == _meaning(before)


def _meaning(value: Any) -> Any:
    """Returns a path's last name, since code and weights that have moved are the same. Other values stay."""
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value


def _shown(value: Any) -> str:
    return as_text(value) if value not in (None, (), "", {}) else "none"
