"""The command that trains a run again from the start, in a new folder."""

from collections.abc import Mapping
from typing import Any

from ..config import Config
from ..config.fields import as_flags, flag_words
from ..errors import UsageError
from ..run.folder import RunFolder, StoredRun
from .paths import shown_path, shown_text, without_names


def repeat_command(folder: RunFolder, stored: StoredRun) -> list[str]:
    """The words of a `train` command with this run's settings, quoted for a shell."""
    needed = _needed_settings(stored)
    shown = {
        name: shown_path(value) if isinstance(value, str) and value[:1] == "/" else value
        for name, value in needed.items()
    }
    flags = {name: value for name, value in shown.items() if _survives_as_flag(name, value, needed[name])}
    if flags.keys() != needed.keys():  # Such as a path elsewhere, or a class with a comma in its name.
        flags = {"config": shown_path(folder.config_file.absolute(), kept=2), **flags}
    name = "".join(without_names((folder.path.absolute().name,))) or "run"
    return ["tapewright", "train", *as_flags({"model_dir": f"runs/{name}-again", **flags})]


def _needed_settings(stored: StoredRun) -> dict[str, Any]:
    """The user's own settings, and any others that today's defaults and recipe would not reproduce."""
    wanted = {name: stored.settings[name] for name in Config.names("fixed", "free")}
    if wanted["decay_for"] is None and stored.resolved["decay_for"] != stored.resolved["train_for"]:
        wanted["decay_for"] = stored.resolved["decay_for"]  # An extended run keeps the schedule it began with.
    needed = {name: wanted[name] for name in stored.asked if wanted.get(name) not in (None, {})}
    for _ in wanted:  # One at a time, the recipe first, because one setting can move others.
        reached = Config(**needed).values()
        missed = next((name for name in wanted if name not in needed and reached[name] != wanted[name]), None)
        if missed is None:
            break
        needed[missed] = wanted[missed]
    return needed


def _survives_as_flag(name: str, value: Any, stored: Any) -> bool:
    if isinstance(value, bool):
        return True
    texts = [flag.partition("=")[2] for flag in flag_words({name: value})]
    try:
        parsed = Config.parse({name: texts if isinstance(value, Mapping) else texts[0]})[name]
    except UsageError:
        return False
    return parsed == stored and all(
        text.isprintable() and (name == "classes" or shown_text(text) == text) for text in texts
    )
