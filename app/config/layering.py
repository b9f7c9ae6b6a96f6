"""Lays a run's settings over one another. Later sources win: defaults, the recipe, a config file, keywords or flags.

`kind` is the `Config`, or another command's settings, whose defaults and parsers apply.
"""

from collections.abc import Mapping
from typing import Any

from ..errors import UsageError
from .fields import Settings
from .files import read_config_file
from .recipes import RECIPES

ALTERNATIVES = (("accum_steps", "part_size"), ("val_data", "val_fraction", "folds"))  # Giving one drops the others.
NOT_ADAPTIVE = ("sgd", "momentum", "nesterov", "sgdw", "addons.sgdw")


def asked_for(kind: Settings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what the user chose: the parsed keywords, over the config file that they name."""
    file = given.get("config")
    from_file = kind.parse(read_config_file(file), file) if file else {}
    from_file.pop("trust_code", None)  # Only the user can give that.
    return overlay(from_file, given)


def of_new_run(kind: Settings, asked: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns every setting's value: what is `asked`, over the recipe and the defaults."""
    recipe = asked.get("recipe", None if asked.keys() & {"train_data", "teacher"} else "quickstart")
    layered = overlay(_with_recipe(kind, recipe), asked)
    layered |= _weights_of_repository(asked, given if "model" in given else asked)
    return layered | _dropped_penalty(layered, asked)


def of_resumed_run(
    kind: Settings, asked: Mapping[str, Any], stored: Mapping[str, Any], asked_before: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns every setting's value: what is `asked`, over what is `stored`, or over another recipe if it names one."""
    base = {**kind.defaults(), **stored}
    if asked.get("recipe", base["recipe"]) != base["recipe"]:
        base = overlay(_with_recipe(kind, asked["recipe"]), asked_before)
        base |= _weights_of_repository(asked_before, asked_before)
    layered = overlay(base, asked)
    if any(layered[name] != stored.get(name) for name in ("recipe", "optimizer")):
        layered |= _dropped_penalty(layered, overlay(asked_before, asked))
    return layered


def overlay(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two sets of parsed settings; `later` wins.

    A setting drops its alternative, KEY=VALUE options merge by key, and a new learning rate rescales `lr_values`.
    """
    merged = {**earlier, **later}
    for names in ALTERNATIVES:
        present = [name for name in names if later.get(name) is not None]
        if len(present) > 1:
            raise UsageError(f"Give either --{present[0]} or --{present[1]}, not both.")
        if present:
            merged |= {name: None for name in names if name not in present and name in merged}
    if earlier.get("folds") and not merged["folds"]:
        merged["fold"] = later.get("fold")
    for name, owner in (("task_option", "task"), ("optimizer_option", "optimizer"), ("model_option", "model")):
        same_owner = later.get(owner, earlier.get(owner)) == earlier.get(owner, later.get(owner))
        if name in merged:
            merged[name] = {**(earlier.get(name, {}) if same_owner else {}), **later.get(name, {})}
    if "weight_group" in merged:
        merged["weight_group"] = {**earlier.get("weight_group", {}), **later.get("weight_group", {})}
    rates = earlier.get("lr_values")
    if rates and rates[0] and "learning_rate" in later and "lr_values" not in later:
        # Rounded, so that rescaling them a second time changes nothing.
        merged["lr_values"] = tuple(float(f"{rate * later['learning_rate'] / rates[0]:.12g}") for rate in rates)
    return merged


def _with_recipe(kind: Settings, name: str | None) -> dict[str, Any]:
    return kind.defaults() | ({"recipe": name, **kind.parse(RECIPES[name].settings)} if name else {})


def _weights_of_repository(asked: Mapping[str, Any], beside_model: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `init_from` for `--model=hf://REPO`, unless other weights are asked for, or none beside the model."""
    declined = asked.get("init_from") or "init_from" in beside_model
    return {"init_from": asked["model"]} if str(asked.get("model")).startswith("hf://") and not declined else {}


def _dropped_penalty(settings: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, float]:
    """Returns `l2=0` if the user chose an adaptive optimizer, and left a recipe's penalty for momentum alone.

    Such an optimizer magnifies a penalty wherever the loss has small gradients.
    """
    recipe = RECIPES[settings["recipe"]].settings if settings["recipe"] else {}
    chosen = str(settings["optimizer_option"].get("inner", settings["optimizer"])).lower()
    is_for_momentum = "l2" in recipe and recipe.get("optimizer") in NOT_ADAPTIVE
    return {"l2": 0.0} if is_for_momentum and "l2" not in asked and chosen not in NOT_ADAPTIVE else {}
