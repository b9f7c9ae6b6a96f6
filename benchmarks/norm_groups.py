"""What batch norm's groups cost on a CPU: the step in groups of 32, against the same part as one group.

    python benchmarks/norm_groups.py

Prints one JSON object. A ratio above 1 is in favour of the groups.
"""

import argparse
import json
import os

import turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="resnet18")
    for name, default in {"image_size": 224, "batch_size": 128, "norm_size": 32, "steps": 1, "rounds": 7}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    import engine_side

    def side(norm_size: int, parts: int = 1) -> turns.Side:
        model = engine_side.make_model(flags.model, flags.image_size)
        return engine_side.as_side(engine_side.make_step(model, flags.batch_size // parts, parts, norm_size=norm_size))

    sides = {
        "one_group": side(flags.batch_size),
        "groups": side(flags.norm_size),
        "a_part_a_group": side(flags.norm_size, flags.batch_size // flags.norm_size),
    }
    rates = turns.take_turns(sides, flags.steps, flags.rounds)
    result = {"images_per_second": {name: turns.summary(values, flags.batch_size) for name, values in rates.items()}}
    result["against_one_group"] = {name: turns.ratio(rates[name], rates["one_group"]) for name in list(sides)[1:]}
    print(json.dumps(vars(flags) | result, indent=2))


if __name__ == "__main__":
    main()
