"""Copies of data sets, against the same pipeline built a second time."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tapewright.engine.trainer import dataset_copy as module
from tapewright.engine.trainer.dataset_copy import independent_copy

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE


def shuffled():
    return Dataset.range(12).shuffle(12, seed=1)


def looked_up(_):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.arange(12), np.arange(12) * 3), -1)
    generated = Dataset.from_generator(lambda: range(12), output_signature=tf.TensorSpec([], tf.int64))
    return generated.shuffle(12, seed=1).map(table.lookup).map(lambda n: -n, AUTOTUNE).batch(2).prefetch(AUTOTUNE)


def cut(_):
    options = tf.data.Options()
    options.autotune.enabled = False
    data = shuffled().repeat(2).skip(1).take(20).shard(2, 1).filter(lambda n: n != 3).take_while(lambda n: n < 99)
    return data.unique().ignore_errors().with_options(options).batch(4, num_parallel_calls=2).rebatch(3).unbatch()


def joined(_):
    mixed = Dataset.sample_from_datasets([shuffled(), Dataset.range(12)], seed=2, rerandomize_each_iteration=True)
    counted = shuffled().apply(tf.data.experimental.assert_cardinality(12)).concatenate(shuffled())
    return Dataset.zip({"b": mixed, "a": counted.scan(np.int64(0), lambda total, n: (total + n, total))})


def bucketed(_):
    rows = shuffled().window(2).flat_map(lambda window: window).interleave(Dataset.range, 2)
    rows = rows.interleave(lambda n: Dataset.from_tensors(tf.range(n)), 2, num_parallel_calls=2)
    return rows.bucket_by_sequence_length(tf.size, [4], [2, 2]).unbatch().padded_batch(3)


def from_files(folder):
    for number in range(8):
        with tf.io.TFRecordWriter(str(folder / f"{number}.tfrecord")) as writer:
            writer.write(str(number))
    return tf.data.TFRecordDataset(Dataset.list_files(str(folder / "*.tfrecord"), seed=3), num_parallel_reads=2)


def augmented(_):
    noise = keras.layers.GaussianNoise(1.0, seed=4)
    return Dataset.from_tensor_slices(tf.zeros([3, 1])).map(lambda x: noise(x, training=True))


PIPELINES = (augmented, looked_up, cut, joined, bucketed, from_files)


def read(dataset):
    return [tf.nest.map_structure(lambda t: np.asarray(t).tolist(), item) for item in dataset.repeat(2)]


@pytest.mark.parametrize("make", PIPELINES)
def test_a_copy_gives_the_passes_of_a_new_data_set_whoever_else_reads(make, tmp_path):
    used, expected = make(tmp_path), read(make(tmp_path))
    next(iter(used))
    copy = independent_copy(used)
    assert read(used) != expected
    assert read(copy) == read(independent_copy(used)) == expected
    assert copy.options() == used.options()


def test_those_pipelines_run_every_op_that_can_be_copied(tmp_path, monkeypatch):
    ran, run_again = set(), module._run_again
    monkeypatch.setattr(module, "_run_again", lambda op, *more: ran.add(op) or run_again(op, *more))
    for make in PIPELINES:
        independent_copy(make(tmp_path))
    assert ran == set(module.OPS.values())


def test_a_copy_shares_the_cache_before_its_shuffle_and_the_variables_after_it():
    passes, factor = [], tf.Variable(1, dtype=tf.int64)
    source = Dataset.from_generator(lambda: passes.append(1) or range(4), output_signature=tf.TensorSpec([], tf.int64))
    dataset = source.cache().shuffle(4, seed=0).map(lambda n: n * factor)
    list(dataset)
    copy = independent_copy(dataset)
    factor.assign(10)
    assert sorted(copy.as_numpy_iterator()) == [0, 10, 20, 30] and len(passes) == 1


def test_a_cache_after_a_shuffle_keeps_its_first_order_for_every_reader():
    cached, expected = shuffled().cache(), list(shuffled().as_numpy_iterator())
    rest = independent_copy(cached.skip(4))
    assert [*cached.take(4).as_numpy_iterator(), *rest.as_numpy_iterator()] == expected
