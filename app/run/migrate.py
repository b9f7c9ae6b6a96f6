"""The one migration of a stored run: from what any release wrote in config.json to what this one writes."""

import json
from typing import Any

LAYERS = ("asked", "settings", "resolved")
# What the weights of a run were trained with, if it was stored before the setting existed. Keep them in order.
UNSTORED = {
    "alpha": "drop",
    "augment_on": "host",
    "cache_features": "off",
    "group_pattern": "none",
    "ignore_regions": False,
}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the document with all that the run was trained with written out, as ordinary settings.

    Its `format` stays, since that says what its digests mean. `app/assembly/format_1.py` finds its examples again.
    """
    if document["format"] != 1:
        return document
    asked, settings, resolved = (dict(document[layer]) for layer in LAYERS)
    for layer in (asked, settings, resolved):
        layer.pop("reader_version", None)
    if "norm_size" not in resolved:  # Its batch norm saw one part at a time.
        asked["norm_size"] = settings["norm_size"] = resolved["norm_size"] = resolved.get("part_size") or "auto"
    settings, resolved = UNSTORED | settings, UNSTORED | resolved
    return document | {"asked": asked, "settings": settings, "resolved": resolved, "scope": _scope(document)}


def _scope(document: dict[str, Any]) -> str:
    """The name of the validation data that format 1 wrote into its checkpoints."""
    resolved = document["resolved"]
    usual = {"alpha": "drop", "pixel_range": None, "ignore_regions": False, "channels": 3}
    scope = [document["data"].get("val", {}).get("digest")]
    scope += [resolved.get(name) for name in ("image_size", "eval_crop", "normalize", "shrink_to")]
    unusual = [{name: resolved[name]} for name in usual if resolved.get(name, usual[name]) != usual[name]]
    return json.dumps(scope + unusual)
