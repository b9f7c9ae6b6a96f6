"""The input of an export of one --input_size: what its caller must do to an image, in words and in code."""

import numpy as np
import tensorflow as tf

from ...data.transforms import geometry
from ...data.transforms.resampling import Size
from ...tasks import Task
from ...tasks.serving.hooks import resampling_of

STEPS = {
    "crop": "Resize the image to cover {outer}, keeping its shape, and cut out the central {size}.",
    "stretch": "Resize the whole image to {outer}{centre}.",
    "pad": "Resize the image to fit in {outer}, keeping its shape, and fill the margins with grey (128){centre}.",
    "cut": "Cut {size} pixels out of the image, without resizing it.",
}


def describe(task: Task, size: Size | None) -> str:
    """Returns what the export takes, and what its caller does first."""
    if not size:
        return "uint8 RGB images, in any batch and of any size. The export resizes and normalises them."
    mode, outer = task.input_steps(size)
    sides = "{}×{}".format(*size)
    centre = f", then cut out the central {sides}" if outer != size else ""
    steps = STEPS[mode].format(outer="{}×{}".format(*outer), size=sides, centre=centre)
    return f"One uint8 RGB image of {sides} (height × width). {steps} The export does the rest, and normalises it."


def fitted(task: Task, picture: np.ndarray, size: Size | None) -> np.ndarray:
    """Returns the picture as a caller who follows `describe` gives it."""
    if not size or picture.shape[:2] == size:
        return picture
    (mode, outer), pixels = task.input_steps(size), tf.constant(picture)
    if mode == "cut":
        return geometry.placed(pixels, (size - tf.shape(pixels)[:2]) // 2, size).numpy()
    return geometry.centre(geometry.fit(pixels, outer, mode, resampling_of(task.config)), size).numpy()
