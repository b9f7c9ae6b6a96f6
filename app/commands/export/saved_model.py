"""TensorFlow's SavedModel."""

from pathlib import Path

import tensorflow as tf

from .serving import Runner, Servable, as_arrays


def write(servable: Servable, path: Path) -> None:
    module = tf.Module()
    module.serve = servable.function()
    tf.saved_model.save(module, str(path), signatures=module.serve)


def load(path: Path) -> Runner:
    loaded = tf.saved_model.load(str(path))
    return lambda images: as_arrays(loaded.signatures["serving_default"](images=tf.constant(images)))
