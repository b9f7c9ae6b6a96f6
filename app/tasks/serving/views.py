"""Test-time augmentation: a model that sees several views of each image, and merges its outputs for them."""

import logging

import keras
from keras import layers, ops

from ...errors import UsageError
from ...models.spec import InputShape
from .hooks import Serving, has_several_inputs

log = logging.getLogger(__name__)


def check_views(task: Serving, tta: str) -> None:
    """Raises if the views of this --tta would not keep the task's labels true."""
    config, framing = task.config, task.framing
    if tta == "none":
        return
    needs = f"--tta={tta} needs labels that are the same for a mirrored image"
    if framing.native_size or not task.flip_invariant:
        may_say = ":" in config.task and not framing.native_size
        own = " If they are, say so in the task: flip_invariant = True." if may_say else ""
        raise UsageError(f"{needs}, unlike those of --task={config.task}. Leave it out.{own}")
    if config.mirror == "off":
        raise UsageError(
            f"{needs}, and the run has --mirror=off. Leave it out. If they are the same, train with --mirror=on."
        )
    if tta == "flip_shift" and (framing.whole_images or framing.own_size):
        raise UsageError(f"--tta={tta} would move the answers of --task={config.task} by a pixel. Pass --tta=flip.")
    if config.augment == "none" and not config.init_from:
        log.warning("The run never saw a mirrored image (--augment=none), so --tta=%s may lower its scores.", tta)


def with_views(model: keras.Model, task: Serving, input_shape: InputShape, tta: str) -> keras.Model:
    """Returns the model under this --tta. It adds only stock operations, which every format has.

    `flip` averages an image and its mirror image. `flip_shift` gives those half of the weight, and the other half to
    both when shifted by a pixel along the diagonal, either way.
    """
    if tta == "none":
        return model
    if has_several_inputs(model):
        raise UsageError(f"--tta={tta} needs a model whose only input is the image. Leave it out.")
    images = keras.Input(input_shape, name="images")
    placed = [images]
    if tta == "flip_shift":
        padded = ops.pad(images, [[0, 0], [1, 1], [1, 1], [0, 0]], "reflect")
        placed += [layers.Cropping2D((margins, margins))(padded) for margins in ((0, 2), (2, 0))]
    views = [view for image in placed for view in (image, ops.flip(image, 2))]

    def by_image(rows: keras.KerasTensor) -> keras.KerasTensor:
        rows = ops.reshape(rows, (-1, len(views), *rows.shape[1:]))
        return ops.concatenate([rows[:, :2], rows], 1) if len(placed) > 1 else rows

    # One call on a larger batch: a second call would add the layers' losses twice.
    by_view = keras.tree.map_structure(by_image, model(ops.reshape(ops.stack(views, 1), (-1, *images.shape[1:]))))
    if isinstance(by_view, dict):  # Keras sorts the keys, and the first output is the one that is scored.
        by_view = {name: by_view[name] for name in model.output}
    return keras.Model(images, task.merge_views(by_view), name=f"{model.name}_{tta}")
