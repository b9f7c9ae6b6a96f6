"""What the engine costs on one CPU device: its rate against a bare loop, and the memory that accumulation takes.

    python benchmarks/engine_overhead.py

The bare loop is a tape and a Keras optimizer in one `tf.function`, on the same model, layers and stream. Peak memory is
measured for one part size at 1 and at `--accum_steps` parts, each in a process of its own. Batch norm takes each part
as one group, as the bare loop's does. Prints one JSON object.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import turns

MEMORY_STEPS = 2


def bare_loop(flags: argparse.Namespace) -> turns.Side:
    import engine_side
    import keras
    import tensorflow as tf

    model = engine_side.make_model(flags.model, flags.image_size)
    optimizer = keras.optimizers.SGD(engine_side.LEARNING_RATE, engine_side.MOMENTUM)
    optimizer.build(model.trainable_variables)
    iterator = iter(engine_side.endless_parts(flags.part_size, flags.image_size))

    @tf.function
    def loop(steps: tf.Tensor) -> None:
        for _ in tf.range(steps):
            images, labels = next(iterator)
            with tf.GradientTape() as tape:
                logits = model(tf.cast(images, tf.float32) / 127.5 - 1, training=True)
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    return lambda steps: loop(tf.constant(steps))


def compare_rates(flags: argparse.Namespace) -> dict[str, Any]:
    import engine_side

    model = engine_side.make_model(flags.model, flags.image_size)
    step = engine_side.make_step(model, flags.part_size, norm_size=flags.part_size)
    rates = turns.take_turns({"engine": engine_side.as_side(step), "bare": bare_loop(flags)}, flags.steps, flags.rounds)
    return {
        "images_per_second": {name: turns.summary(values, flags.part_size) for name, values in rates.items()},
        "rate_ratio": turns.ratio(rates["engine"], rates["bare"]),
    }


def peak_memory(flags: argparse.Namespace, accum_steps: int) -> int:
    """The most bytes that the whole process has held."""
    import engine_side

    model = engine_side.make_model(flags.model, flags.image_size)
    step = engine_side.make_step(model, flags.part_size, accum_steps, norm_size=flags.part_size)
    engine_side.as_side(step)(MEMORY_STEPS)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """This process never loads TensorFlow, since a child's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--image_size", type=int, default=128)
    parser.add_argument("--part_size", type=int, default=32)
    parser.add_argument("--accum_steps", type=int, default=8)
    parser.add_argument("--steps", type=int, default=4, help="in each turn")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--memory_rounds", type=int, default=3)
    flags = parser.parse_args(argv)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    result = {**vars(flags), **in_new_process(compare_rates, flags)}
    one, several = [], []
    for _ in range(flags.memory_rounds):
        one.append(in_new_process(peak_memory, flags, 1))
        several.append(in_new_process(peak_memory, flags, flags.accum_steps))
    if one:
        result["peak_memory_bytes"] = {"one_part": turns.summary(one), "accumulated": turns.summary(several)}
        result["memory_ratio"] = turns.ratio(several, one)
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
