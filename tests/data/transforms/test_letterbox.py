import numpy as np
import pytest
import tensorflow as tf

from tapewright.data.pipeline.order import DRAWS
from tapewright.data.transforms.letterbox import Letterbox, ScaledCrop, canvas_for
from tapewright.data.transforms.resampling import Resampling
from tapewright.tasks.serving import preprocessing

SIZE = (48, 64)
PIXELS = np.zeros((100, 200, 3), np.uint8)
PIXELS[10:50, 10:70, 0] = 255
NOTES = {
    "boxes": tf.constant([[0.1, 0.05, 0.5, 0.35], [0.4, 0.4, 0.6, 0.6]]),
    "box_labels": tf.constant([3, 4]),
    "ignored": tf.constant([False, True]),
}


def red_box(image):
    rows, columns = np.nonzero(image.numpy()[..., 0].astype(int) - image.numpy()[..., 1] > 127)
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


def test_an_image_keeps_its_shape_in_the_corner():
    example = Letterbox(SIZE, 3).vary(tf.constant(PIXELS), NOTES, None)
    assert example["extent"].numpy() == pytest.approx([32 / 48, 1])
    assert example["boxes"][0].numpy() * (SIZE * 2) == pytest.approx([3.2, 3.2, 16, 22.4])
    assert red_box(example["image"]) == [3, 3, 16, 22]
    assert (example["image"][32:] == 128).numpy().all()


@pytest.mark.parametrize("canvas", [None, (96, 128)])
def test_a_box_follows_its_object_through_scale_crop_and_mirror(canvas):
    transform, widths, sides = ScaledCrop(SIZE, 3, zoom=2, canvas=canvas), [], set()
    vary = tf.function(lambda pixels, *rest: transform.vary(transform.fix(pixels), *rest), autograph=False)
    for draws in np.random.default_rng(0).random((60, DRAWS), np.float32):
        example = vary(PIXELS, NOTES, draws)
        box = example["boxes"][0].numpy() * (SIZE * 2)
        if example["box_labels"][0] == 3 and not example["ignored"][0]:
            assert red_box(example["image"]) == pytest.approx(box, abs=1)
            widths.append(box[3] - box[1])
            sides.add(box[1] + box[3] > SIZE[1])
    assert min(widths) < 0.6 * 19.2 and max(widths) > 1.5 * 19.2 and len(sides) == 2


def test_an_image_that_fits_the_canvas_gives_the_examples_that_it_would_without_one():
    pixels, draws = np.random.default_rng(0).integers(0, 256, (30, 300, 3), np.uint8), tf.linspace(0.1, 0.9, DRAWS)
    transform = ScaledCrop(SIZE, 3, canvas=(40, 301))
    plain, held = ScaledCrop(SIZE, 3)(pixels, NOTES, draws), transform.vary(transform.fix(pixels), NOTES, draws)
    for name, value in plain.items():
        np.testing.assert_array_equal(held[name], value)


@pytest.mark.parametrize(
    ("sizes", "shrink_to", "canvas"),
    [
        ([(3000, 4000), (4000, 3000), (50, 60)], 0, (150, 150)),
        ([(3000, 4000), (1000, 3000)], 0, (113, 150)),
        ([(3000, 4000)], 60, (60, 80)),
        ([(120, 180), (90, 60)], 0, (120, 180)),  # Hardly larger than the greatest zoom.
        ([(20, 20)] * 20 + [(900, 900)], 0, None),
    ],
)
def test_a_canvas_holds_what_the_greatest_zoom_shows(sizes, shrink_to, canvas):
    assert canvas_for(np.array(sizes), (100, 100), 1.5, shrink_to) == canvas


@pytest.mark.parametrize(("keep_ignored", "labels"), [(True, [3, 4]), (False, [3])])
def test_a_sliver_of_a_box_is_ignored(keep_ignored, labels):
    draws = tf.constant([0.9, 1, 0, 0.6, 0.5, 0.5])  # Twice the size, and 38 columns cut off on the left.
    example = ScaledCrop(SIZE, 3, zoom=2, keep_ignored=keep_ignored).vary(tf.constant(PIXELS), NOTES, draws)
    assert example["box_labels"][example["valid"]].numpy().tolist() == labels
    assert example["ignored"][0] and example["boxes"][0, 3].numpy() * 64 == pytest.approx(44.8 - 38)


@pytest.mark.parametrize("shape", [(333, 500), (701, 5), (1, 2), (48, 64)])
def test_an_exports_batch_has_the_very_bytes_of_evaluation(shape):
    images = tf.constant(np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8))
    expected = Letterbox(SIZE, 3).vary(images[1], NOTES, None)
    np.testing.assert_array_equal(preprocessing.letterbox(images, SIZE, Resampling())[1], expected["image"])
    np.testing.assert_array_equal(preprocessing.letterbox_extent(images, SIZE)[:2], expected["extent"])
