"""A pretrained model's features of each image. They are kept in the user's cache, by the image's pixels."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ....assembly.inputs.features import cpu_part_size
from ....assembly.network import model as network
from ....assembly.network.parent import run_at
from ....assembly.predictor import EMBEDDING, head_of, with_embedding
from ....assembly.resolve import DEVICES, Draft, variant
from ....assembly.trained_run import TrainedRun
from ....config import Config
from ....config.recipes import RECIPES
from ....console import progress
from ....data.fingerprint import digest, rows_in
from ....data.images.decode import decode
from ....data.images.pillow import Conversion
from ....data.images.scan import scan
from ....data.io.user_cache import UNREADABLE, cache_folder
from ....data.io.writing import atomic_write
from ....data.source import Source
from ....engine.devices.buffers import copy_variables
from ....engine.devices.hardware import Hardware
from ....engine.network.network import Network
from ....models.catalog import complete_options, describe
from ....tasks import Classification, Task, find_task

log = logging.getLogger(__name__)

PROBE = RECIPES["probe"].settings["model"]
SIDE, SMALL_SIDE, SMALL_IMAGE = 154, 98, 64  # DINOv2 sees 11×11 patches, or 7×7 of images as small as that.
LARGEST_BATCH = 64
KEPT_OF_OTHER_DATA, KEPT_MODELS = 100_000, 4
OF_THE_HARDWARE = ("devices", "precision", "xla")
Known = list[tuple[np.ndarray, np.ndarray]]  # Batches of images' hashes, with their features.


class Part(NamedTuple):
    """The readable examples of one split, with a hash of each one's pixels."""

    split: str
    source: Source
    prints: np.ndarray


