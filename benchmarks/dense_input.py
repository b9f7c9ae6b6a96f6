"""The host's CPU time an image for `detect` and `segment` from a cache, with augmentation on each side in turn."""

import argparse
import json
import time
from typing import Any

from turns import Side, ratio, summary

from tapewright import Config
from tapewright.runtime import start_tensorflow

SIDES = {
    "host": {"cache": "memory", "augment_on": "host"},
    "device": {"cache": "memory", "augment_on": "device"},
    "resident": {"cache": "device", "augment_on": "device"},
}
SETTLE = 0.2  # Seconds in which a side fills its buffers.


def side_of(settings: dict[str, Any]) -> tuple[Side, int]:
    """Returns what draws the host's batches, and their size. No model is run, so none is loaded."""
    from tapewright.assembly.inputs.streams import feed_of, training_stream
    from tapewright.assembly.job import prepare_job
    from tapewright.commands.bench.costs import drain
    from tapewright.engine import Split
    from tapewright.engine.feed.feed import Share

    job = prepare_job(Config(init_from="", val_fraction=0, **settings))
    feed, size = feed_of(training_stream(job.task, job.data.train, 0)), job.config.batch_size
    return drain(feed(Share(Split(size), 0, 0, 1))), size


def cpu_us(side: Side, size: int, batches: int) -> float:
    """Returns the CPU microseconds an image, over all threads. The side's buffers are full before and after."""
    start = time.process_time()
    side(batches)
    time.sleep(SETTLE)
    return (time.process_time() - start) * 1e6 / (batches * size)


def compare(settings: dict[str, Any], flags: argparse.Namespace) -> dict[str, Any]:
    sides = {name: side_of(settings | SIDES[name]) for name in flags.sides}
    costs: dict[str, list[float]] = {name: [] for name in sides}
    for side in sides.values():
        cpu_us(*side, 8)
    for _ in range(flags.rounds):
        for name, side in sides.items():
            costs[name].append(cpu_us(*side, flags.batches * (1 if name == "host" else 4)))
    result = {name: {"cpu_us": summary(each)} for name, each in costs.items()}
    for name in set(sides) - {"host"}:
        result[name]["host_over_this"] = ratio(costs["host"], costs[name])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boxes", nargs="*", default=[], help="data sets for `detect`")
    parser.add_argument("--masks", nargs="*", default=[], help="data sets for `segment`")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES), help="with host among them")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, default=30, help="of each of the host's turns")
    flags = parser.parse_args()
    start_tensorflow()
    cases = [("detect", data) for data in flags.boxes] + [("segment", data) for data in flags.masks]
    results = {f"{recipe} {data}": compare({"recipe": recipe, "train_data": data}, flags) for recipe, data in cases}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
