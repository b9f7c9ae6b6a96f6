"""Tapewright's side of the step benchmarks: the real `TrainStep`, on one batch that is already in memory."""

import argparse
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import turns

from tapewright.data.pipeline import order
from tapewright.data.transforms.crops import ResizedCrop
from tapewright.engine import Objective, Replicas, Schedule, Split, Terms, TrainStep, UpdateRule, open_hardware
from tapewright.engine.feed.staged_feed import StagedFeed
from tapewright.models.catalog import build_model

CLASSES, LEARNING_RATE, MOMENTUM = 1000, 1e-3, 0.9


class Classification(Objective):
    def prepare(self, batch: Any, seed: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        images, labels = batch
        return tf.cast(images, tf.float32) / 127.5 - 1, labels

    def score(self, outputs: tf.Tensor, targets: tf.Tensor) -> Terms:
        return Terms(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, outputs))


def endless_parts(part_size: int, image_size: int) -> tf.data.Dataset:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (part_size, image_size, image_size, 3), np.uint8)
    return tf.data.Dataset.from_tensors((images, rng.integers(0, CLASSES, part_size, np.int32))).repeat()


def augmenting(part_size: int, image_size: int, augment: str) -> StagedFeed:
    """A feed that sends canvases, and leaves `resized_crop` or `randaugment` to the device."""
    transform = ResizedCrop((image_size, image_size), randaugment=augment == "randaugment")
    numbers = order.draws(tf.range(part_size, dtype=tf.int64), 0)
    parts = endless_parts(part_size, round(image_size / 0.875)).map(lambda images, labels: (images, labels, numbers))
    return StagedFeed(lambda _: parts, lambda sent: (transform.vary(sent[0], {}, sent[2])["image"], sent[1]))


def make_model(name: str, image_size: int, precision: str = "float32", layers: str = "cpu") -> keras.Model:
    """`layers` is `cpu`, `gpu` or `stock`."""
    open_hardware("cpu")
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    return build_model(name, (image_size, image_size, 3), CLASSES, portable=layers == "stock", for_gpu=layers == "gpu")


def make_step(
    model: keras.Model, part_size: int, accum_steps: int = 1, augment: str = "none", **options: Any
) -> TrainStep:
    """Returns a step with momentum. `options` go to `TrainStep`; `norm_size=part_size` makes each part one group."""
    replicas = Replicas(model, open_hardware("cpu"), UpdateRule("momentum", MOMENTUM), flat=options.get("flat"))
    parts, split = endless_parts(part_size, model.input_shape[1]), Split(part_size * accum_steps, 1, accum_steps)
    feed = (lambda _: parts) if augment == "none" else augmenting(part_size, model.input_shape[1], augment)
    return TrainStep(replicas, Classification(), feed, split, Schedule("constant", LEARNING_RATE), **options)


def as_side(step: TrainStep) -> turns.Side:
    def run(steps: int) -> None:
        if step.run(steps)[0]["steps"] != steps:
            raise RuntimeError("A step was skipped as not finite, so its time would mislead.")

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"model": str, "image_size": int, "batch_size": int, "precisions": str, "layers": str}.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    flags = parser.parse_args()

    def build() -> tuple[dict[str, turns.Side], dict[str, Any]]:
        models = {p: make_model(flags.model, flags.image_size, p, flags.layers) for p in flags.precisions.split(",")}
        size = flags.batch_size  # PyTorch's batch norm takes the whole batch as one group.
        sides = {precision: as_side(make_step(model, size, norm_size=size)) for precision, model in models.items()}
        return sides, {"version": tf.__version__, "layers": flags.layers}

    turns.serve(build)


if __name__ == "__main__":
    main()
