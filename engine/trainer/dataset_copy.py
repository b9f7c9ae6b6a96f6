"""Copies a `tf.data.Dataset` so that its seeded randomness starts anew, and no other reader moves it on.

A seeded `shuffle` has one generator, from which each pass over it draws an order, whoever makes the pass. The copy runs
the op of each such shuffle again, which makes a new generator, and then the ops that follow. Their arguments are those
that the original's Python objects hold, so no function is traced again, and tensors, tables, variables and
caches are shared. A copy through the serialised graph would duplicate those, and fails above 2 GB.
Only the generators of Keras's random layers, which are variables that each call moves on, are replaced too.
"""

import re
from contextlib import suppress
from graphlib import TopologicalSorter
from typing import Any
from weakref import WeakSet

import tensorflow as tf
from tensorflow.python.framework import op_def_registry

# The ops that can be run again. A data set with another op stays as it is, with all that it reads from.
COPIED_OPS = (
    *("BatchDatasetV2", "PaddedBatchDatasetV2", "ParallelBatchDataset", "RebatchDatasetV2", "UnbatchDataset"),
    *("MapDataset", "ParallelMapDatasetV2", "FlatMapDataset", "InterleaveDataset", "ParallelInterleaveDatasetV4"),
    *("FilterDataset", "ShardDataset", "SkipDataset", "TakeDataset", "TakeWhileDataset", "UniqueDataset"),
    *("ConcatenateDataset", "DirectedInterleaveDataset", "ZipDataset", "GroupByWindowDataset", "WindowDataset"),
    *("RandomDatasetV2", "RepeatDataset", "ScanDataset", "ShuffleDatasetV3"),
    *("AssertCardinalityDataset", "IgnoreErrorsDataset", "OptionsDataset", "PrefetchDataset"),
)
# By the class of the data set, which is named after its op, with one exception.
OPS = {"_" + re.sub(r"V\d$", "", op): op for op in COPIED_OPS}
OPS["ParallelInterleaveDataset"] = "LegacyParallelInterleaveDatasetV2"
# An op's argument `x` is its data set's attribute `_x`, except for these.
ARGUMENTS = {
    "another_dataset": lambda node: node._dataset_to_concatenate,
    "cardinality": lambda node: node._expected_cardinality,
    "data_input_datasets": lambda node: node._data_inputs,
    "f": lambda node: _function(node).function,
    "initial_state": lambda node: tf.nest.flatten(node._initial_state, expand_composites=True),
    "input_datasets": lambda node: node._datasets,
    "key_func_other_arguments": lambda node: node._key_func.function.captured_inputs,
    "legacy_autotune": lambda node: int(node._buffer_size) == tf.data.AUTOTUNE,
    "metadata": lambda node: node._metadata.SerializeToString(),
    "other_arguments": lambda node: _function(node).function.captured_inputs,
    "output_shapes": lambda node: node._flat_shapes,
    "output_types": lambda node: node._flat_types,
    "reduce_func_other_arguments": lambda node: node._reduce_func.function.captured_inputs,
    "rerandomize_each_iteration": lambda node: node._rerandomize,
    "seed_generator": lambda _: tf.raw_ops.DummySeedGenerator(),
    "selector_input_dataset": lambda node: node._selector_input,
    "serialized_options": lambda node: node._options_attr._to_proto().SerializeToString(),
    "window_size_func_other_arguments": lambda node: node._window_size_func.function.captured_inputs,
}

_filled_caches: WeakSet[tf.data.Dataset] = WeakSet()


