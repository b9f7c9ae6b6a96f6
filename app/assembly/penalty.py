"""A recipe's weight penalty suits the recipe's optimizer, and not every other."""

import logging

from ..config import Config
from ..config.recipes import RECIPES

log = logging.getLogger(__name__)

NOT_ADAPTIVE = ("sgd", "momentum", "nesterov", "addons.sgdw")


def warn_of_recipe_penalty(config: Config) -> None:
    """Only if the user chose the optimizer and left the penalty alone."""
    settings = RECIPES[config.recipe].settings if config.recipe else {}
    inherited = config.l2 and config.l2 == settings.get("l2") and "l2" not in config.ever_asked
    chosen = str(config.optimizer_option.get("inner", config.optimizer)).lower()
    if inherited and settings.get("optimizer") in NOT_ADAPTIVE and chosen not in (*NOT_ADAPTIVE, "sgdw"):
        log.warning(
            "--recipe=%s has --l2=%g, a penalty that was chosen for %s. --optimizer=%s is adaptive, and magnifies it "
            "wherever the loss has small gradients, which can cost much accuracy. Pass --l2=0, with --weight_decay if "
            "you want decay, or --l2=%g to keep it.",
            *(config.recipe, config.l2, settings["optimizer"], config.optimizer, config.l2),
        )
