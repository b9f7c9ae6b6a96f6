import os

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from runs import class_folders

from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import read_source
from tapewright.data.images import records
from tapewright.data.pack import write_shards
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.disk_cache import on_disk
from tapewright.data.pipeline.stream import Stream
from tapewright.data.source import Source
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.engine import Split
from tapewright.engine.feed.feed import Share

SIZE = (16, 20)
CROP = ResizedCrop(SIZE)


def places(first, count):
    return tf.range(first, first + count, dtype=tf.int64)


@given(st.integers(1, 300), st.integers(0, 2**32 - 1), st.integers(0, 10**9))
def test_every_epoch_holds_each_example_once(count, seed, epoch):
    assert sorted(order.shuffled(count, seed)(places(epoch * count, count)).numpy()) == list(range(count))


def test_a_large_sorted_set_is_well_mixed_and_differs_by_epoch_and_seed():
    count = 1_281_167
    first, later, other = (order.shuffled(count, s)(places(k, 4096)).numpy() for s, k in ((0, 0), (0, count), (1, 0)))
    assert np.bincount(first * 16 // count).min() > 200
    for left, right in ((first[:-1], first[1:]), (first, later), (first, other)):
        assert abs(np.corrcoef(left, right)[0, 1]) < 0.06


def test_balanced_sampling_draws_classes_equally_and_examples_in_turn():
    labels = np.array([0] * 30 + [2] * 3 + [3] * 10)
    source = Source("arrays", None, np.arange(43), tuple("abcd"), labels)
    drawn = order.balanced_classes(source, 5)(places(0, 90)).numpy()
    assert np.bincount(drawn).tolist() == [1] * 30 + [10] * 3 + [3] * 10


def test_balanced_sampling_counts_having_no_tag_as_a_tag():
    tags = np.array([[1, 0]] * 5 + [[1, 1], [0, 0], [0, 0]], bool)
    source = Source("arrays", None, np.arange(8), ("a", "b"), targets={"tags": tags})
    assert np.bincount(order.balanced_classes(source, 5)(places(0, 18))).tolist() == [1] * 5 + [1 + 6, 3, 3]


@given(st.integers(0, 2**40), st.integers(1, 40), st.integers(1, 40))
def test_draws_do_not_depend_on_the_cut(first, left, right):
    pieces = np.concatenate([order.draws(places(first, left), 3), order.draws(places(first + left, right), 3)])
    np.testing.assert_array_equal(order.draws(places(first, left + right), 3), pieces)
    assert len(np.unique(pieces[:, 0])) > (left + right) * 0.9


def open_stream(source, transform, kind="none", folder=None, **options):
    kept = {
        "none": lambda: None,
        "memory": lambda: cache.in_memory(source, transform, 2, 2**24),
        "disk": lambda: on_disk(source, transform, 2, folder),
    }[kind]()
    return Stream(source, transform, order.shuffled(len(source), 7), seed=7, cache=kept, **options)


def examples(stream, parts=1, start=0, steps=4):
    split = Split(8, 1, parts)
    batches = stream.parts(Share(split, start, 0, parts).example_numbers()).take(steps * parts)
    rows = [np.column_stack([b["label"], b["image"].reshape(8 // parts, -1)]) for b in batches.as_numpy_iterator()]
    return np.concatenate(rows)


@pytest.fixture
def folders(tmp_path):
    return class_folders(tmp_path / "pictures")


def in_format(kind, folders):
    files = sorted(folders.glob("*/*"))
    if kind == "list":
        (folders / "list.txt").write_text("".join(f"{file} {file.parent.name}\n" for file in files))
        return read_source(str(folders / "list.txt"))
    if kind == "npz":
        pixels = np.stack([np.asarray(Image.open(file))[..., 0] for file in files])
        np.savez(folders / "grey.npz", x=pixels[:, :16, :20], y=np.arange(len(files)) % 2)
        return read_source(str(folders / "grey.npz"))
    if kind == "tfrecord":
        write_shards(read_source(str(folders)), folders.parent / "pack", shard_bytes=9000)
        return read_source(str(folders.parent / "pack"))
    return read_source(str(folders))


@pytest.mark.parametrize(
    ("kind", "transform"),
    [
        ("folders", CROP),
        pytest.param("folders", ResizedCrop(SIZE, shrink_to=12), marks=pytest.mark.slow),
        pytest.param("list", Fitted(SIZE, 0.8, flip=True, shift=True), marks=pytest.mark.slow),
        pytest.param("tfrecord", Fitted(SIZE, 0.8, flip=True), marks=pytest.mark.slow),
        pytest.param("npz", Fitted(SIZE, flip=True), marks=pytest.mark.slow),
    ],
)
def test_no_cache_split_or_resume_changes_an_example(kind, transform, folders, tmp_path):
    source = in_format(kind, folders)
    expected = examples(open_stream(source, transform))
    assert len(np.unique(expected, axis=0)) > 24  # The second epoch is augmented afresh.
    np.testing.assert_array_equal(examples(open_stream(source, transform, threads=1), 4, 2, 2), expected[16:])
    np.testing.assert_array_equal(examples(open_stream(source, transform, "memory"), 2), expected)
    np.testing.assert_array_equal(
        examples(open_stream(source, transform, "disk", tmp_path / "c"), 8, 1, 3), expected[8:]
    )


def test_a_resume_reads_only_the_records_that_are_due(folders, monkeypatch):
    source, read, original = in_format("tfrecord", folders), [], records._read_record

    def counted(file, start):
        with tf.control_dependencies([tf.numpy_function(read.append, [start], [])]):
            return original(file, start)

    monkeypatch.setattr(records, "_read_record", counted)
    due = tf.data.Dataset.range(10**12, 10**12 + 4).batch(4, drop_remainder=True)
    assert len(list(open_stream(source, CROP).parts(due))) == 1
    assert len(read) == 4


def test_an_image_cut_short_is_named_or_replaced_in_place(folders):
    clean = examples(open_stream(read_source(str(folders)), CROP, "memory"), steps=3)
    bad = folders / "red" / "03.jpg"
    bad.write_bytes(bad.read_bytes()[:-300])
    source, results = read_source(str(folders)), []
    for held, parts in ((None, 8), (cache.in_memory(source, CROP, 2, 2**24), 1)):
        lenient = Stream(source, CROP, order.shuffled(len(source), 7), seed=7, cache=held, tolerated_share=0.1)
        results.append(examples(lenient, parts, steps=3))
        lenient.bad.check()
        assert (len(lenient.bad), (results[-1] != clean).any(axis=1).sum()) == (1, 1)
        with pytest.raises(DataError, match=r"red/03\.jpg: .*cut short"):
            strict = Stream(source, CROP, order.shuffled(len(source), 7), seed=7, cache=held)
            results.append(examples(strict, steps=3))
            strict.bad.check()
    assert len(results) == 3 and all((result == results[0]).all() for result in results)


def test_too_many_bad_examples_are_refused(folders):
    for file in sorted(folders.glob("red/*"))[:3]:
        file.write_bytes(b"<html>not found")
    with pytest.raises(DataError, match=r"3 of 24 .* --max_bad_fraction=0\.1"):
        open_stream(read_source(str(folders)), CROP, "memory", tolerated_share=0.1)


def test_a_cache_is_read_where_it_lies(folders):
    kept = open_stream(read_source(str(folders)), CROP, "memory").cache
    images = tf.data.Dataset.range(2).map(read := kept.reader())
    read(tf.constant(0, tf.int64))  # A sparse read would make the variable copy itself.
    kept.pixels[:] = 7
    assert [np.unique(image).tolist() for image in images] == [[7], [7]]


def test_the_disk_cache_is_reused_until_it_or_the_data_changes(folders, tmp_path):
    def decoded(tick=None):
        ticks = []
        kept = on_disk(read_source(str(folders)), CROP, 1, tmp_path / "c", tick=tick or (lambda *t: ticks.append(t)))
        return len(ticks), kept.reader()(tf.constant(0, tf.int64)).numpy()

    def interrupt(done, _):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        decoded(interrupt)
    assert [decoded()[0], decoded()[0]] == [24, 0]
    next((tmp_path / "c").glob("*.npz")).unlink()  # As a kill leaves it.
    assert decoded()[0] == 24
    os.truncate(next((tmp_path / "c").glob("*.pixels")), 100)
    assert decoded()[0] == 24
    [pixels] = (tmp_path / "c").glob("*.pixels")
    pixels.write_bytes(bytes(pixels.stat().st_size))
    assert [decoded()[0], decoded()[0]] == [24, 0]
    Image.new("RGB", (40, 30), "white").save(folders / "blue" / "00.jpg")
    assert decoded()[1].min() == 255
    assert len(list((tmp_path / "c").glob("*.pixels"))) == 1


def test_a_cache_that_was_long_unused_is_removed_and_nothing_else_is(folders, tmp_path):
    source, folder = read_source(str(folders)), tmp_path / "c"
    on_disk(source, CROP, 1, folder, "old")
    (folder / "mine.npz").write_text("notes")
    old = set(folder.iterdir())
    for file in old:
        os.utime(file, (0, 0))
    on_disk(source, CROP, 1, folder, "recent")
    on_disk(source, CROP, 1, folder, "new")
    assert old & set(folder.iterdir()) == {folder / "mine.npz"}
    assert len(list(folder.glob("*.pixels"))) == 2


def test_a_memory_cache_gives_up_at_its_limit(folders):
    assert cache.in_memory(read_source(str(folders)), CROP, 1, 20_000) is None
