"""Reads the JSON and YAML files that settings come from."""

import json
import os
from pathlib import Path
from typing import Any

from ..errors import UsageError

FORMAT = 2
NOW_AUTO = frozenset({"alpha", "augment_on", "cache_features", "group_column", "ignore_regions", "pixel_range"})
# What a run may take over from the run of --init_from.
OF_THE_PIXELS = ("normalize", "channels", "interpolation", "antialias", "alpha", "pixel_range")
OF_THE_FRAME = ("image_size", "resize", "eval_crop", "shrink_to")
ADOPTED = ("task", "task_option", "model", "model_option", *OF_THE_PIXELS, *OF_THE_FRAME)
MAX_CONFIG_BYTES = 16 * 2**20  # A run's config holds its class names.


def read_json_object(path: str | Path) -> dict[str, Any]:
    """Returns the one JSON object in a file, or raises `UsageError` with the cause and the place."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: dict[str, Any] = {}
        for key, value in pairs:
            if seen.setdefault(key, value) is not value and seen[key] != value:
                raise UsageError(f"{path}: {key} is given twice. Keep one.")
        return seen

    try:
        with open(path, "rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_CONFIG_BYTES:
        raise UsageError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config file.")
    try:
        document = json.loads(content, object_pairs_hook=refuse_repeats)
    except UsageError:
        raise
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}, line {error.lineno}, column {error.colno}: not JSON ({error.msg}).") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not JSON in UTF-8 or UTF-16. Save it again as UTF-8.") from None
    if not isinstance(document, dict):
        raise UsageError(f'{path} must hold one JSON object, such as {{"batch_size": 32}}.')
    return document


def check_format(document: dict[str, Any], path: str | Path) -> None:
    """Raises `UsageError` unless this is a run's config.json in a format that this release reads."""
    version = document.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise UsageError(f"{path} has run format {version}, and this Tapewright reads up to {FORMAT}. Upgrade it.")
    if version not in range(1, FORMAT + 1) or not isinstance(document.get("settings"), dict):
        raise UsageError(f"{path} is not the config of a Tapewright run.")


def read_config_file(path: str) -> dict[str, Any]:
    """Returns the settings, not yet parsed, of a YAML file, a plain JSON object, a run's config.json or FaceBoxes's."""
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        from .yaml_file import read_yaml_settings  # Most commands start without its imports.

        return read_yaml_settings(path, MAX_CONFIG_BYTES)
    document = read_json_object(path)
    if "format" in document:
        check_format(document, path)
        # An older format's defaults give way to today's, for the settings that now follow from the data.
        old = () if document["format"] == FORMAT else NOW_AUTO.difference(document.get("asked") or ())
        settings = document["settings"] | _adopted(document)
        return {name: value for name, value in settings.items() if name not in (*old, "reader_version")}
    if document.keys() & {"model_params", "input_pipeline_params"}:
        return _from_faceboxes(document, path)
    return document


def _adopted(run: dict[str, Any]) -> dict[str, Any]:
    """Returns what a run took over from another, which its `settings` do not show."""
    has_parent = os.path.isdir(str(run["settings"].get("init_from"))) and isinstance(run.get("resolved"), dict)
    return {name: run["resolved"][name] for name in ADOPTED if has_parent and name in run["resolved"]}


def _from_faceboxes(document: dict[str, Any], path: str) -> dict[str, Any]:
    sections = [document.pop(name, {}) for name in ("model_params", "input_pipeline_params")]
    if not all(isinstance(section, dict) for section in sections):
        raise UsageError(f"{path}: model_params and input_pipeline_params must each be an object.")
    params = sections[0] | sections[1]
    renamed = {"train_dataset": "train_data", "val_dataset": "val_data", "num_steps": "train_for"}
    renamed |= {name: name for name in ("model_dir", "lr_boundaries", "lr_values", "batch_size")}
    settings = {ours: params.pop(theirs) for theirs, ours in renamed.items() if theirs in params}
    try:
        if "image_size" in params:
            width, height = params.pop("image_size")
            settings["image_size"] = [height, width]
        if "weight_decay" in params:
            settings["l2"] = float(params.pop("weight_decay")) / 2  # Its penalty is half the sum of squares.
    except (TypeError, ValueError):
        raise UsageError(f"{path}: image_size must be [width, height], and weight_decay a number.") from None
    return {"recipe": "faceboxes", **settings, "task_option": params, **document}
