"""Classes that have a side, and masks that belong to one split."""

import numpy as np
import pytest
from PIL import Image
from runs import TINY_MODEL

import tapewright


def write_blobs(home, sided, images="images", masks="masks", values=(1, 2)):
    """Two like blobs an image. If they are `sided`, the left one always has the first of the `values`."""
    rng = np.random.default_rng(0)
    for name in (images, masks):
        (home / name).mkdir()
    for number in range(12):
        mask = np.zeros((32, 32), np.uint8)
        for left, value in zip((3, 18), values if sided or number % 2 else values[::-1], strict=True):
            top, shift = rng.integers(4, 10), rng.integers(0, 4)
            mask[top : top + 16, left + shift : left + shift + 8] = value
        pixels = 150 * (mask > 0) + rng.integers(0, 100, mask.shape)
        Image.fromarray(pixels.astype(np.uint8)).save(home / images / f"{number}.png")
        Image.fromarray(mask).save(home / masks / f"{number}.png")
    return home


@pytest.mark.parametrize(("sided", "mirror"), [(True, "off"), (False, "on")])
def test_ids_that_keep_to_their_sides_are_not_mirrored(tmp_path, sided, mirror):
    checked = tapewright.check(task="segmentation", model=TINY_MODEL, train_data=write_blobs(tmp_path, sided))
    assert checked.images["mirror"] == mirror


@pytest.mark.slow
def test_the_training_images_are_evaluated_against_their_own_masks(tmp_path):
    write_blobs(write_blobs(tmp_path, True, "a", "b"), True, "c", "d", values=(1, 1))
    for path in (tmp_path / "c").iterdir():
        Image.fromarray(255 - np.asarray(Image.open(path))[::-1]).save(path)
    data = {"train_data": "a", "masks": "b", "val_data": "c", "val_masks": "d", "model_dir": "run"}
    paths = {name: tmp_path / folder for name, folder in data.items()}
    tapewright.train(task="segmentation", model=TINY_MODEL, batch_size=4, train_for=1, **paths)
    scores = tapewright.evaluate(model_dir=tmp_path / "run", val_data=tmp_path / "a", trust_code=True)
    assert [scores.per_class[name]["pixels"] for name in "12"] == [12 * 16 * 8] * 2
