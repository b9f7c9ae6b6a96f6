"""Cuts a model where its frozen backbone ends, so that the backbone need see each image only once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras

from .graph import Segment, all_layers, draws_random_numbers, has_kernel, segments_of, takes_training, tensors_of

OURS = __name__.partition(".")[0]
# These take `training`, but ignore it unless they learn or hold a seed.
MODE_FREE = (
    keras.layers.Dense,
    keras.layers.EinsumDense,
    keras.layers.GroupQueryAttention,
    keras.layers.BatchNormalization,
    keras.layers.Dropout,
    keras.layers.MultiHeadAttention,
)
OPAQUE = (keras.layers.Lambda, keras.layers.Masking)  # Unknown code, or a mask that travels beside the values.
SHAPE_ONLY = ("ZerosLike", "OnesLike")


class Section(keras.Model):
    """A model that runs only some segments of `whole`. It has all of its variables, so seeds and checkpoints fit."""

    def __init__(self, whole: keras.Model, segments: Sequence[Segment]) -> None:
        super().__init__(name=whole.name, autocast=False)
        self.whole, self._segments, self.built = whole, tuple(segments), True

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        for segment in self._segments:
            inputs = segment(inputs)
        return inputs


@dataclass(frozen=True)
class Cut:
    """A model in two: `head(backbone(images))` is what it computes, in training and in evaluation."""

    backbone: Section
    head: Section
    shape: tuple[int, ...]  # Of one image's features.


def cut_frozen(model: keras.Model) -> Cut | str:
    """Cuts at the last place up to which the model is a fixed function of each image, or returns why it cannot."""
    segments = segments_of(model)
    if not segments or model.activity_regularizer:
        return "the model is not a plain graph of layers with one input"
    count, obstacle = 0, "nothing in the model learns"
    for number, segment in enumerate(segments):
        if found := _obstacle(segment):
            obstacle = found
            break
        if segment is not segments[-1] and "float" in segment.result.dtype and None not in segment.result.shape[1:]:
            count = number + 1
    if not any(has_kernel(call.operation) for segment in segments[:count] for call in segment.calls()):
        return obstacle
    before, after = segments[:count], segments[count:]
    return Cut(Section(model, before), Section(model, after), before[-1].result.shape[1:])


def _obstacle(segment: Segment, inference_only: bool = False) -> str | None:
    """Returns why the segment is not a fixed function of each image, or None if it is one."""
    mixed: dict[int, str] = {}  # Tensors that were made from several images at once, and where.
    for call in segment.calls():
        operation, is_inference = call.operation, inference_only or call.inference_only
        if (inner := segments_of(operation)) and not operation.activity_regularizer:
            reasons = [_obstacle(each, is_inference) for each in inner]
        else:
            parts = [operation, *(all_layers(operation) if isinstance(operation, keras.Layer) else ())]
            reasons = [f"{part.name} {why}" for part in parts if (why := _why_not_fixed(part, is_inference))]
        if any(reasons):
            return next(filter(None, reasons))
        origins = [mixed[id(tensor)] for tensor in call.inputs if id(tensor) in mixed]
        if any(map(_has_batch, call.inputs)) and not all(map(_has_batch, call.outputs)):
            origins.append(operation.name)
        if origins and type(operation).__name__ not in SHAPE_ONLY:
            mixed |= dict.fromkeys(map(id, call.outputs), origins[0])
    if not _has_batch(segment.source):
        return "the model takes batches of one size only"
    origins = [mixed[id(tensor)] for tensor in tensors_of(segment.result) if id(tensor) in mixed]
    return f"{origins[0]} may mix the images of a batch" if origins else None


def _has_batch(tensor: keras.KerasTensor) -> bool:
    return tensor.shape[:1] == (None,)


def _why_not_fixed(operation: keras.Operation, inference_only: bool) -> str | None:
    """Returns why the operation may vary, or None. Weights' values do not count: a resume must find the same cut."""
    package = type(operation).__module__.partition(".")[0]
    if getattr(operation, "trainable_weights", None):
        return "learns"
    if package not in ("keras", OURS) or isinstance(operation, OPAQUE) or getattr(operation, "mask_zero", False):
        return "is not known to treat an image the same each time"
    if not isinstance(operation, keras.Layer):
        return None
    if operation.activity_regularizer:
        return "adds to the loss"
    if inference_only:
        return None
    if draws_random_numbers(operation):
        return "is random"
    if isinstance(operation, keras.layers.BatchNormalization) and operation.trainable:
        return "follows the statistics of its batch"
    known = package == OURS or isinstance(operation, (*MODE_FREE, keras.Model))
    return "acts otherwise in training" if takes_training(operation) and not known else None
