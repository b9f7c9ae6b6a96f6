import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from tapewright.data.pipeline import order
from tapewright.data.transforms import randaugment
from tapewright.data.transforms.boxes import BoxCrop, NativeSize
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.data.transforms.mixing import Mixer
from tapewright.data.transforms.normalization import normalise
from tapewright.data.transforms.rotation import RandomTurn, Turn
from tapewright.data.transforms.windows import Window

DRAWS = order.draws(tf.range(60, dtype=tf.int64), 1)


def smooth(height, width):
    coarse = np.random.default_rng(0).integers(30, 220, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def gap(ours, theirs):
    return np.abs(np.asarray(ours, float) - np.asarray(theirs, float))


def many(transform, pixels, notes=None):
    fixed, vary = transform.fix(tf.constant(np.asarray(pixels))), tf.function(transform.vary, autograph=False)
    return [{name: value.numpy() for name, value in vary(fixed, notes or {}, draws).items()} for draws in DRAWS]


def one_box(*corners):
    return {"boxes": tf.constant([corners]), "box_labels": tf.constant([1]), "ignored": tf.constant([False])}


def test_evaluation_sees_the_centre_as_pillow_cuts_it():
    image = smooth(24, 40)
    expected = image.crop((8, 0, 32, 24)).resize((32, 32), Image.Resampling.BILINEAR).crop((2, 2, 30, 30))
    assert gap(many(Fitted((28, 28), 0.875), image)[0]["image"], expected).max() <= 1


def test_each_example_gets_a_shift_and_a_true_mirror_of_its_own():
    pixels = np.arange(10 * 10, dtype=np.uint8).reshape(10, 10, 1).repeat(3, 2)
    possible = {pixels[y : y + 8, x : x + 8][:, ::way].tobytes() for y in range(3) for x in range(3) for way in (1, -1)}
    seen = {example["image"].tobytes() for example in many(Fitted((8, 8), 0.8, flip=True, shift=True), pixels)}
    assert seen <= possible and len(seen) >= 15


def test_resized_crops_cover_the_stated_areas_and_shapes():
    pixels = np.stack([*np.mgrid[:200, :200], np.zeros((200, 200))], -1).astype(np.uint8)
    images = np.array([example["image"] for example in many(ResizedCrop((200, 200), 0.3), pixels)], float)
    height, width = (np.ptp(images[..., channel], axis=(1, 2)) + 1 for channel in (0, 1))
    area, aspect = height * width / 200**2, width / height
    assert 0.29 < area.min() < 0.36 and area.max() > 0.85
    assert 0.74 < aspect.min() < 0.8 and 1.25 < aspect.max() < 1.35


def test_boxes_stay_on_their_objects():
    pixels = np.zeros((120, 160, 3), np.uint8)
    pixels[30:60, 32:72] = 255
    examples = many(BoxCrop((96, 64), 3), pixels, one_box(0.25, 0.2, 0.5, 0.45))
    for example in examples:
        rows, columns = np.nonzero(example["image"].mean(-1) > 120)
        drawn = [rows.min() / 96, columns.min() / 64, (rows.max() + 1) / 96, (columns.max() + 1) / 64]
        assert example["valid"].tolist() == [True, False, False] and example["box_labels"][0] == 1
        assert gap(example["boxes"][0], drawn).max() < 0.025
    assert np.ptp([example["boxes"][0, 1] for example in examples]) > 0.4


def test_an_image_without_boxes_is_cropped_all_the_same():
    examples = many(BoxCrop((32, 32), 2), smooth(60, 60), {k: v[:0] for k, v in one_box(0.0, 0, 1, 1).items()})
    assert not any(example["valid"].any() for example in examples)


def test_native_size_pads_and_scales_boxes_into_the_padded_frame():
    example = many(NativeSize(128, 1), smooth(64, 192), one_box(-0.1, 0.5, 1.0, 1.2))[0]
    assert example["image"].shape == (128, 256, 3) and not example["image"][64:].any()
    np.testing.assert_allclose(example["boxes"][0], [0, 0.375, 0.5, 0.75])


def test_a_window_is_black_outside_the_image():
    image = smooth(40, 50)
    expected = image.crop((-5, 20, 25, 44)).resize((48, 48), Image.Resampling.BILINEAR)
    assert gap(many(Window((48, 48)), image, one_box(0.5, -0.1, 1.1, 0.5))[0]["image"], expected).max() <= 1


def test_angles_are_counter_clockwise_like_pillows():
    image = smooth(50, 50)  # The diagonal of 30 × 40, so the view is at the image's own scale.
    for example in many(Turn((30, 40)), image)[:10]:
        expected = image.rotate(example["angle"], Image.Resampling.BILINEAR).crop((5, 10, 45, 40))
        assert gap(example["image"], expected).mean() < 1


def test_restricted_angles():
    assert {float(e["angle"]) for e in many(Turn((8, 8), angle_step=90), smooth(16, 16))} == {-90, 0, 90, 180}
    assert 8 < max(abs(e["angle"]) for e in many(Turn((8, 8), max_angle=10), smooth(16, 16))) <= 10


def test_no_corner_shows_at_any_angle():
    y, x = np.mgrid[:200, :300]
    circle = (np.hypot(y - 99.5, x - 149.5) < 108)[..., None].repeat(3, 2).astype(np.uint8) * 255
    assert min(example["image"].min() for example in many(RandomTurn((24, 24)), circle)) >= 250


def test_interpolation_leaves_no_trace_of_the_angle():
    """On noise, a plain rotation is much sharper at quarter turns than between them."""
    noise = np.random.default_rng(0).integers(0, 256, (182, 182, 3), np.uint8)

    def sharpness_ratio(transform, pixels):
        examples = many(transform, pixels)
        sharpness = np.array([np.diff(example["image"].astype(float), axis=1).std() for example in examples])
        square = np.array([example["angle"] % 90 == 0 for example in examples])
        return sharpness[square].mean() / sharpness[~square].mean()

    assert sharpness_ratio(Turn((64, 48), angle_step=45), noise[:80, :80]) > 1.4
    assert sharpness_ratio(RandomTurn((64, 64), angle_step=45), noise) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("name", "pillow"),
    [
        ("equalize", ImageOps.equalize),
        ("auto_contrast", ImageOps.autocontrast),
        ("posterize", lambda picture: ImageOps.posterize(picture, 7)),
        ("solarize", lambda picture: ImageOps.solarize(picture, 178)),
        ("brightness", lambda picture: ImageEnhance.Brightness(picture).enhance(1.27)),
        ("colour", lambda picture: ImageEnhance.Color(picture).enhance(1.27)),
        ("contrast", lambda picture: ImageEnhance.Contrast(picture).enhance(1.27)),
        ("sharpness", lambda picture: ImageEnhance.Sharpness(picture).enhance(1.27)),
        ("rotate", lambda picture: picture.rotate(9, Image.Resampling.BILINEAR)),
    ],
)
def test_randaugment_operations_match_pillow(name, pillow):
    image = smooth(40, 48)
    ours = randaugment.OPERATIONS[name](tf.constant(np.asarray(image)), tf.constant(0.3))
    assert gap(ours, pillow(image))[6:-6, 6:-6].max() <= 2


