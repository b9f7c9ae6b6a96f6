"""The input stream at 224 px with random crops and mirrors, against torchvision's `ImageFolder` loader."""

import argparse
import json
import time

from turns import Side, ratio, summary, worker

from tapewright import Config
from tapewright.runtime import start_tensorflow

BATCH = 32
PREFETCHED = 8  # Batches that either side may have ready when its turn begins.


def our_side(folder: str, augment: str, cache: str) -> Side:
    from tapewright.assembly.job import prepare_job
    from tapewright.assembly.streams import feed_of, training_stream
    from tapewright.commands.bench.costs import drain
    from tapewright.engine import Share, Split

    settings = {"image_size": 224, "eval_crop": 0.875, "val_fraction": 0, "augment": augment, "cache": cache}
    job = prepare_job(Config(train_data=folder, **settings))
    return drain(feed_of(training_stream(job.task, job.data.train, 0))(Share(Split(BATCH), 0, 0, 1)))


def images_per_second(side: Side, batches: int) -> float:
    time.sleep(0.4)  # The side before is still filling its buffers.
    side(PREFETCHED)
    start = time.perf_counter()
    side(batches)
    return BATCH * batches / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", required=True, help="class folders of JPEGs")
    parser.add_argument("--torch_python", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    start_tensorflow()
    result = {}
    with worker(flags.torch_python, "torch_loader_side.py", folder=flags.folder, batch_size=BATCH) as (theirs, facts):
        for augment, peer in theirs.items():
            sides = {"torchvision": (peer, 40)}
            sides["jpeg"] = (our_side(flags.folder, augment, "none"), 60)
            sides["cached"] = (our_side(flags.folder, augment, "memory"), 200)
            rounds = [{name: images_per_second(*side) for name, side in sides.items()} for _ in range(flags.rounds)]
            rates = {name: [each[name] for each in rounds] for name in sides}
            result[augment] = {name: summary(values) for name, values in rates.items()}
            result[augment] |= {
                f"{name}_ratio": ratio(rates[name], rates["torchvision"]) for name in ("jpeg", "cached")
            }
    print(json.dumps(result | facts))


if __name__ == "__main__":
    main()
