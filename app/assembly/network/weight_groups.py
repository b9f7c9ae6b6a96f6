"""--weight_group: other settings of the optimizer for the weights that a pattern finds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras

from ...config import Config, parsers
from ...config.recipes import RECIPES
from ...engine import UpdateRule
from ...engine.optimizers.weight_groups import found_by
from ...errors import UsageError

OTHERS = ".*"
OWN_KEYS = {
    "rate": parsers.real(),
    "optimizer": parsers.text,
    "momentum": parsers.real(0, 1),
    "weight_decay": parsers.real(),
}


def choose_groups(config: Config) -> dict[str, Any]:
    """Returns the user's groups, and then the recipe's if the run has the task, model and optimizer they are for."""
    recipe, own = _recipe(config), config.ever_asked.get("weight_group", {})
    usual = {**Config.defaults(), **recipe}
    suits = all(getattr(config, name) == usual[name] for name in ("task", "model", "optimizer"))
    groups = {pattern: config.weight_group[pattern] for pattern in own if pattern in config.weight_group}
    groups |= config.weight_group if suits or "weight_group" not in recipe else {}
    for pattern, given in groups.items():
        _settings_of(pattern, given)
    return groups


def with_groups(rule: UpdateRule, model: keras.Model, config: Config) -> UpdateRule:
    """Returns the run's `rule`, with an entry for each --weight_group and one for any other weights."""
    left, entries = set(range(len(model.trainable_variables))), {}
    for pattern, given in config.weight_group.items():
        found = left.intersection(found_by(pattern, model))
        # A recipe's weights may be frozen, or taken by the user's groups. The engine refuses any other empty group.
        if found or pattern not in _recipe(config).get("weight_group", {}):
            entries[pattern] = _entry(rule, _settings_of(pattern, given), len(model.trainable_variables))
        left -= found
    if not entries:
        return rule
    return replace(rule, optimizer=entries | ({OTHERS: _entry(rule, {}, 0)} if left else {}), options={})


def _recipe(config: Config) -> Mapping[str, Any]:
    return RECIPES[config.recipe].settings if config.recipe else {}


def _settings_of(pattern: str, given: Any) -> dict[str, Any]:
    """Parses a group's value: a factor on the rate, KEY:VALUE pairs with commas between, or a dict."""
    try:
        if isinstance(given, str):
            if not all(":" in pair for pair in given.split(",")):
                raise ValueError("give a factor on the rate, or KEY:VALUE pairs, as in rate:10,weight_decay:0")
            given = parsers.options([pair.strip().replace(":", "=", 1) for pair in given.split(",")])
        settings = given if isinstance(given, Mapping) else {"rate": given}
        return {key: OWN_KEYS[key](value) if key in OWN_KEYS else value for key, value in settings.items()}
    except ValueError as error:
        raise UsageError(f"--weight_group for {pattern!r}: {error}.") from None


def _entry(run: UpdateRule, settings: Mapping[str, Any], weights: int) -> UpdateRule:
    """Returns one group's rule. Keys that it does not know are options of its optimizer."""
    optimizer = settings.get("optimizer", run.optimizer)
    options = {key: value for key, value in settings.items() if key not in OWN_KEYS}
    return UpdateRule(
        optimizer,
        settings.get("momentum", run.momentum),
        {**run.options, **options} if optimizer == run.optimizer else options,
        settings.get("weight_decay"),
        [True] * weights if "weight_decay" in settings else None,  # Biases and norms too, since they were named.
        rate_factor=settings.get("rate", 1.0),
    )
