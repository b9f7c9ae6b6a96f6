from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from tapewright.assembly.datasets.identity import identity
from tapewright.data.errors import DataError
from tapewright.data.formats.options import ReadOptions
from tapewright.data.formats.records.tfrecord import read_tfrecords
from tapewright.data.images.stores import ArrayImages
from tapewright.data.pack import write_shards
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.stream import Stream
from tapewright.data.source import Source
from tapewright.data.transforms import Transform
from tapewright.data.transforms.crops import Fitted

NUMBERS = np.arange(12)
COLUMNS = {
    "age": NUMBERS / 4,
    "tags": NUMBERS[:, None] % [2, 3, 4] == 0,
    "points": NUMBERS[:, None, None] * np.ones((2, 2), np.int32),
    "a patient/é": np.array([f"é{number}" for number in NUMBERS], object),
}


def numbered(**targets):
    """Each image is as bright as its number."""
    pixels = NUMBERS[:, None, None, None].astype(np.uint8) * np.ones((4, 4, 3), np.uint8)
    return Source("arrays", ArrayImages(pixels, "arrays"), NUMBERS, ("a",), np.zeros(12, np.int32), targets=targets)


class OnlyTheImage(Transform):
    def vary(self, image, notes, draws):
        return {"image": image}


@pytest.mark.parametrize("transform", [Fitted((4, 4), 1.0, flip=True), OnlyTheImage()])
@pytest.mark.parametrize("cached", [False, True])
def test_numbers_reach_the_batch_beside_their_own_image(transform, cached):
    source = numbered(**COLUMNS).take(NUMBERS[::-2])
    held = cache.in_memory(source, transform, 1, 2**20) if cached else None
    stream = Stream(source, transform, order.shuffled(6, 0), cache=held)
    part = next(stream.parts(tf.data.Dataset.range(6).batch(6, drop_remainder=True)).as_numpy_iterator())
    shown = part["image"][:, 0, 0, 0]
    assert sorted(shown) == [1, 3, 5, 7, 9, 11]
    assert part["age"].dtype == np.float32 and "a patient/é" not in part
    for name in ("age", "tags", "points"):
        np.testing.assert_array_equal(part[name], COLUMNS[name][shown])


def test_a_pack_gives_every_column_back_also_from_its_stored_index(tmp_path):
    source = numbered(**COLUMNS)
    write_shards(source, tmp_path / "pack", shard_bytes=900)
    for _ in range(2):
        packed = read_tfrecords([tmp_path / "pack"], ReadOptions())
        shown = [packed.images.read(image)[0, 0, 0] for image in packed.image_ids]
        assert packed.targets.keys() == COLUMNS.keys()
        for name, column in source.targets.items():
            np.testing.assert_array_equal(packed.targets[name], column[shown], strict=True)

    write_shards(numbered(), tmp_path / "plain")
    with pytest.raises(DataError, match="not every record has the target"):
        read_tfrecords([tmp_path / "pack", tmp_path / "plain"], ReadOptions())


def test_other_targets_make_other_data():
    sources = [numbered(), numbered(age=NUMBERS), numbered(age=NUMBERS[::-1]), numbered(mass=NUMBERS)]
    sources += [numbered(site=np.array([str(n + first) for n in NUMBERS], object)) for first in (0, 1, 1)]
    assert len({identity(source, source.images.fingerprint())["digest"] for source in sources}) == 6


@pytest.mark.parametrize(("targets", "cause"), [({"age": NUMBERS[1:]}, "12 examples"), ({"label": NUMBERS}, "name")])
def test_a_column_that_cannot_be_a_target_is_refused(targets, cause):
    with pytest.raises(DataError, match=cause):
        replace(numbered(), targets=targets)
