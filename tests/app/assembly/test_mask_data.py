"""The flags that say where masks are, and the hold-out of images that have them."""

import numpy as np
import pytest
from sample_files import encode, pixels, table, write_files

import tapewright
from tapewright.assembly.job import prepare_job
from tapewright.data.errors import DataError

MASK = encode(np.uint8(np.arange(32 * 32).reshape(32, 32) // 342), "PNG", mode="L")  # Three bands.


def pairs(names, images="images", masks="masks", first=0):
    files = {f"{images}/{name}.png": encode(pixels(at, 32, 32), "PNG") for at, name in enumerate(names, first)}
    return files | {f"{masks}/{name}.png": MASK for name in names}


def data_of(**settings):
    settings = {name: str(value) for name, value in settings.items()}
    return prepare_job(tapewright.Config(task="segmentation", model="small_cnn", batch_size=2, **settings)).data


def names_in(source):
    return {source.where(example).rpartition("/")[2].removesuffix(".png") for example in range(len(source))}


def test_masks_val_masks_and_ignore_label(tmp_path):
    write_files(tmp_path, pairs("abcd", "one", "two") | pairs("ef", "three", "four", first=4))
    places = {"train_data": "one", "masks": "two", "val_data": "three", "val_masks": "four"}
    data = data_of(**{flag: tmp_path / name for flag, name in places.items()}, ignore_label=2)
    assert (data.train.target.counts().tolist(), data.val.target.counts().tolist()) == ([4 * 342] * 2, [2 * 342] * 2)


def test_what_training_ignores_is_no_object_in_validation(tmp_path):
    files = pairs("ab", "train/images", "train/masks") | pairs("c", "val/images", "val/masks", first=2)
    for name, ids in {"train/masks/a": (0, 1, 255), "train/masks/b": (0, 1, 1), "val/masks/c": (0, 0, 255)}.items():
        files[f"{name}.png"] = encode(np.uint8(ids)[np.indices((32, 32))[0] // 11], "PNG", mode="L")
    write_files(tmp_path, files | {"classes.txt": "road\ncrack\n"})
    with pytest.raises(DataError, match=r"c\.png: 255 would be the object"):
        data_of(train_data=tmp_path)
    assert data_of(train_data=tmp_path, ignore_label=255).val.target.counts().tolist() == [22 * 32, 0]


def test_clips_groups_and_copies_stay_on_one_side(tmp_path):
    clips = [f"cam{clip}_frame_{frame}" for clip in "abcd" for frame in range(3)]
    scans = [f"{patient}{scan}" for patient in "efgh" for scan in range(3)]
    files = pairs([*clips, *scans])
    for at, name in enumerate("ijkl"):
        files |= {key: value for copy in "xyz" for key, value in pairs([name + copy], first=50 + at).items()}
    patients = table("file,patient_id", [(f"{name}.png", name[0]) for name in scans])
    data = data_of(train_data=write_files(tmp_path, files | {"patients.csv": patients}), val_fraction=0.5)
    train, val = ({name[:-1] for name in names_in(side)} for side in (data.train, data.val))
    assert train.isdisjoint(val) and (len(train), len(val)) == (6, 6)
