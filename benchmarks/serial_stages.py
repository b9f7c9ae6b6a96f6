"""The input's slowest serial stage: the CPU time an image of the one busiest thread that is not a worker of the pool.

    python benchmarks/serial_stages.py --folder=PHOTOS

A stage that runs on one thread limits the rate however many cores there are. The stream is opened as on a workstation,
with --threads readers and accumulation, and read through the engine's own prefetcher. Prints one JSON object.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from input_vs_torch import OURS, make_data

from tapewright import Config
from tapewright.runtime import start_tensorflow

PART, ACCUM_STEPS = 32, 2


def nanoseconds_by_thread() -> dict[int, int]:
    """The kernel's own count, by a thread's id."""
    return {int(t.name): int((t / "schedstat").read_text().split()[0]) for t in Path("/proc/self/task").iterdir()}


def measure(folder: Path, settings: dict[str, Any], threads: int, steps: int) -> dict[str, Any]:
    import tensorflow as tf

    from tapewright.assembly.inputs.streams import feed_of, training_stream
    from tapewright.assembly.job import prepare_job
    from tapewright.engine import Split, open_hardware
    from tapewright.engine.feed.feed import local_parts
    from tapewright.engine.feed.prefetch import distribute

    shared = {"image_size": 224, "val_fraction": 0, "augment": "resized_crop", "data_threads": threads}
    job, hardware = prepare_job(Config(train_data=str(folder), **shared | settings)), open_hardware("cpu")
    feed = feed_of(training_stream(job.task, job.data.train, 0))
    parts = local_parts(hardware, feed, Split(PART * ACCUM_STEPS, 1, ACCUM_STEPS), 0)
    earlier = nanoseconds_by_thread()
    iterator = distribute(hardware, parts, ACCUM_STEPS)

    def one(done: tf.Tensor) -> list[tf.Tensor]:
        with tf.control_dependencies(tf.nest.flatten(next(iterator))):
            return [done + 1]

    take = tf.function(lambda: tf.while_loop(lambda n: n < steps, one, [0], parallel_iterations=1), autograph=False)
    take()
    before = nanoseconds_by_thread()
    take()
    images = steps * PART * ACCUM_STEPS
    used = {thread: (now - before.get(thread, 0)) / 1000 / images for thread, now in nanoseconds_by_thread().items()}
    pool = sorted(used.keys() - earlier.keys())[:threads]  # Threads have no names, but an iterator starts these first.
    others = [time for thread, time in used.items() if thread not in pool]
    return {"pool_us": sum(map(used.get, pool)), "other_threads_us": sum(others), "busiest_other_us": max(others)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, required=True, help="JPEG photos to make the images from")
    parser.add_argument("--sides", nargs="+", choices=OURS, default=list(OURS))
    parser.add_argument("--threads", type=int, default=32, help="as --data_threads; a workstation's cores")
    parser.add_argument("--steps", type=int, default=40)
    flags = parser.parse_args()
    start_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        make_data(flags.folder, Path(folder), 256)
        sides = {name: OURS[name] for name in flags.sides}
        results = {n: measure(Path(folder, s.data), s.settings, flags.threads, flags.steps) for n, s in sides.items()}
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