class Extractor:
    """Gives the features of images: what the model's head would get."""

    def __init__(self, config: Config, image_side: int) -> None:
        """Loads the model that the settings ask for, or the probe's. `image_side` is the usual longer side."""
        self._task, self._model, self._hardware = _trained(config) or _pretrained(config, image_side)
        settings, self._head = self._task.config, head_of(self._model)
        self.name = f"{settings.model} at {settings.size[0]}×{settings.size[1]}"
        framing = [getattr(settings, name) for name in ("normalize", "resize", "eval_crop", "interpolation")]
        key = digest(self.name, settings.model_option, framing, *self._model.get_weights())
        self._file = cache_folder() / "features" / f"{key}.npz"

    def features(self, parts: Sequence[Part], conversion: Conversion, threads: int) -> np.ndarray:
        """Returns float32 [examples, features] of unit length, for all the parts."""
        known, wanted = _read(self._file), np.concatenate([part.prints for part in parts])
        stored = len(known)
        try:
            for _, source, prints in parts:
                distinct, firsts = np.unique(prints, return_index=True)
                new = np.sort(firsts[~np.isin(distinct, np.concatenate([prints[:0], *(keys for keys, _ in known)]))])
                for rows, features in self._computed(source.take(new), conversion, threads) if len(new) else ():
                    known.append((prints[new[rows]], features))
        finally:  # What was computed before a Ctrl-C is kept too.
            if len(known) > stored:
                _write(self._file, known, wanted)
        keys, features = map(np.concatenate, zip(*known, strict=True))
        places = rows_in(wanted, keys)
        return np.where(places[:, None] < 0, 0, features[places]).astype(np.float32)

    def _computed(self, source: Source, conversion: Conversion, threads: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields batches of examples and their features."""
        task, model, device = self._task, Network(self._model), self._hardware.devices[0]
        size = task.config.size
        batch = LARGEST_BATCH if self._hardware.on_gpu else min(LARGEST_BATCH, cpu_part_size(size))
        with tf.device(device):
            variables = copy_variables(self._model.get_weights())
        forward = with_embedding(lambda x: model(list(map(tf.convert_to_tensor, variables)), x).outputs, self._head)

        @tf.function(jit_compile=task.config.xla == "on", autograph=False)
        def embed(images: tf.Tensor) -> tf.Tensor:
            return tf.math.l2_normalize(forward(task.model_inputs(images))[1][EMBEDDING], 1)

        def fitted(data: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(task.preprocess(decode(data, max(size), conversion)[None])[0], [*size, 3])

        with progress("Computing features") as tick:
            for rows, images in scan(source.images, source.image_ids, fitted, threads):
                for start in range(0, len(rows), batch):
                    own = rows[start : start + batch]
                    with tf.device(device):  # The last batch is padded, so that one shape is traced.
                        found = embed(images[np.minimum(start + np.arange(batch), len(rows) - 1)])
                    yield own, np.nan_to_num(found.numpy()[: len(own)]).astype(np.float16)
                    tick(int(own[-1]) + 1, len(source))


def _read(file: Path) -> Known:
    with suppress(*UNREADABLE), np.load(file) as saved:
        return [(saved["keys"], saved["features"])]
    return []


def _write(file: Path, known: Known, wanted: np.ndarray) -> None:
    """Stores the `wanted` features, and the latest of the others. The files of models that are long unused go."""
    keys, features = map(np.concatenate, zip(*known, strict=True))
    kept = np.isin(keys, wanted) | (np.arange(len(keys)) >= len(keys) - KEPT_OF_OTHER_DATA)
    with suppress(OSError):
        with atomic_write(file) as written:
            np.savez(written, keys=keys[kept], features=features[kept])
        for old in sorted(file.parent.glob("*.npz"), key=lambda one: one.stat().st_mtime)[:-KEPT_MODELS]:
            old.unlink()


def _trained(config: Config) -> tuple[Task, keras.Model, Hardware] | None:
    """Returns the model of --init_from=RUN, if that sums up an image in one vector, as a detector does not."""
    if not (folder := run_at(config.asked.get("init_from") or "")):
        return None
    stored = folder.require()
    if find_task(stored.resolved["task"]).framing.whole_images:
        return None
    run = TrainedRun.open(folder, stored, None, **{name: getattr(config, name) for name in OF_THE_HARDWARE})
    log.info("If %s has trained on these images, it has learned their wrong labels too, and hides some.", folder.path)
    return run.task, run.single_view_model(), run.hardware


def _pretrained(config: Config, image_side: int) -> tuple[Task, keras.Model, Hardware]:
    """Returns the user's model if it has weights, and else the probe's. A recipe's model does not count."""
    asked = config.asked
    is_own = not run_at(asked.get("init_from") or "") and bool(
        asked.get("init_from") or (asked.get("model") and describe(asked["model"], config.model_option).weights)
    )
    names = (*OF_THE_HARDWARE, *(("model", "model_option", "init_map", "accept") if is_own else ()))
    draft = Draft(Config(train_data="synthetic", resize="stretch", eval_crop=1.0))
    draft.set(**{name: getattr(config, name) for name in names}, init_from=(is_own and config.init_from) or "imagenet")
    draft.set(normalize=asked.get("normalize") if is_own else None, channels=config.channels if is_own else 3)
    draft.run(DEVICES).set(model=network.choose_model(draft.config, PROBE))
    draft.set(model_option=complete_options(draft.config.model, draft.config.model_option))
    side = SIDE if image_side > SMALL_IMAGE else SMALL_SIDE
    side = side if draft.config.model == PROBE else network.spec_of(draft.config).image_size
    draft.set(image_size=(asked.get("image_size") if is_own else None) or (side, side))

    task, weights = Classification(draft.config, ("one", "other")), network.first_weights(draft.config)
    model = network.build_network(task, for_gpu=draft.hardware.on_gpu)
    level = network.log.level
    network.log.setLevel(logging.WARNING)  # Its notes are about the head, which is not used.
    try:
        network.load_first_weights(weights, model, task)
    finally:
        network.log.setLevel(level)
    return variant(task, normalize=network.choose_normalization(model, draft.config, weights)), model, draft.hardware
