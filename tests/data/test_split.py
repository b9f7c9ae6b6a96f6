from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sample_files import labels_of

from tapewright.data.errors import DataError
from tapewright.data.formats.listing.groups import GROUP_PREFIX, group_targets, groups_of
from tapewright.data.formats.plain.arrays import source_of_arrays
from tapewright.data.images.stores import ArrayImages
from tapewright.data.split import assign_folds, held_out

SEEDS = st.integers(0, 2**32 - 1)


def source_of(labels, groups=None):
    images = ArrayImages(np.zeros((len(labels), 1, 1, 1), np.uint8), "a")
    source = source_of_arrays("npz", images, np.array(labels), [])
    return source if groups is None else replace(source, targets=group_targets({"g": groups}, GROUP_PREFIX))


def split_source(source, *arguments, **options):
    """Returns the training and the validation examples."""
    in_val = held_out(source, *arguments, **options)
    return source.take(np.flatnonzero(~in_val)), source.take(np.flatnonzero(in_val))


def counts_by_fold(source, fold_of):
    counts = np.zeros((fold_of.max() + 1, len(source.label_names)), int)
    np.add.at(counts, (fold_of, source.labels), 1)
    return counts


@given(st.lists(st.integers(0, 6), min_size=7, max_size=80), st.integers(2, 7), SEEDS)
def test_without_groups_the_folds_and_each_class_in_them_differ_by_at_most_one(labels, folds, seed):
    source = source_of(labels)
    counts = counts_by_fold(source, assign_folds(source, folds, seed))
    assert (len(counts), counts.sum()) == (folds, len(labels))
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(1)) <= 1


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(-8, 30), st.integers(0, 200)), min_size=15, max_size=60),
    st.integers(2, 5),
    SEEDS,
)
def test_no_group_of_the_column_or_of_the_task_and_no_image_is_in_two_folds(rows, folds, seed):
    labels, column, of_task = np.array(rows).T
    repeated = np.r_[np.arange(len(rows)), 0, 3]
    source = source_of(labels, [f"p{group}" if group >= 0 else "" for group in column]).take(repeated)
    of_task, named = np.r_[of_task, 300, 301], groups_of(source) != ""
    try:
        fold_of = assign_folds(source, folds, seed, of_task)
    except DataError:
        assume(False)
    assert sorted(set(fold_of)) == list(range(folds)) and len(fold_of) == len(source)
    for keys, kept in ((groups_of(source), named), (of_task, ...), (source.image_ids, ...)):
        assert len(set(zip(keys[kept], fold_of[kept], strict=True))) == len(set(keys[kept]))
    assert assign_folds(source, folds, seed, of_task).tolist() == fold_of.tolist()


@pytest.mark.parametrize("mixed", [False, True])
def test_grouped_folds_are_about_as_even_as_scikit_learns_and_follow_the_seed(mixed):
    selection, rng = pytest.importorskip("sklearn.model_selection"), np.random.default_rng(0)
    groups = np.repeat(np.arange(120), rng.integers(1, 15, 120))
    labels = rng.choice(4, len(groups), p=[0.6, 0.25, 0.1, 0.05])[... if mixed else groups]
    source, theirs = source_of(labels, groups), np.zeros(len(groups), int)
    for fold, (_, rows) in enumerate(selection.StratifiedGroupKFold(5).split(labels, labels, groups)):
        theirs[rows] = fold

    def unevenness(fold_of):
        counts = counts_by_fold(source, fold_of)
        return np.std(counts / counts.sum(0), axis=0).mean()

    ours = [assign_folds(source, 5, seed) for seed in (0, 1)]
    assert max(map(unevenness, ours)) < unevenness(theirs) + 0.01 < unevenness(groups % 5)
    assert np.mean(ours[0] != ours[1]) > 0.5


@given(st.integers(1, 5), st.integers(2, 12), st.floats(0.05, 0.5), SEEDS)
def test_a_hold_out_takes_whole_groups_and_about_its_share(classes, groups_a_class, share, seed):
    groups = np.repeat(np.arange(classes * groups_a_class), 6)
    train, val = split_source(source_of(groups % classes, groups), share, seed)
    assert sorted([*train.image_ids, *val.image_ids]) == list(range(len(groups)))
    assert not set(groups_of(train)) & set(groups_of(val)) and len(set(train.labels)) == classes
    assert len(val) > 0 and abs(len(val) - share * len(groups)) <= 6 * max(1, classes / 2)


def test_too_few_groups_are_refused():
    source = source_of([0, 1, 0, 1], "aabb")
    with pytest.raises(DataError, match=r"--folds=3 .* has 2\. Give fewer"):
        assign_folds(source, 3, 0)
    with pytest.raises(DataError, match="in 1 group"):
        split_source(source_of([0, 1], "aa"), 0.5, 0)


def test_the_hold_outs_of_stored_runs_do_not_move():
    """The expected examples are those that version 0.1 holds out."""
    source = source_of(np.arange(40) % 3)
    assert split_source(source, 0.2, 5)[1].image_ids.tolist() == [3, 4, 5, 6, 20, 22, 23, 24]
    in_val = held_out(source, 0.2, 5, np.arange(40) // 4, False)
    assert np.flatnonzero(in_val).tolist() == [20, 21, 22, 23, 36, 37, 38, 39]


@given(st.lists(st.integers(10, 60), min_size=1, max_size=5), st.floats(0.1, 0.5), st.integers(0, 2**40))
def test_a_split_is_a_stratified_partition_that_repeats(counts, fraction, seed):
    source = source_of(np.repeat(np.arange(len(counts)), counts))
    train, val = split_source(source, fraction, seed)
    assert sorted([*train.image_ids, *val.image_ids]) == list(range(len(source)))
    assert np.abs(val.target.counts() - fraction * np.array(counts)).max() <= 1.001
    assert split_source(source, fraction, seed)[1].image_ids.tolist() == val.image_ids.tolist()


def test_a_split_keeps_images_and_groups_on_one_side():
    source = source_of([0, 1] * 20).take(np.repeat(np.arange(40), 3))
    train, val = split_source(source, 0.3, 0, groups=source.image_ids // 4)
    assert not set(train.image_ids // 4) & set(val.image_ids // 4)


def test_a_split_leaves_every_class_in_training_and_something_in_validation():
    assert "rare" in labels_of(split_source(source_of(["rare"] + ["common"] * 9), 0.9, 0)[0])
    with pytest.raises(DataError, match="leaves none"):
        split_source(source_of([0, 1]), 0.1, 0)
