"""What fine-tuning changes in a model: which layers learn, how fast, and how batch norm behaves."""

import re

import keras

from ..errors import ModelError
from .graph import (
    all_layers,
    has_kernel,
    is_kernel,
    operations_before,
    operations_from_end,
    operations_in_order,
    own_weights,
)


def head_layers(model: keras.Model) -> list[keras.Layer]:
    """Returns the last layer with a kernel on each path to the output, and any layers with weights after it.

    Among several outputs, one that another's head is computed from is a feature of the backbone.
    """
    last = [layer for layer in operations_from_end(model, stop_at=has_kernel) if getattr(layer, "weights", None)]
    if len(getattr(model, "outputs", None) or ()) < 2:
        return last
    features = set(map(id, operations_before(filter(has_kernel, last))))
    return [layer for layer in last if id(layer) not in features] or last


def freeze(model: keras.Model, pattern: str) -> int:
    """Freezes `backbone` (all but the head), or the layers whose names a regular expression is found in.

    Returns how many layers with weights that is. Frozen batch norm uses its moving statistics.
    """
    weighted = [layer for layer in all_layers(model) if own_weights(layer)]
    if pattern == "backbone":
        head = _above_backbone(model)
        chosen = [layer for layer in weighted if id(layer) not in head]
    else:
        matched = _layers_named(model, pattern)
        chosen = [layer for layer in weighted if id(layer) in matched]
    if not chosen:
        names = [layer.name for layer in weighted]
        sample = names if len(names) <= 12 else [*names[:8], "…", *names[-3:]]
        raise ModelError(f"--freeze={pattern} matches no layer with weights. The layers are: {', '.join(sample)}.")
    frozen = {id(weight) for layer in chosen for weight in layer.weights}
    if all(id(weight) in frozen for weight in model.trainable_weights):
        raise ModelError(f"--freeze={pattern} leaves nothing to train. Use a narrower pattern, or --freeze=backbone.")
    for layer in chosen:
        layer.trainable = False
    return len(chosen)


def freeze_batch_norm(model: keras.Model) -> None:
    """Makes batch norm a fixed function: it uses its moving statistics, and its scale and offset stop learning."""
    for layer in _batch_norms(model):
        layer.trainable = False


def set_batch_norm_momentum(model: keras.Model, momentum: float) -> None:
    """Sets the momentum of every batch norm. Call it before the model is traced."""
    if not 0 <= momentum <= 1:
        raise ModelError(f"A batch-norm momentum of {momentum} is out of range. Give one from 0 to 1.")
    for layer in _batch_norms(model):
        layer.momentum = float(momentum)


def kernels(model: keras.Model) -> list[bool]:
    """Returns for each trainable variable whether it is a kernel, and not a bias or a norm's scale."""
    return [is_kernel(variable) for variable in model.trainable_variables]


def layer_rate_scales(model: keras.Model, decay: float) -> list[float]:
    """Returns each trainable variable's rate factor: 1 in the head, times `decay` for each block further back."""
    depths = {
        id(weight): depth
        for depth, block in enumerate(reversed(_backbone_blocks(model)), 1)
        for layer in block
        for weight in own_weights(layer)
    }
    return [float(decay ** depths.get(id(variable), 0)) for variable in model.trainable_variables]


def in_previous_block(layer: keras.Layer) -> keras.Layer:
    """Marks a layer that does not begin a block of its own under layer decay, and returns it."""
    layer.continues_block = True
    return layer


def above_backbone(layer: keras.Layer) -> None:
    """Marks a layer that freezing and layer decay treat as part of the head, though more kernels follow it."""
    layer.is_above_backbone = True


def _above_backbone(model: keras.Model) -> set[int]:
    marked = [layer for layer in all_layers(model) if getattr(layer, "is_above_backbone", False)]
    return set(map(id, [*head_layers(model), *marked]))


def _backbone_blocks(model: keras.Model) -> list[list[keras.Layer]]:
    """Returns the backbone's layers with weights, in blocks: residual units, or plain layers with their norms."""
    head = _above_backbone(model)
    blocks: list[list[keras.Layer]] = [[]]
    passed_cut = follows_kernel = False
    for layer, at_cut in operations_in_order(model):
        passed_cut |= at_cut
        if not isinstance(layer, keras.Layer) or not own_weights(layer) or id(layer) in head:
            follows_kernel = False
            continue
        continues = (follows_kernel and not has_kernel(layer)) or getattr(layer, "continues_block", False)
        if passed_cut and not continues and any(map(has_kernel, blocks[-1])):
            blocks.append([])
        blocks[-1].append(layer)
        passed_cut, follows_kernel = False, has_kernel(layer)
    return blocks


def _layers_named(model: keras.Model, pattern: str) -> set[int]:
    """Returns the ids of the matching layers and of all that they contain."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ModelError(f"--freeze={pattern} is neither 'backbone' nor a regular expression: {error}.") from error
    matches = [layer for layer in all_layers(model) if expression.search(layer.name)]
    return {id(layer) for match in matches for layer in [match, *all_layers(match)]}


def _batch_norms(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    return [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