def test_randaugment_changes_most_crops():
    plain, changed = (many(ResizedCrop((16, 16), randaugment=on), smooth(40, 40)) for on in (False, True))
    assert np.mean([gap(a["image"], b["image"]).mean() > 1 for a, b in zip(plain, changed, strict=True)]) > 0.8


@pytest.mark.parametrize(("mixup", "cutmix"), [(0.4, 0), (0, 1.0), (0.4, 1.0)])
def test_mixed_labels_are_the_shares_of_the_pixels(mixup, cutmix):
    labels = tf.one_hot(tf.range(3000) % 3, 3)
    images, shares = tf.function(Mixer(mixup, cutmix), jit_compile=True)(
        tf.tile(labels[:, None, None], [1, 8, 8, 1]), labels, np.random.default_rng(0).random((3000, 4), "f")
    )
    np.testing.assert_allclose(np.mean(images, (1, 2)), shares, atol=1e-5)
    own = np.sum(shares * labels, 1)
    if not cutmix:  # The moments of the beta distribution.
        assert (own.mean(), own.var()) == pytest.approx((0.5, 1 / (4 * (2 * mixup + 1))), abs=0.015)
    assert np.isin(images, (0, 1)).all() == (not mixup) and own.mean() < 0.8


def test_normalisations():
    x = np.asarray(smooth(4, 5), float)[None]
    expected = {
        "symmetric": 2 * x / 255 - 1,
        "imagenet": (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        "caffe": x[..., ::-1] - [103.939, 116.779, 123.68],
        "per_image": (x - x.mean()) / x.std(),
        "0.1,0.2,0.3/0.5,1,2": (x / 255 - [0.1, 0.2, 0.3]) / [0.5, 1, 2],
    }
    for kind, values in expected.items():
        np.testing.assert_allclose(normalise(tf.constant(x, tf.uint8), kind), values, atol=1e-4)
    assert not normalise(tf.ones([1, 4, 4, 3], tf.uint8), "per_image").numpy().any()
