"""A kind of target that the source knows nothing of goes everywhere that the built-in ones go."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf
from sample_files import read, write

from tapewright.assembly.datasets.identity import identity
from tapewright.data import survey, targets
from tapewright.data.classes import choose_classes, with_classes
from tapewright.data.errors import DataError, Problem
from tapewright.data.images.stores import ArrayImages, FileImages
from tapewright.data.pack import write_shards
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.disk_cache import on_disk
from tapewright.data.pipeline.stream import Stream
from tapewright.data.source import Boxes, Source
from tapewright.data.split import held_out
from tapewright.data.store import Images
from tapewright.data.transforms.boxes import NativeSize
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.data.transforms.letterbox import Letterbox, ScaledCrop
from tapewright.data.transforms.rotation import RandomTurn, Turn

COUNT, STORED, SIZE = 8, (60, 90), (40, 48)
CENTRES = np.array([(22 + 2 * n, 34 + 7 * n % 24) for n in range(COUNT)])


@dataclass(frozen=True)
class Spots(targets.Target):
    """Where each image's white spot is. A file for each image holds its (y, x), as two float32 fractions."""

    kind = "spot"
    spatial = True

    files: Images
    ids: np.ndarray

    def take(self, examples):
        return replace(self, ids=self.ids[examples])

    def occurrences(self):
        return np.arange(len(self.ids)), np.zeros(len(self.ids), np.int32)

    def reader(self, cached):
        read, ids = self.files.reader(), tf.constant(self.ids)
        return lambda example: {"spot": tf.gather(tf.io.decode_raw(read(ids[example]), tf.float32), [0, 1])}

    def cached_bytes(self):
        return 8 * len(self.ids)

    @staticmethod
    def warped(example, warp):
        return example | {"spot": warp.points(example["spot"])}

    def faults(self):
        cut = [(example, file) for example, file in enumerate(self.ids) if len(self.files.read(file)) != 8]
        return {example: Problem(self.files.where(file), "the spot is cut short") for example, file in cut}

    def arrays(self):
        return {"spot/contents": self.files.fingerprint().keys[self.ids]}

    def to_bytes(self, example, size):
        return self.files.read(self.ids[example])

    @classmethod
    def unpack(cls, names, stored):
        return cls(names, stored, np.arange(len(stored)))


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setitem(targets.KINDS, Spots.kind, Spots)


def read_spots(folder):
    spots = FileImages(sorted(map(str, folder.glob("*.spot"))))
    pixels = np.zeros((COUNT, *STORED, 3), np.uint8)
    for image, (y, x) in zip(pixels, CENTRES, strict=True):
        image[y - 3 : y + 3, x - 3 : x + 3] = 255
    source = Source("spots", ArrayImages(pixels, "a"), np.arange(COUNT), sizes=np.full((COUNT, 2), STORED, np.int32))
    return source.with_target(Spots(("white",), spots, np.arange(COUNT)))


@pytest.fixture
def source(tmp_path):
    for number, centre in enumerate(CENTRES):
        write(tmp_path / f"{number}.spot", np.float32(centre / STORED).tobytes())
    return read_spots(tmp_path)


def pairs(source):
    return [
        (source.images.read(image).tobytes(), source.target.to_bytes(at, STORED))
        for at, image in enumerate(source.image_ids)
    ]


def part_of(stream, count):
    return next(stream.parts(tf.data.Dataset.range(count).batch(count, drop_remainder=True)).as_numpy_iterator())


def assert_on_their_spots(part):
    checked = 0
    for image, spot in zip(part["image"][..., 0], part["spot"] * part["image"].shape[1:3], strict=True):
        white = np.argwhere(image > 190)
        if len(white) and white.min() > 0 and (white.max(0) + 1 < image.shape).all():
            assert white.mean(0) + 0.5 == pytest.approx(spot, abs=0.8)
            checked += 1
    assert checked >= len(part["image"]) / 3


def test_it_follows_its_examples_through_the_choice_of_classes_and_the_hold_out(source):
    chosen = with_classes(source, choose_classes(source), drop_others=False)
    in_val = held_out(chosen, 0.25, 0)
    val = replace(chosen.take(np.flatnonzero(in_val)), label_names=("bright",))
    assert pairs(val) == [pair for pair, is_held in zip(pairs(source), in_val, strict=True) if is_held]
    assert (val.target.names, val.target.summary(["bright"])) == (("bright",), {"classes": {"bright": 2}})


def test_the_digest_follows_its_files(source, tmp_path):
    def digest():
        return identity(now := read_spots(tmp_path), now.images.fingerprint())["digest"]

    before = digest()
    assert digest() == before
    shutil.copy(tmp_path / "0.spot", tmp_path / "1.spot")
    assert digest() != before


