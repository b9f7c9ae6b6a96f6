"""The sections on how the runs were set up: their settings, and the commands that repeat them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..config import Config
from ..config.fields import as_text
from .charts import line_style, swatch
from .formatting import MISSING, shortened
from .markup import Html, card, grid, join, note, section, table, tag
from .paths import shown_text
from .repeat import repeat_command
from .run_history import RunHistory

LONGEST_VALUE = 200
ABOUT_PATHS = "Paths start in the folder where this page was made. Of one that lies elsewhere, only the end is shown."


def repeat_section(histories: Sequence[RunHistory]) -> Html:
    if len(histories) == 1:
        return section("Repeat this run", _command(histories[0]), note(ABOUT_PATHS))
    commands = (join(note(history.name), _command(history)) for history in histories)
    return section("Repeat these runs", commands, note(ABOUT_PATHS))


def settings_section(history: RunHistory) -> Html:
    """Tables of one run's settings and environment. Settings that are not at their default are in bold."""
    stored, defaults = history.stored, _flattened(Config.defaults())
    groups: dict[str, list[tuple[str, str]]] = {}
    for name, value in _settings(history).items():
        group = Config.declared()[name.partition(" ")[0]].metadata["group"]
        shown = _shown(name, value)
        groups.setdefault(group, []).append((name, shown if value == defaults.get(name) else tag("b", shown)))
    sizes = {f"{split} examples": facts.get("examples") for split, facts in _data(history).items()}
    for group, facts in (
        ("Data read", sizes | {"classes": len(stored.class_names) or None}),
        ("Environment", stored.environment | stored.versions),
    ):
        groups[group] = [(name, _shown(name, value)) for name, value in facts.items()]
    cards = (card(group, table((), rows, "settings")) for group, rows in groups.items())
    summary = tag("summary", "All of them, as the run last trained. Those in bold are not the defaults.")
    return section("Settings", tag("details", summary, grid(cards, class_="columns")))


def differences_section(histories: Sequence[RunHistory]) -> Html:
    columns = [_settings(history) | {"hardware": history.stored.environment.get("devices")} for history in histories]
    rows = [
        (name, *(_shown(name, column.get(name)) for column in columns))
        for name in dict.fromkeys(name for column in columns for name in column)
        if any(column.get(name) != columns[0].get(name) for column in columns)
    ]
    head = ("setting", *(join(swatch(line_style(index)), history.name) for index, history in enumerate(histories)))
    content = tag("div", table(head, rows, "settings"), class_="card") if rows else note("None: they are all the same.")
    return section("Settings that differ", content)


def _command(history: RunHistory) -> Html:
    """The command that repeats the run. It wraps on the screen only, so it pastes as one line."""
    first, *rest = (tag("span", word) for word in repeat_command(history.folder, history.stored))
    return tag("pre", first, (join(" ", word) for word in rest), class_="card command")


def _settings(history: RunHistory) -> dict[str, Any]:
    return _flattened({name: history.stored.resolved[name] for name in Config.names("fixed", "free")})


def _data(history: RunHistory) -> dict[str, dict[str, Any]]:
    return {split: facts for split, facts in history.stored.data.items() if isinstance(facts, dict)}


def _flattened(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each KEY=VALUE option becomes a setting of its own."""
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
