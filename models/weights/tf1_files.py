"""Finds and reads the files that TensorFlow 1's `Saver` wrote."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from ..errors import ModelError

PART_ENDING = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
SINGLE_FILE = re.compile(r"\.ckpt(-\d+)?$")  # The older format, in which slim's ResNets were published.
STEP = re.compile(r"-(\d+)$")
LISTING = "checkpoint"


def find_checkpoint(path: Path) -> Path | None:
    """Returns the prefix of the checkpoint that `path` means, or None.

    It may be the prefix itself, any of its files, a folder, or a folder's `checkpoint` file.
    """
    if path.is_dir():
        return _newest_in(path) or _newest_in(path / "variables")  # The second is where a SavedModel has it.
    if path.name == LISTING and path.is_file() and not _exists(path):
        return _newest_in(path.parent)
    prefix = path.with_name(PART_ENDING.sub("", path.name) or path.name)
    if prefix != path and path.is_file() and not _exists(prefix):
        raise ModelError(f"{path} is one part of a TensorFlow checkpoint, and {prefix.name}.index is not beside it.")
    if _exists(prefix):
        return prefix
    if steps := [other for other in _all_in(path.parent) if _stem(other) == _stem(prefix) and not path.exists()]:
        raise ModelError(f"There is no checkpoint {prefix}. The latest of that name is {max(steps, key=_step)}.")
    return None


def read_names(prefix: Path) -> list[str]:
    with _reader(prefix) as reader:
        return sorted(reader.get_variable_to_shape_map())


def read_variables(prefix: Path, names: list[str]) -> dict[str, np.ndarray]:
    with _reader(prefix) as reader:
        return {name: np.asarray(reader.get_tensor(name)) for name in names}


def _exists(prefix: Path) -> bool:
    return Path(f"{prefix}.index").is_file() or (bool(SINGLE_FILE.search(prefix.name)) and prefix.is_file())


def _newest_in(folder: Path) -> Path | None:
    """Returns the checkpoint that the `checkpoint` file names, or without that file, the one of the highest step."""
    found, is_listed = _all_in(folder), (folder / LISTING).is_file()
    state = tf.train.get_checkpoint_state(str(folder)) if is_listed else None
    if state:
        # Its paths are often those of the machine that trained, so a file of that name here comes first.
        named = state.model_checkpoint_path
        for prefix in (folder / re.split(r"[/\\]", named)[-1], Path(named)):
            if _exists(prefix):
                return prefix
        if not found:
            raise ModelError(
                f"{folder / LISTING} names {named}, which is neither there nor in {folder}. Copy its .index and .data "
                "files into that folder."
            )
    if len(set(found if is_listed else map(_stem, found))) > 1:  # The list meant one of them, and none can be guessed.
        names = ", ".join(prefix.name for prefix in found[:6])
        raise ModelError(f"{folder} holds several checkpoints ({names}). Name one, as in --init_from={found[-1]}.")
    return max(found, key=_step, default=None)


def _all_in(folder: Path) -> list[Path]:
    prefixes = {file.with_name(file.name.removesuffix(".index")) for file in folder.glob("?*.*")}
    return sorted(filter(_exists, prefixes))


def _stem(prefix: Path) -> Path:
    return prefix.with_name(STEP.sub("", prefix.name) or prefix.name)


def _step(prefix: Path) -> int:
    match = STEP.search(prefix.name)
    return int(match[1]) if match else -1


@contextmanager
def _reader(prefix: Path) -> Iterator[tf.compat.v1.train.NewCheckpointReader]:
    # TensorFlow takes a path for a glob in UTF-8, so the files are reached by links with plain names.
    with tempfile.TemporaryDirectory(prefix="tapewright-") as holder:
        alias = Path(holder, "model")
        for file in prefix.parent.iterdir():
            if prefix.name in (file.name, PART_ENDING.sub("", file.name)):
                Path(f"{alias}{file.name.removeprefix(prefix.name)}").symlink_to(file.absolute())
        try:
            yield tf.compat.v1.train.NewCheckpointReader(str(alias))
        except (tf.errors.OpError, IndexError, ValueError, RuntimeError) as error:
            reason = str(getattr(error, "message", error)).partition("\n")[0].replace(str(alias), prefix.name)
            raise ModelError(
                f"{prefix} cannot be read as a TensorFlow checkpoint ({reason[:200]}). Copy it again, with its .index "
                "file and all of its .data files."
            ) from error
