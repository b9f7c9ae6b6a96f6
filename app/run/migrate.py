"""The one migration of a stored run: from what any release wrote in config.json to what this one writes."""

import json
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import Any

from ..data.errors import DataError
from ..data.formats.records.pack_manifest import read_manifest

LAYERS = ("asked", "settings", "resolved")
# What the weights of a run were trained with, if it was stored before the setting existed. Keep them in order.
UNSTORED = {
    "alpha": "drop",
    "antialias": False,
    "augment_on": "host",
    "cache_features": "off",
    "coco_limit": True,
    "fit_folds": 1,
    "group_pattern": "none",
    "ignore_regions": False,
    "interpolation": "bilinear",
    "mirror": "on",
    "resize": "crop",
}


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """Returns the document with all that the run was trained with written out, as ordinary settings.

    Its `format` stays, since that says what its digests mean. `assembly.datasets.format_1` finds its examples.
    """
    if document["format"] != 1:
        return document
    asked, settings, resolved = (dict(document[layer]) for layer in LAYERS)
    for layer in (asked, settings, resolved):
        layer.pop("reader_version", None)
    for layer in (settings, resolved):
        layer["pixel_range"] = layer.get("pixel_range") or "full"
    if "norm_size" not in resolved:  # Its batch norm saw one part at a time.
        asked["norm_size"] = settings["norm_size"] = resolved["norm_size"] = resolved.get("part_size") or "auto"
    if resolved.get("group_column") is None:
        settings["group_column"] = resolved["group_column"] = _packed_groups(str(resolved.get("train_data")))
        asked.pop("group_column", None)
    settings, resolved = UNSTORED | settings, UNSTORED | resolved
    return document | {"asked": asked, "settings": settings, "resolved": resolved, "scope": _scope(document)}


def _scope(document: dict[str, Any]) -> str:
    """Returns the name of the validation data that format 1 wrote into its checkpoints."""
    resolved = document["resolved"]
    usual = {"alpha": "drop", "pixel_range": None, "ignore_regions": False, "channels": 3}
    scope = [document["data"].get("val", {}).get("digest")]
    scope += [resolved.get(name) for name in ("image_size", "eval_crop", "normalize", "shrink_to")]
    unusual = [{name: resolved[name]} for name in usual if resolved.get(name, usual[name]) != usual[name]]
    return json.dumps(scope + unusual)


def _packed_groups(spec: str) -> str:
    """Returns the --group_column of a run that had none: it used a pack's groups, and no others."""
    path = Path(next(iter(glob(spec)), spec))
    with suppress(DataError):
        if manifest := read_manifest(path if path.is_dir() else path.parent):
            return next((name.removeprefix("group/") for name in manifest.targets if name.startswith("group/")), "none")
    return "none"
