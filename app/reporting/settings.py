"""The sections on how the runs were set up: their settings, and the commands that repeat them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..config import Config
from ..config.data_parts import Several
from ..config.fields import as_flags, as_text, flag_words
from ..errors import UsageError
from ..run.folder import RunFolder
from ..run.stored import StoredRun
from .formatting import MISSING, shortened
from .markup import Html, card, grid, join, line_style, note, section, swatch, table, tag
from .paths import shown_path, shown_text, without_names
from .run_history import RunHistory

LONGEST_VALUE = 200
ABOUT_PATHS = "Paths start in the folder where this page was made. Of one that lies elsewhere, only the end is shown."


def repeat_section(runs: Sequence[RunHistory]) -> Html:
    """Shows the command that trains each run again from the start, in a new folder."""
    commands = (join(note(run.name) if len(runs) > 1 else "", _command(run)) for run in runs)
    return section("Repeat these runs" if len(runs) > 1 else "Repeat this run", commands, note(ABOUT_PATHS))


def settings_section(run: RunHistory) -> Html:
    """Lists one run's settings and environment. Settings that are not at their default are in bold."""
    stored, defaults = run.stored, _flattened(Config.defaults())
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, value in _settings(run).items():
        group = Config.declared()[name.partition(" ")[0]].metadata["group"]
        shown = _shown(name, value)
        groups.setdefault(group, []).append((name, shown if value == defaults.get(name) else tag("b", shown)))
    sizes = {f"{split} examples": facts["examples"] for split, facts in stored.data.items()}
    for group, facts in (
        ("Data read", sizes | {"classes": len(stored.class_names) or None}),
        ("Environment", stored.environment | stored.versions),
    ):
        groups[group] = [(name, _shown(name, value)) for name, value in facts.items()]
    cards = (card(group, table((), rows, "settings")) for group, rows in groups.items())
    summary = tag("summary", "All of them, as the run last trained. Those in bold are not the defaults.")
    return section("Settings", tag("details", summary, grid(cards, class_="columns")))


def differences_section(runs: Sequence[RunHistory]) -> Html:
    """Lists the settings in which the runs differ."""
    columns = [_settings(run) | {"hardware": run.stored.environment.get("devices")} for run in runs]
    rows = [
        (name, *(_shown(name, column.get(name)) for column in columns))
        for name in dict.fromkeys(name for column in columns for name in column)
        if any(column.get(name) != columns[0].get(name) for column in columns)
    ]
    head = ("setting", *(swatch(line_style(index), run.name) for index, run in enumerate(runs)))
    content = tag("div", table(head, rows, "settings"), class_="card") if rows else note("None: they are all the same.")
    return section("Settings that differ", content)


def command_block(folder: RunFolder, model_dir: str) -> Html:
    """Shows the command that trains a run again. It wraps on the screen only, so it pastes as one line."""
    words = command_words(folder, model_dir, private=True)
    return tag("pre", Html(" ").join(tag("span", word) for word in words), class_="card command")


def command_words(folder: RunFolder, model_dir: str, *, private: bool) -> list[str]:
    """Returns the `train` command with a run's settings, quoted for a shell. If `private`, it shows no outer path."""
    needed, flags = _needed_settings(folder.require()), {}
    for name, value in needed.items():
        shown = _with_shown_paths(value) if private else value
        if _survives_as_flag(name, shown, value, private):
            flags[name] = shown
    if flags.keys() != needed.keys():  # Such as a path elsewhere, or a class with a comma in its name.
        file = folder.config_file.absolute()
        flags = {"config": shown_path(file, kept=2) if private else str(file), **flags}
    return ["tapewright", "train", *as_flags({"model_dir": model_dir, **flags})]


def _with_shown_paths(value: Any) -> Any:
    if isinstance(value, Several):
        return Several(map(_with_shown_paths, value))
    return shown_path(value) if isinstance(value, str) and value[:1] == "/" else value


def _command(run: RunHistory) -> Html:
    name = "".join(without_names((run.folder.path.absolute().name,))) or "run"
    return command_block(run.folder, f"runs/{name}-again")


def _needed_settings(stored: StoredRun) -> dict[str, Any]:
    """Returns the user's own settings, and any others that today's defaults and recipe would not reproduce."""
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


def _survives_as_flag(name: str, value: Any, stored: Any, private: bool) -> bool:
    """Returns whether the value, written as a flag, reads back as the stored one and shows no `private` path."""
    if isinstance(value, bool):
        return True
    texts = [flag.partition("=")[2] for flag in flag_words({name: value})]
    try:
        parsed = Config.parse({name: texts if isinstance(value, Mapping | Several) else texts[0]})[name]
    except UsageError:
        return False
    shows_no_path = not private or name == "classes" or all(shown_text(text) == text for text in texts)
    return parsed == stored and shows_no_path and "".join(texts).isprintable()


def _settings(run: RunHistory) -> dict[str, Any]:
    return _flattened({name: run.stored.resolved[name] for name in Config.names("fixed", "free")})


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings with each KEY=VALUE option as a setting of its own."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= {f"{name} {key}": item for key, item in value.items()} if isinstance(value, Mapping) else {name: value}
    return flat


def _shown(name: str, value: Any) -> str:
    if value in (None, "", ()):
        return MISSING
    text = "×".join(map(str, value)) if name == "image_size" else as_text(value)
    text = text if name == "classes" else shown_text(text)
    return shortened(text.lower() if isinstance(value, bool) else text, LONGEST_VALUE)
