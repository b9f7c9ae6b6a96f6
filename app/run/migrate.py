"""The one migration of a stored run: from what any release wrote in config.json to what this one writes."""

from typing import Any

LAYERS = ("asked", "settings", "resolved")
# What the weights of a run were trained with, if it was stored before the setting existed. Keep them in order.
UNSTORED = {
    "alpha": "drop",
    "augment_on": "host",
    "cache_features": "off",
    "coco_limit": True,
    "fit_folds": 1,
    "ignore_regions": False,
}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the document with all that the run was trained with written out, as ordinary settings."""
    asked, settings, resolved = (dict(document[layer]) for layer in LAYERS)
    for layer in (asked, settings, resolved):
        layer.pop("reader_version", None)
    if "norm_size" not in resolved:  # Its batch norm saw one part at a time.
        asked["norm_size"] = settings["norm_size"] = resolved["norm_size"] = resolved.get("part_size") or "auto"
    return document | {"asked": asked, "settings": UNSTORED | settings, "resolved": UNSTORED | resolved}
