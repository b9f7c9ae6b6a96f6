"""--tta: a trained model that sees each image twice, as it is and mirrored."""

import logging

import keras
from keras import ops

from ...errors import UsageError
from ...tasks import Task

log = logging.getLogger(__name__)


def check_flip(task: Task) -> None:
    config = task.config
    if task.native_size or not task.flip_invariant:
        own = " If they are, say so in the task: flip_invariant = True." * (":" in config.task and not task.native_size)
        raise UsageError(
            f"--tta=flip needs labels that are the same for a mirrored image, unlike those of --task={config.task}. "
            f"Leave it out.{own}"
        )
    if config.mirror == "off":
        raise UsageError(
            "--tta=flip needs labels that are the same for a mirrored image, and the run has --mirror=off. Leave it "
            "out. If they are the same, train with --mirror=on."
        )
    if config.augment == "none" and not config.init_from:
        log.warning("The run never saw a mirrored image (--augment=none), so --tta=flip may lower its scores.")


def with_mirrored_view(model: keras.Model, task: Task) -> keras.Model:
    """A model with the same weights, inputs and outputs. It adds stock operations only, so every format exports it."""
    if task.several_inputs:
        raise UsageError("--tta=flip needs a model whose only input is the image. Leave it out.")
    images = keras.Input(task.model_input_shape, name="images")
    # One call on twice the batch: a second call would add the layers' losses twice.
    outputs = model(ops.reshape(ops.stack([images, ops.flip(images, 2)], 1), (-1, *images.shape[1:])))
    by_view = keras.tree.map_structure(lambda rows: ops.reshape(rows, (-1, 2, *rows.shape[1:])), outputs)
    if isinstance(by_view, dict):  # Keras sorts the keys, and the first output is the one that is scored.
        by_view = {name: by_view[name] for name in model.output}
    return keras.Model(images, task.merge_views(by_view), name=f"{model.name}_flip")
