"""Trains `--recipe=cifar10`, and prints its accuracy and the arithmetic that it took.

    python benchmarks/time_to_accuracy.py --train=cifar10/train --test=cifar10/test --work=runs/cifar10

Without --test it holds out 2,000 of the training images, which is how to compare settings. Other flags go to `train`:
on a CPU, add --part_size=125. The run is kept in --work, so the script resumes. One core takes half an hour.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from harness import tapewright

HELD_OUT = 0.04


def arithmetic(work: Path) -> dict[str, float]:
    """Returns the run's steps, and its PFLOP: the network's as `bench` counts them, and those of Muon's iterations."""
    from tapewright.assembly.network.model import update_rule
    from tapewright.assembly.network.weight_groups import with_groups
    from tapewright.assembly.trained_run import TrainedRun
    from tapewright.commands.bench.flops import training_flops
    from tapewright.engine.optimizers.muon import Muon
    from tapewright.engine.optimizers.weight_groups import groups_of
    from tapewright.run.folder import RunFolder

    folder = RunFolder(work)
    run = TrainedRun.open(folder, folder.require(), "latest")
    config, model, steps = run.task.config, run.model(portable=True), run.checkpoint.step
    network, muon = config.batch_size * training_flops(model, config.size), 0
    for group in groups_of(with_groups(update_rule(model, config), model, config), model):
        for place, rows in group.rows.items():
            short, long = sorted((rows, group.weights[place].shape.num_elements() // rows))
            muon += group.rule.options.get("ns_steps", Muon.ns_steps) * 2 * short**2 * (2 * long + short)
    parts = {"network_pflop": network, "muon_pflop": muon, "pflop": network + muon}
    return {"steps": steps} | {name: steps * flops / 1e15 for name, flops in parts.items()}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--train", required=True, help="the training images, in any format")
    parser.add_argument("--test", help="the test images, which are read only after the last step")
    parser.add_argument("--work", type=Path, required=True, help="the run's folder")
    flags, others = parser.parse_known_args(argv)

    run, data = f"--model_dir={flags.work}", f"--train_data={flags.train}"
    tapewright("train", "--recipe=cifar10", run, data, f"--val_fraction={0 if flags.test else HELD_OUT}", *others)
    scored = [run, "--checkpoint=latest", *([f"--val_data={flags.test}"] if flags.test else [])]
    scores = {tta: tapewright("evaluate", *scored, f"--tta={tta}") for tta in ("flip_shift", "none")}
    result = {"scored_on": "test" if flags.test else "hold-out", "examples": scores["none"]["examples"]}
    result |= {"accuracy": scores["flip_shift"]["accuracy"], "accuracy_of_one_view": scores["none"]["accuracy"]}
    print(json.dumps(result | arithmetic(flags.work.absolute()), indent=2))


if __name__ == "__main__":
    main()
