"""What owning the loop costs: the rate of `Trainer.steps` against that of `Trainer.train`.

    python benchmarks/trainer_steps.py

Each side has a trainer of its own, on one batch that is already in memory, so that no input hides the difference.
`steps` reads a metric every `--read_every` steps, and `train` logs as often. Prints one JSON object.
"""

import argparse
import json
import os
from collections.abc import Sequence

import turns


def make_sides(flags: argparse.Namespace) -> dict[str, turns.Side]:
    import engine_side

    from tapewright.engine import Trainer, open_hardware

    hardware = open_hardware(flags.devices)
    dataset = engine_side.endless_parts(flags.batch_size, flags.image_size)
    models = [engine_side.make_model(flags.model, flags.image_size) for _ in range(2)]
    own, managed = (Trainer(model, engine_side.Classification(), devices=hardware) for model in models)

    def steps(count: int) -> None:
        last = own.step + count
        for step, metrics in own.steps(dataset, last):
            if (step % flags.read_every == 0 or step == last) and not metrics["loss"] >= 0:
                raise RuntimeError("A step was skipped as not finite, so its time would mislead.")

    def train(count: int) -> None:
        if managed.train(dataset, managed.step + count, log_every=flags.read_every).skipped_steps:
            raise RuntimeError("A step was skipped as not finite, so its time would mislead.")

    return {"steps": steps, "train": train}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="small_cnn")
    parser.add_argument("--image_size", type=int, default=32)
    parser.add_argument("--batch_size", type=int, default=32)
    parser.add_argument("--devices", default="auto")
    parser.add_argument("--read_every", type=int, default=100)
    parser.add_argument("--steps", type=int, default=100, help="in each turn")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args(argv)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    rates = turns.take_turns(make_sides(flags), flags.steps, flags.rounds)
    result = {
        **vars(flags),
        "images_per_second": {name: turns.summary(values, flags.batch_size) for name, values in rates.items()},
        "rate_ratio": turns.ratio(rates["steps"], rates["train"]),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
