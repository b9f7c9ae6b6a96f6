"""A user's function, named as `FILE.py:FUNCTION`, that returns paths and labels."""

import inspect
import json
import os
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...io.files import has_image_extension
from ...io.text import place
from ...source import Source
from ..listing.lookup import source_of_listings
from ..options import ReadOptions
from ..parsed import Listing
from . import importer


def is_loader(spec: str) -> bool:
    """Returns whether reading this data runs the user's code."""
    return spec.rpartition(":")[0].endswith(".py") and not os.path.exists(spec)


def read_loader(paths: Sequence[Path], options: ReadOptions) -> Source:
    origin = paths[0]
    if not is_loader(str(origin)):
        raise DataError(f"{origin}: name a loader as FILE.py:FUNCTION")
    file, _, function = str(origin).rpartition(":")
    names, labels = _paths_and_labels(origin, _call(Path(file), function, options))
    listing = Listing(origin, [origin.parent, Path.cwd()])
    spell = _cell if options.reads_matrix else _text
    for position, name in enumerate(names):
        try:
            if not _is_path(name):
                raise DataError(f"a {type(name).__name__} is not a path")
            listing.add(os.fsdecode(name), None if labels is None or options.pictures_only else spell(labels[position]))
        except DataError as error:
            listing.reject(f"{origin}, entry {position + 1}", error)
    return source_of_listings("loader", [listing], options)


def _call(file: Path, name: str, options: ReadOptions) -> list[Any]:
    """Runs the loader, and returns the items of its result, or none if that is no collection."""
    try:
        # Standard output is kept for results.
        with redirect_stdout(sys.stderr), importer.run_script(f"{file}:{name}") as module:
            if not callable(function := getattr(module, name, None)):
                raise DataError(f"{file}: it defines no function named {name!r}")
            result = function(**({"split": options.split} if "split" in inspect.signature(function).parameters else {}))
            result = result.items() if isinstance(result, Mapping) else result
            return list(result) if isinstance(result, Iterable) and not isinstance(result, str) else []
    except DataError:
        raise
    except (Exception, SystemExit) as error:
        if not file.is_file():
            raise DataError(f"{file}: no such file") from None
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = place(file, lines[-1]) if lines and lines[-1] else file
        raise DataError(f"{where}: the loader failed with {type(error).__name__}: {error}") from None


def _paths_and_labels(origin: Path, items: list[Any]) -> tuple[list[Any], list[Any] | None]:
    if items and all(map(_is_path, items)):
        return items, None
    if items and all(isinstance(item, Iterable) and not _is_path(item) for item in items):
        rows = [list(item) for item in items]
        if all(len(row) == 2 for row in rows):
            names, labels = [row[0] for row in rows], [row[1] for row in rows]
            # Two rows of two are pairs only if the second starts with an image, or the first ends with a label.
            is_image = _is_path(names[-1]) and has_image_extension(os.fsdecode(names[-1]))
            if len(rows) != 2 or is_image or not _is_path(labels[0]):
                return names, labels
        if len(rows) == 2 and len(rows[0]) != len(rows[1]):
            raise DataError(f"{origin}: it returned {len(rows[0]):,} paths, but {len(rows[1]):,} labels")
        if len(rows) == 2 and rows[0]:
            return rows[0], rows[1]
    raise DataError(f"{origin}: it must return `(paths, labels)` or `(path, label)` pairs, with at least one image")


def _is_path(value: object) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def _cell(label: Any) -> str:
    """Returns a label, or a list of tags or numbers, as a table's cell would hold it."""
    if isinstance(label, str | bytes | Mapping) or not isinstance(label, Iterable):
        return _text(label)
    items = [int(item) if isinstance(item, bool) else item for item in np.ravel(list(label)).tolist()]
    return json.dumps(items, ensure_ascii=False, default=_text)


def _text(label: Any) -> str:
    if isinstance(label, np.ndarray | np.generic) and label.size == 1:
        label = label.item()
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    if not isinstance(label, str | int | float) or label != label:
        raise DataError(
            f"the label {label!r:.40} is not one number or name; a list needs --task=multilabel or regression"
        )
    return str(label).strip()
