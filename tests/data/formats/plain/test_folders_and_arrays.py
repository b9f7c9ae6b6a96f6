import gzip
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sample_files import entries_of, labels_of, read, write, write_pictures

from tapewright.data.errors import DataError

grey_stacks = arrays(np.uint8, st.tuples(st.integers(1, 5), st.integers(5, 9), st.integers(5, 9)))


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


def test_litter_is_ignored_and_counted(tmp_path):
    litter = ["cat/._a.jpg", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg", "dog/Thumbs.db", ".DS_Store"]
    write_pictures(tmp_path, ["cat/a.jpg", "dog/deep/b.JPG", *litter])
    write(tmp_path / "dog/notes.txt", "good dogs")
    source = read(tmp_path)
    assert entries_of(source, tmp_path) == [("cat/a.jpg", "cat"), ("dog/deep/b.JPG", "dog")]
    assert "ignored 5 hidden or system files and folders" in source.notes


def test_a_path_that_exists_is_never_a_glob(tmp_path):
    write_pictures(tmp_path, ["s[1]/cat/a b.jpg", "s[1]/dog/c.jpg", "s1/bird/d.jpg"])
    for spec in ("s[1]", "s[1]/*", "s[1]/*/*.jpg"):
        assert labels_of(read(tmp_path / spec)) == ["cat", "dog"]


def test_folders_of_splits_are_not_taken_for_classes(tmp_path):
    write_pictures(tmp_path, ["train/cat/a.jpg", "val/cat/b.jpg"])
    assert entries_of(read(tmp_path), tmp_path) == [("train/cat/a.jpg", "cat")]
    with pytest.raises(DataError, match="--val_data"):
        read(tmp_path / "*")
    assert labels_of(read(tmp_path, format="folders")) == ["train", "val"]


def test_a_flat_folder_has_no_labels(tmp_path):
    write_pictures(tmp_path, ["a.jpg", "no extension"])
    assert entries_of(read(tmp_path), tmp_path) == [("a.jpg", None), ("no extension", None)]


def test_a_missing_path_and_an_unknown_format_are_refused(tmp_path):
    for spec, options, cause in [("x", {}, "no such"), ("*.x", {}, "nothing matches"), ("", {"format": "x"}, "csv")]:
        with pytest.raises(DataError, match=cause):
            read(tmp_path / spec, **options)


@given(grey_stacks, st.sampled_from([bytes, gzip.compress]))
def test_idx_reads_back_with_the_labels_beside_it(tmp_path_factory, stack, pack):
    folder = tmp_path_factory.mktemp("idx")
    write(folder / "train-labels-idx1-ubyte", pack(idx(stack[:, 0, 0])))
    for spec in (write(folder / "train-images-idx3-ubyte", pack(idx(stack))), folder):
        source = read(spec)
        np.testing.assert_array_equal(source.images.pixels[..., 0], stack)
        assert labels_of(source) == [str(label) for label in stack[:, 0, 0]]


def test_an_idx_file_cut_short_is_refused(tmp_path):
    with pytest.raises(DataError, match="cut short"):
        read(write(tmp_path / "images", idx(np.zeros((3, 5, 5), np.uint8))[:-1]))


@given(grey_stacks, st.booleans(), st.booleans())
def test_npz_reads_back_from_bytes_or_fractions_and_numbers_or_one_hot(tmp_path_factory, stack, fractions, one_hot):
    path, labels = tmp_path_factory.mktemp("npz") / "data.npz", stack[:, 0, 0] % 4
    np.savez(path, images=stack / 255 if fractions else stack, labels=np.eye(4)[labels] if one_hot else labels)
    source = read(path)
    np.testing.assert_array_equal(source.images.pixels[..., 0], stack)
    assert labels_of(source) == [str(label) for label in labels]


def test_a_keras_npz_gives_the_wanted_split(tmp_path):
    images = np.zeros((2, 5, 5), np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=[1, 2], x_test=images[:1], y_test=[3])
    assert [labels_of(read(tmp_path / "a.npz", split=split)) for split in ("train", "val")] == [["1", "2"], ["3"]]
