"""The host's stream, whose transforms are tested against Pillow, is the reference for the compiled, batched side."""

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tapewright.data.images.stores import ArrayImages
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.stream import Stream
from tapewright.data.source import Source
from tapewright.data.transforms import randaugment
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.engine import Split
from tapewright.engine.feed.feed import Share

SIZE, COUNT = (16, 20), 48


def images_of(count, height, width):
    coarse = np.random.default_rng(0).integers(30, 220, (count, 5, 6, 3), np.uint8)
    return np.stack([Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC) for image in coarse])


def source_of(pixels):
    numbers = np.arange(len(pixels))
    labels = numbers.astype(np.int32)
    return Source("arrays", ArrayImages(pixels, "a"), numbers, labels=labels, targets={"half": numbers / 2})


def examples(source, transform, side, part_size, cached=True):
    held = cache.in_memory(source, transform, 2, 2**24) if cached else None
    stream = Stream(source, transform, order.shuffled(len(source), 3), seed=3, cache=held, side=side)
    parts = stream.parts(Share(Split(part_size), 0, 0, 1).example_numbers()).take(COUNT // part_size)
    finish = tf.function(stream.finish, jit_compile=True, autograph=False)
    parts = [part if side == "host" else finish(part, *stream.resident) for part in parts]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@pytest.mark.parametrize(
    ("transform", "side", "cached", "levels"),
    [
        (Fitted(SIZE, 0.875, flip=True), "device", True, 0),
        (Fitted(SIZE, flip=True, shift=True), "resident", True, 0),
        (Fitted(SIZE, 0.8, flip=True, shift=True), "device", False, 0),
        (ResizedCrop(SIZE, canvas=24), "resident", True, 1),
        pytest.param(ResizedCrop(SIZE, canvas=24), "device", False, 1, marks=pytest.mark.slow),
        # Of one size without a canvas, and often no window fits.
        pytest.param(ResizedCrop(SIZE, 0.9), "device", True, 1, marks=pytest.mark.slow),
    ],
)
def test_the_device_makes_the_hosts_examples_in_parts_of_any_size(transform, side, cached, levels):
    source = source_of(images_of(10, 25, 37))
    host, device = examples(source, transform, "host", 16), examples(source, transform, side, 6, cached)
    assert host.keys() == device.keys() == {"image", "label", "half"}
    assert (device["label"] == host["label"]).all() and (device["half"] == host["label"] / 2).all()
    assert np.abs(device["image"].astype(int) - host["image"]).max() <= levels
    assert len(np.unique(host["image"], axis=0)) > len(source)


def test_a_batch_gets_every_operation_of_randaugment_as_one_image_does():
    count = len(randaugment.OPERATIONS)
    draws = tf.constant([[(number + 0.5) / count, way] for number in range(count) for way in (0.25, 0.75)])
    images = images_of(2 * count, *SIZE)
    batched = tf.function(randaugment.rand_augment, jit_compile=True, autograph=False)(images, draws)
    one = tf.function(randaugment.rand_augment, autograph=False)
    apart = np.stack([one(image, own) for image, own in zip(images, draws, strict=True)])
    assert np.abs(batched.numpy().astype(int) - apart).max() <= 1
    assert (apart != images).any((1, 2, 3)).tolist() == [False] * 2 + [True] * (2 * count - 2)


def test_a_canvas_is_the_centred_square():
    pixels = images_of(1, 40, 60)[0]
    expected = Image.fromarray(pixels).crop((10, 0, 50, 40)).resize((48, 48), Image.Resampling.BILINEAR)
    assert np.abs(ResizedCrop(SIZE, canvas=48).fix(tf.constant(pixels)).numpy() - np.int32(expected)).max() <= 1


def test_a_subclass_with_its_own_random_stage_stays_on_the_host():
    class Darker(Fitted):
        def vary(self, pixels, notes, draws):
            return super().vary(pixels // 2, notes, draws)

    assert Fitted(SIZE).varies_on_device and not Darker(SIZE).varies_on_device
