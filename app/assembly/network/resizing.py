"""--image_size after training: a trained model's weights in the same network, built for another size."""

import logging

import keras

from ...errors import UsageError
from ...models.families.positions import fit_positions
from ...models.surgery.graph import all_layers
from ...models.weights.loading import refresh_normalization
from ...tasks import Task

log = logging.getLogger(__name__)


def check_other_size(task: Task) -> None:
    config = task.config
    if task.native_size:
        raise UsageError(
            f"--task={config.task} takes each image at its own size, so --image_size has no effect after training. "
            "Leave it out, and resize the images if you want another scale."
        )
    if 0 < config.shrink_to < min(config.size):
        log.warning("The run shrinks images to a short side of %d, so a larger size adds no detail.", config.shrink_to)


def at_other_size(trained: keras.Model, model: keras.Model, old: tuple[int, int], new: tuple[int, int]) -> keras.Model:
    """Gives `model`, which was built for the `new` size, the weights of `trained`. A ViT's positions are resized."""
    weights = fit_positions(model, trained.get_weights())
    shapes = [tuple(variable.shape) for variable in model.weights]
    # A flattened grid of 4×6 has as many values as one of 6×4, but they lie elsewhere.
    if shapes != [weight.shape for weight in weights] or _flattened_grids(trained) != _flattened_grids(model):
        raise UsageError(
            f"This model's weights depend on the size of its images, so those trained at {old[0]}×{old[1]} do not fit "
            f"{new[0]}×{new[1]}. Leave out --image_size."
        )
    model.set_weights(weights)
    refresh_normalization(model)
    return model


def _flattened_grids(model: keras.Model) -> list[tuple[int, ...]]:
    layers = (layer for layer in all_layers(model) if isinstance(layer, keras.layers.Flatten))
    return [tuple((layer.get_build_config() or {}).get("input_shape", ()))[1:] for layer in layers]
