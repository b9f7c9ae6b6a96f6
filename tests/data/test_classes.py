from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sample_files import boxes_of, write

from tapewright.data.classes import choose_classes, with_classes
from tapewright.data.errors import DataError
from tapewright.data.formats.listing.class_names import read_class_names
from tapewright.data.formats.plain.arrays import source_of_arrays
from tapewright.data.images.stores import ArrayImages
from tapewright.data.source import Boxes


def labelled(labels):
    return source_of_arrays("npz", ArrayImages(np.zeros((len(labels), 1, 1, 1), np.uint8), "a"), np.array(labels), [])


def test_labels_from_one_become_the_distinct_labels_in_numeric_order():
    source = labelled([10, 1, 2, 10])
    numbered = with_classes(source, choose_classes(source), drop_others=False)
    assert (numbered.label_names, numbered.labels.tolist()) == (("1", "2", "10"), [2, 0, 1, 2])
    assert numbered.target.counts().tolist() == [1, 1, 2]


def test_a_class_missing_from_validation_shifts_nothing():
    classes = choose_classes(labelled(["dog", "ant", "cat"]))
    assert with_classes(labelled(["dog", "ant"]), classes, drop_others=False).labels.tolist() == [2, 0]


def test_a_validation_label_that_training_lacks_is_an_error():
    with pytest.raises(DataError, match=r"a\[1\] has the label 'emu'"):
        with_classes(labelled(["dog", "emu"]), ["cat", "dog"], drop_others=False)


def test_chosen_classes_filter_and_order():
    source = labelled([239, 5, 281])
    chosen = with_classes(source, choose_classes(source, ["281", "239"]), drop_others=True)
    assert (chosen.image_ids.tolist(), chosen.labels.tolist()) == ([0, 2], [1, 0])
    with pytest.raises(DataError, match="'7'"):
        choose_classes(source, ["7"])


def test_dropping_a_class_of_boxes_keeps_their_images():
    boxes = Boxes(np.array([0, 1, 3]), np.float32([[0, 0, 1, 1]] * 3), np.int32([0, 1, 0]), np.zeros(3, bool))
    source = replace(labelled(["ant", "bee"]), labels=None, boxes=boxes, sizes=np.ones((2, 2), np.int32))
    assert boxes_of(with_classes(source, ["bee"], drop_others=True)) == [[], [(0, 0, 1, 1, "bee", False)]]


@given(
    st.lists(st.sampled_from(["ant", "sea lion", "éléphant", "mole rat"]), min_size=2, unique=True),
    st.sampled_from(["{name}", "{label} {name}", "{label}:{name}", '{label},"{name}"', "{label}\t{name}"]),
    st.integers(0, 1),
)
def test_class_names_are_read_by_position_or_by_label(tmp_path_factory, names, pattern, first):
    labels = [str(first + at) for at in range(len(names))]
    text = "\r\n".join(pattern.format(label=label, name=name) for label, name in zip(labels, names, strict=True))
    assert read_class_names(write(tmp_path_factory.mktemp("names") / "n.txt", text), labels) == tuple(names)


def test_names_that_could_count_from_zero_or_one_are_refused(tmp_path):
    with pytest.raises(DataError, match="from 0 or from 1"):
        read_class_names(write(tmp_path / "n.txt", "a\nb\nc\nd\n"), ["1", "2"])
