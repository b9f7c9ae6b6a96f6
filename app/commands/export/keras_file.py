"""A .keras file of stock layers and operations, which loads in Keras's safe mode."""

import re
import zipfile
from pathlib import Path

import keras
import tensorflow as tf

from ...assembly.predictor import frozen
from ...errors import UsageError
from .serving import Runner, Servable, as_arrays

# Checked in the file, because this process knows the user's classes and would load them.
OWN_CODE = re.compile(
    r'"module": "(?!keras[."])[^"]+", "class_name": "(?:function", "config": ")?([^"]+)|"class_name": "__(lambda)__"'
)


def write(servable: Servable, path: Path) -> None:
    images = keras.Input(batch_shape=tuple(servable.images.shape), dtype="uint8", name=servable.images.name)
    try:
        outputs = servable.task.answers(servable.model, images)
    except (ValueError, TypeError) as error:
        if "KerasTensor" not in str(error):
            raise
        raise UsageError(
            f"--task={servable.task.config.task} uses TensorFlow's own ops in preprocess, normalise or decode, and a "
            ".keras file cannot hold those. Write them with keras.ops, or use --format=saved_model."
        ) from error
    keras.Model(images, outputs, name="exported").save(path)
    with zipfile.ZipFile(path) as archive:
        own = OWN_CODE.search(archive.read("config.json").decode())
    if own:
        raise UsageError(
            f"The model holds code of its own ({own[1] or own[2]}), so a .keras file would not load without it. "
            "Build it from stock layers, or use --format=saved_model."
        )


def load(path: Path) -> Runner:
    model = keras.saving.load_model(path, compile=False, safe_mode=True)
    run = tf.function(frozen(model), [tf.TensorSpec(model.input_shape, tf.uint8)], autograph=False)
    return lambda images: as_arrays(run(images))
