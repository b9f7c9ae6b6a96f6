import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from sample_files import boxes_of, encode, labels_of, pixels, problems_of, read, write, write_pictures

from tapewright.data.classes import choose_classes
from tapewright.data.errors import DataError
from tapewright.data.images.pillow import decode_pixels
from tapewright.data.pack import write_shards

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "pack_format_1"


@pytest.fixture
def source(tmp_path):
    for at in range(12):
        write(tmp_path / "in" / ["10", "007", "2"][at % 3] / f"{at}.jpg", encode(pixels(at, 24, 32)))
    return read(tmp_path / "in")


def examples(source):
    return list(zip(map(source.images.read, source.image_ids), labels_of(source), strict=True))


def test_a_pack_reads_back_shuffled_with_the_same_classes(source, tmp_path):
    calls = []
    counts, skipped = write_shards(source, tmp_path / "out", shard_bytes=4000, tick=lambda *done: calls.append(done))
    packed, shards = read(tmp_path / "out"), sorted((tmp_path / "out").glob("*.tfrecord"))
    assert sorted(examples(packed)) == sorted(examples(source))
    assert examples(packed) != examples(source)
    assert choose_classes(packed) == choose_classes(source) == ("2", "007", "10")
    assert (sum(counts.values()), calls, skipped, packed.problems) == (12, [(n + 1, 12) for n in range(12)], [], ())
    assert list(counts) == [shard.name for shard in shards]
    assert len(shards) > 1
    assert examples(read(tmp_path / "out" / "*")) == examples(packed)
    assert len(list(tf.data.TFRecordDataset(list(map(str, shards))))) == 12


def test_the_seed_alone_decides_the_bytes(source, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        write_shards(source, tmp_path / name, seed=seed)
    a, b, c = (next((tmp_path / name).glob("*.tfrecord")).read_bytes() for name in "abc")
    assert a == b != c


def test_boxes_and_their_flags_survive_shrinking(tmp_path):
    write_pictures(tmp_path, ["a.jpg", "b.jpg"])
    text = "a.jpg\n2\n20 10 40 20 0 0 0 0 0 0\n100 50 60 30 0 0 0 1 0 0\nb.jpg\n0\n"
    write_shards(read(write(tmp_path / "faces.txt", text)), tmp_path / "out", short_side=50)
    packed = read(tmp_path / "out")
    assert sorted(boxes_of(packed)) == [[], [(10, 5, 30, 15, "face", False), (50, 25, 80, 40, "face", True)]]
    assert packed.sizes.tolist() == [[50, 100]] * 2


def test_shrinking_turns_images_upright_and_never_enlarges(tmp_path):
    left_is_white = np.zeros((40, 80, 3), np.uint8)
    left_is_white[:, :40] = 255
    write(tmp_path / "in/turned.jpg", encode(left_is_white, orientation=6))
    small = write(tmp_path / "in/small.png", encode(pixels(), "PNG")).read_bytes()
    write_shards(read(tmp_path / "in"), tmp_path / "out", short_side=20)
    packed = read(tmp_path / "out")
    (turned,) = map(decode_pixels, {packed.images.read(0), packed.images.read(1)} - {small})
    assert (packed.labels, turned.shape) == (None, (40, 20, 3))
    assert turned[:15].min() > 240 and turned[25:].max() < 15


def test_arrays_stay_raw(tmp_path):
    np.savez(tmp_path / "a.npz", images=pixels()[None, ..., 0], labels=[-45])
    write_shards(read(tmp_path / "a.npz"), tmp_path / "out")
    ((image, label),) = examples(read(tmp_path / "out"))
    assert label == "-45"
    np.testing.assert_array_equal(image, pixels()[..., :1])


def test_a_bad_image_stops_the_pack_or_is_skipped(source, tmp_path):
    bad = tmp_path / "in/10/0.jpg"
    bad.write_bytes(bad.read_bytes()[:-200])
    with pytest.raises(DataError, match=r"0\.jpg: .*cut short"):
        write_shards(source, tmp_path / "out")
    with pytest.raises(DataError, match="raise --max_bad_fraction"):
        write_shards(source, tmp_path / "out", tolerated_share=0.08)
    _, skipped = write_shards(source, tmp_path / "out", tolerated_share=0.09)
    assert (len(read(tmp_path / "out")), [problem.where for problem in skipped]) == (11, [str(bad)])


def test_a_shard_cut_between_two_records_is_noticed(source, tmp_path):
    write_shards(source, tmp_path / "out")
    (shard,) = (tmp_path / "out").glob("*.tfrecord")
    content = shard.read_bytes()
    shard.write_bytes(content[: 16 + int.from_bytes(content[:8], "little")])
    assert "1 records, but 12 were packed" in problems_of(read(tmp_path / "out"))[0]


def test_format_1_stays_readable():
    packed = read(FORMAT_1)
    colours = {label: decode_pixels(image)[0, 0].tolist() for image, label in examples(packed)}
    assert colours == {"red": [255, 0, 0], "green": [0, 255, 0], "blue": [0, 0, 255]}
    assert (len(packed), packed.label_names, packed.problems) == (6, ("blue", "green", "red"), ())


def test_a_newer_format_is_refused(tmp_path):
    pack = shutil.copytree(FORMAT_1, tmp_path / "pack")
    write(pack / "tapewright-pack.json", json.dumps({"format": 2}))
    for spec in (pack, pack / "*.tfrecord"):
        with pytest.raises(DataError, match=r"format 2.*upgrade"):
            read(spec)