def test_a_pack_gives_it_back_also_from_its_stored_index(source, tmp_path, monkeypatch):
    assert len(write_shards(source, tmp_path / "pack", shard_bytes=40_000)[0]) > 1
    for packed in (read(tmp_path / "pack"), read(tmp_path / "pack")):
        assert (type(packed.target), packed.label_names) == (Spots, ("white",))
        assert sorted(pairs(packed)) == sorted(pairs(source))
    assert_on_their_spots(part_of(Stream(packed, Fitted(SIZE), order.in_order(COUNT)), COUNT))

    write_shards(replace(source, annotations=None), tmp_path / "plain")
    with pytest.raises(DataError, match="read them apart"):
        read(tmp_path / "p*" / "*.tfrecord")
    monkeypatch.delitem(targets.KINDS, Spots.kind)
    with pytest.raises(DataError, match=r"holds spot.*upgrade"):
        read(tmp_path / "pack")


@pytest.mark.parametrize(
    "transform",
    [
        ScaledCrop(SIZE),
        Letterbox(SIZE),
        NativeSize(32),
        Fitted(SIZE, 0.8, flip=True),
        Fitted(SIZE, flip=True, shift=True, mode="pad"),
        ResizedCrop(SIZE, 0.5, mode="pad"),
        ResizedCrop(SIZE, 0.5, canvas=56),
        ResizedCrop(SIZE, 0.9, randaugment=True),
        Turn(SIZE),
        RandomTurn(SIZE),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_it_moves_with_the_image(source, transform):
    held = cache.in_memory(source, transform, 1, 2**22)
    part = part_of(Stream(source, transform, order.shuffled(COUNT, 0), cache=held), 24)
    assert part.keys() - {"extent", "angle"} == {"image", "spot"}
    assert_on_their_spots(part)


def test_a_cache_in_memory_counts_it_and_one_on_the_disk_leaves_it_in_its_files(source, tmp_path, monkeypatch):
    transform, asked = Fitted(SIZE), []
    assert cache.estimated_bytes(source, transform) == COUNT * (3 * SIZE[0] * SIZE[1] + 8)
    monkeypatch.setattr(Spots, "reader", lambda self, cached: asked.append(cached))
    for held in (None, cache.in_memory(source, transform, 1, 2**22), on_disk(source, transform, 1, tmp_path / "cache")):
        Stream(source, transform, order.in_order(COUNT), cache=held)
    assert asked == [False, True, False]


@pytest.mark.parametrize("cached", [False, True])
def test_a_bad_file_is_named_and_its_example_replaced(source, tmp_path, cached):
    (tmp_path / "3.spot").write_bytes(b"half")
    source, transform = read_spots(tmp_path), ResizedCrop(SIZE, 0.9)
    seen = survey.survey(source, 1)
    assert seen.problems == [Problem(str(tmp_path / "3.spot"), "the spot is cut short")]
    assert np.flatnonzero(~seen.readable).tolist() == [3]

    held = cache.in_memory(source, transform, 1, 2**22) if cached else None
    with pytest.raises(DataError, match=r"3\.spot: the spot is cut short"):
        stream = Stream(source, transform, order.in_order(COUNT), cache=held)
        assert_on_their_spots(part_of(stream, COUNT))
        stream.bad.check()


def test_the_public_fields_say_what_the_target_is_also_after_replace(source):
    labels, tags = np.zeros(COUNT, np.int32), {"tags": np.ones((COUNT, 1), bool)}
    boxes = Boxes(np.arange(COUNT + 1), np.float32([[0, 0, 1, 1]] * COUNT), labels, np.zeros(COUNT, bool))
    plain = replace(source, annotations=None)
    sources = [plain, replace(plain, targets=tags), replace(source, labels=labels), replace(source, boxes=boxes)]
    assert [each.take(np.array([1, 1])).target.kind for each in sources] == ["images", "tags", "labels", "boxes"]


@pytest.mark.slow
def test_a_classifier_on_boxed_data_is_balanced_by_its_labels_and_augmented_as_without_boxes(source):
    labels = np.int32([0] * (COUNT - 1) + [1])
    plain = replace(source, annotations=None, labels=labels, label_names=("common", "rare"))
    boxes = Boxes(np.arange(COUNT + 1), np.float32([[0, 0, 1, 1]] * COUNT), 0 * labels, np.zeros(COUNT, bool))
    alone, boxed = (
        part_of(Stream(each, ResizedCrop(SIZE, randaugment=True), order.balanced_classes(each, 0)), 16)
        for each in (plain, replace(plain, boxes=boxes))
    )
    assert boxed["label"].sum() == 8
    np.testing.assert_array_equal(boxed["image"], alone["image"])
