"""The host's stream, whose transforms are tested against Pillow, is the reference for the compiled, batched side."""

import numpy as np
import pytest
import tensorflow as tf
from mask_files import paired, saved
from PIL import Image
from sample_files import encode

from tapewright.data.images.stores import ArrayImages, FileImages
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.disk_cache import on_disk
from tapewright.data.pipeline.stream import Stream
from tapewright.data.source import Boxes, Source
from tapewright.data.transforms import randaugment
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.data.transforms.dense import Zoomed, largest_size
from tapewright.data.transforms.letterbox import ScaledCrop, canvas_for
from tapewright.data.transforms.resampling import Resampling
from tapewright.engine import Split
from tapewright.engine.feed.feed import Share

SIZE, COUNT = (16, 20), 48
SHAPES = np.array([(70, 90), (61, 33), (9, 14), (22, 28), (12, 80)], np.int32)
slow = pytest.mark.slow


def images_of(count, height, width):
    coarse = np.random.default_rng(0).integers(30, 220, (count, 5, 6, 3), np.uint8)
    return np.stack([Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC) for image in coarse])


def source_of(pixels):
    numbers = np.arange(len(pixels))
    labels = numbers.astype(np.int32)
    return Source("arrays", ArrayImages(pixels, "a"), numbers, labels=labels, targets={"half": numbers / 2})


def examples(source, transform, side, part_size, cached=True):
    """`cached` may also be a folder."""
    held = cache.in_memory(source, transform, 2, 2**24) if cached is True else None
    held = held or (on_disk(source, transform, 2, cached) if cached else None)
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
        pytest.param(ResizedCrop(SIZE, canvas=24), "device", False, 1, marks=slow),
        # Of one size without a canvas, and often no window fits.
        pytest.param(ResizedCrop(SIZE, 0.9), "device", True, 1, marks=slow),
    ],
)
def test_the_device_makes_the_hosts_examples_in_parts_of_any_size(transform, side, cached, levels):
    source = source_of(images_of(10, 25, 37))
    host, device = examples(source, transform, "host", 16), examples(source, transform, side, 6, cached)
    assert host.keys() == device.keys() == {"image", "label", "half"}
    assert (device["label"] == host["label"]).all() and (device["half"] == host["label"] / 2).all()
    assert np.abs(device["image"].astype(int) - host["image"]).max() <= levels
    assert len(np.unique(host["image"], axis=0)) > len(source)


def files_of_several_shapes():
    return [encode(images_of(1, *shape)[0], "PNG") for shape in SHAPES.tolist()]


def with_boxes(folder, how):
    """One image has no box, and one has more than an example holds."""
    for number, file in enumerate(files_of_several_shapes()):
        (folder / f"{number}.png").write_bytes(file)
    rng, offsets = np.random.default_rng(0), np.array([0, 2, 2, 11, 12, 15])
    corners = np.sort(rng.random((15, 2, 2), np.float32), 1).reshape(-1, 4)
    boxes = Boxes(offsets, corners, np.arange(15, dtype=np.int32), rng.random(15) < 0.3)
    images = FileImages(sorted(map(str, folder.glob("*.png"))))
    source = Source("boxes", images, np.arange(len(SHAPES)), boxes=boxes, sizes=SHAPES)
    return source, ScaledCrop(SIZE, 4, keep_ignored=False, canvas=canvas_for(SHAPES, SIZE, 1.4), resampling=how)


def with_masks(folder, how):
    masks = [saved(np.random.default_rng(0).integers(0, 3, shape, np.uint8)) for shape in SHAPES]
    source = paired(folder, masks, files_of_several_shapes())
    return source, Zoomed(SIZE, largest_size(source.sizes), resampling=how)


@pytest.mark.parametrize("make", [with_boxes, with_masks])
@pytest.mark.parametrize(
    ("side", "cached", "how"),
    [
        ("resident", True, Resampling()),
        pytest.param("device", True, Resampling(interpolation="bicubic"), marks=slow),
        pytest.param("device", "folder", Resampling(antialias=False), marks=slow),
        pytest.param("device", False, Resampling(), marks=slow),
    ],
)
def test_boxes_and_masks_of_images_of_any_shape_move_as_on_the_host(make, side, cached, how, tmp_path):
    source, transform = make(tmp_path, how)
    host = examples(source, transform, "host", 16, cached is not True)
    device = examples(source, transform, side, 6, tmp_path / cached if cached == "folder" else cached)
    assert {name: rows.dtype for name, rows in host.items()} == {name: rows.dtype for name, rows in device.items()}
    assert len(np.unique(host["image"], axis=0)) == COUNT
    misses = np.abs(device.pop("image").astype(int) - host["image"])
    assert misses.max() <= 1 + (how.interpolation == "bicubic") and misses.mean() < 0.01
    for name, rows in device.items():
        np.testing.assert_allclose(rows, host[name], rtol=0, atol=1e-6, err_msg=name)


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