def independent_copy(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Returns a data set that gives what this one gave before it was read. Without a generator it is the same one."""
    copies: dict[int, Any] = {}  # By the id of a data set or a generator's handle: what stands for its copy.
    with tf.device("CPU:0"):
        for node in _sources_first(dataset):
            wrapped, kind = _wrapped(node), type(node).__name__
            seeds = _keras_seeds(node)
            copies |= {id(s.handle): tf.Variable(s * [1, 0]) for s in seeds if id(s.handle) not in copies}
            if not (seeds or _has_generator(node) or any(id(source) in copies for source in wrapped or node._inputs())):
                continue
            if wrapped:
                copies[id(node)] = copies[id(wrapped[0])]
            elif kind == "CacheDataset":
                _fill_cache(node)
            elif kind in OPS:
                copies[id(node)] = _run_again(OPS[kind], node, copies)
    if id(dataset) not in copies:
        return dataset
    copy = tf.data.experimental.from_variant(copies[id(dataset)], dataset.element_spec)
    copy.needs = dataset, copies  # A Python function in the stream lives only as long as its data set.
    return copy


def _sources_first(dataset: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Returns the data set after all that it reads from. It does not recurse: a thousand may be chained."""
    nodes, sorter, unseen = {}, TopologicalSorter[int](), [dataset]
    while unseen:
        if id(node := unseen.pop()) not in nodes:
            nodes[id(node)], sources = node, _wrapped(node) or node._inputs()
            sorter.add(id(node), *map(id, sources))
            unseen += sources
    return [nodes[key] for key in sorter.static_order()]


def _wrapped(node: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Returns, as a list, the data set that this one stands for if it has no op of its own."""
    held = [value for value in vars(node).values() if isinstance(value, tf.data.Dataset)]
    return [other for other in held if other._variant_tensor is node._variant_tensor][:1]


def _fill_cache(cache: tf.data.Dataset) -> None:
    """Reads a cache to its end, since it keeps the order of the first pass that ends, whoever makes it.

    A copy would not do: `take` and `skip` after the cache split the data only if they see the same order.
    """
    if cache not in _filled_caches and cache.cardinality() != tf.data.INFINITE_CARDINALITY:
        _filled_caches.add(cache)
        with suppress(tf.errors.OpError):  # The stream will meet it too, and report or ignore it.
            for _ in cache:
                pass


def _has_generator(node: tf.data.Dataset) -> bool:
    """Returns whether it draws anew for each pass from a seeded generator. TensorFlow writes "no seed" as two zeros."""
    draws_anew = getattr(node, "_reshuffle_each_iteration", False) or getattr(node, "_rerandomize", False)
    return bool(draws_anew and (int(node._seed) or int(node._seed2)))


def _keras_seeds(node: tf.data.Dataset) -> list[tf.Variable]:
    """Returns the state, [seed, draws so far], of each Keras generator that its function uses."""
    variables = node._map_func.function.variables if hasattr(node, "_map_func") else ()
    return [variable for variable in variables if "seed_generator_state" in variable.name]


def _run_again(op: str, node: tf.data.Dataset, copies: dict[int, Any]) -> tf.Tensor:
    def argument(name: str, is_list: bool) -> Any:
        value = ARGUMENTS[name](node) if name in ARGUMENTS else getattr(node, f"_{name}", None)
        return [plain(item) for item in tf.nest.flatten(value)] if is_list else plain(value)

    def plain(value: Any) -> Any:
        if isinstance(value, tf.data.Dataset):
            return copies.get(id(value), value._variant_tensor)
        if isinstance(copies.get(id(value)), tf.Variable):
            return copies[id(value)].handle
        return getattr(value, "function", value)

    signature = op_def_registry.get(op)
    inputs = {arg.name: bool(arg.number_attr or arg.type_list_attr) for arg in signature.input_arg}
    inferred = {name for arg in signature.input_arg for name in (arg.number_attr, arg.type_list_attr)}
    attributes = {attribute.name: False for attribute in signature.attr if attribute.name not in inferred}
    return getattr(tf.raw_ops, op)(**{name: argument(name, is_list) for name, is_list in (inputs | attributes).items()})


def _function(node: tf.data.Dataset) -> Any:
    return next(vars(node)[name] for name in ("_map_func", "_predicate", "_scan_func") if name in vars(node))
