"""`check` and `pack` on masks, and a run on what they saw."""

import numpy as np
import pytest
from mask_files import classes, saved
from PIL import Image
from sample_files import encode, pixels, write

import tapewright
from tapewright import UsageError

TINY = {"task": "segmentation", "model": "small_cnn", "image_size": "32x48", "batch_size": 4}


def write_pairs(folder, masks, first=0):
    for number, mask in enumerate(masks, first):
        write(folder / "images" / f"{number}.png", encode(pixels(number, *mask.shape), "PNG"))
        write(folder / "masks" / f"{number}.png", saved(mask))
    return folder


def test_check_counts_the_pixels_and_draws_the_masks_without_naming_the_task(tmp_path):
    train = write_pairs(tmp_path / "train", [5 * classes(number) for number in range(4)])
    val = write_pairs(tmp_path / "val", [10 * classes(count=2)], first=4)
    result = tapewright.check(train_data=train, val_data=val, ignore_label=5, output=tmp_path / "look")
    assert (result.train["classes"], result.val["classes"]) == ({"0": 4848, "10": 720}, {"0": 1392, "10": 144})
    assert not result.would_stop
    assert (230, 25, 75) in {colour for _, colour in Image.open(result.samples).getcolors(2**22)}  # In the legend.


def test_a_shrunken_pack_has_the_classes_of_the_folder(tmp_path):
    train = write_pairs(tmp_path / "train", [np.kron(classes(at), np.uint8([[5, 5]] * 2)) for at in range(4)])
    tapewright.pack(task="segmentation", train_data=train, output=tmp_path / "pack", resize=32, ignore_label=5)
    result = tapewright.check(train_data=tmp_path / "pack", val_fraction=0)
    assert (result.train["classes"], result.train["sizes"]["largest"]) == ({"0": 4848, "10": 720}, [32, 48])


@pytest.mark.slow
def test_a_resume_with_a_cache_on_the_disk_notices_a_rewritten_mask(tmp_path):
    train = write_pairs(tmp_path / "train", [classes(number) for number in range(8)])
    settings = TINY | {"train_data": train, "model_dir": tmp_path / "run", "cache": tmp_path / "cache"}
    tapewright.train(**settings, val_fraction=0, train_for=2)
    write(train / "masks" / "3.png", saved(classes(0)))
    with pytest.raises(UsageError, match=r"1 relabelled, such as 3\.png"):
        tapewright.train(**settings, train_for=4)
