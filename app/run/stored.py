"""The content of a run's config.json. It may have been edited by hand, so its form is checked as it is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import Config
from ..config.files import FORMAT, check_format, read_json_object
from ..errors import UsageError
from .migrate import LAYERS, migrated

WORKED_OUT = ("model", "image_size", "augment", "eval_crop", "normalize", "part_size")
REMEDY = "Undo the edit, or restore the file from a backup."


@dataclass(frozen=True)
class StoredRun:
    """What a run's config.json holds."""

    asked: dict[str, Any]  # What the user gave, over all invocations.
    settings: dict[str, Any]  # The defaults, changed by the recipe and then by `asked`.
    resolved: dict[str, Any]  # `settings`, with every `auto` and None worked out.
    classes: tuple[str, ...]
    class_names: tuple[str, ...]
    data: dict[str, dict[str, Any]]
    environment: dict[str, Any]
    versions: dict[str, str]
    train_steps: int
    scope: str = ""  # Names the validation data and its preprocessing. Only scores of one scope compare.
    format: int = FORMAT
    direction: str = ""  # Which way the best metric improves: max or min. Older runs do not say.

    def require_worked_out(self, file: Path) -> None:
        """Raises if a setting that the run's model needs is missing. A default would give other results."""
        if lacking := [name for name in WORKED_OUT if self.resolved[name] is None]:
            raise UsageError(f"{file} is damaged: `resolved` has no value for {', '.join(lacking)}. {REMEDY}")
        if self.resolved["part_size"] > self.resolved["batch_size"]:
            raise UsageError(f"{file} is damaged: in `resolved`, part_size is larger than batch_size. {REMEDY}")


def read_stored_run(file: Path) -> StoredRun:
    document = read_json_object(file)
    check_format(document, file)
    if flaw := _flaw_of(document):
        raise UsageError(f"{file} is damaged: {flaw}. {REMEDY}")
    document = migrated(document)
    # What is for one invocation only, such as --allow_change, is never stored, and so never taken from here.
    once, lacking = Config.names("once"), Config.defaults()
    layers = (Config.parse(document[layer], str(file)) for layer in LAYERS)
    asked, settings, resolved = ({name: layer[name] for name in layer if name not in once} for layer in layers)
    facts = {key: document[key] for key in ("data", "environment", "versions", "train_steps", "format")}
    facts |= {key: tuple(document[key]) for key in ("classes", "class_names")}
    facts |= {key: str(document.get(key, "")) for key in ("scope", "direction")}
    return StoredRun(asked, lacking | settings, lacking | resolved, **facts)


def _flaw_of(document: dict[str, Any]) -> str | None:
    for key in (*LAYERS, "data", "environment", "versions"):
        if not isinstance(document.get(key), dict):
            return f"`{key}` must be an object"
    for key in ("classes", "class_names"):
        if not (isinstance(document.get(key), list) and all(isinstance(name, str) for name in document[key])):
            return f"`{key}` must be a list of strings"
    if len(document["classes"]) != len(document["class_names"]):
        return "`class_names` must have one name for each of `classes`"
    if len(set(document["classes"])) != len(document["classes"]):
        return "`classes` has a class twice"
    counts = {f"`examples` of `data` for {split}": facts for split, facts in document["data"].items()}
    counts = {key: isinstance(facts, dict) and facts.get("examples") for key, facts in counts.items()}
    counts["`train_steps`"] = document.get("train_steps")
    return next((f"{key} must be a count" for key, count in counts.items() if not _is_count(count)), None)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63
