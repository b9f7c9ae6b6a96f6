"""The host's time for a step on pretend GPUs, whose kernels cost nothing: the engine's own ceiling.

    python benchmarks/host_step.py                          # in a checkout, with the `dev` extra
    python benchmarks/host_step.py --against=old/bin/python  # in turn with another installed version
    python benchmarks/host_step.py --recipe=cifar10 --gpus 1 # a recipe's own step, with its stream

Prints one JSON object, in milliseconds a step. `cpu` is the time of all the host's threads together.
"""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import psutil
import turns

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpus", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--part_size", type=int, default=64)
    parser.add_argument("--accum_steps", type=int, default=1)
    parser.add_argument("--norm_size", type=int, help="examples in a group of batch norm; default: the whole part")
    parser.add_argument("--recipe", help="in place of the four flags above, on generated data")
    parser.add_argument("--against", help="the Python of another installation of Tapewright")
    parser.add_argument("--steps", type=int, default=100, help="in each turn")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args(argv)

    import pretend_gpu

    if reason := pretend_gpu.what_is_missing():
        parser.error(reason)
    pythons = {"this": sys.executable} | ({"other": flags.against} if flags.against else {})
    work = {name: getattr(flags, name) for name in ("model", "part_size", "accum_steps")}
    work["norm_size"] = flags.norm_size or flags.part_size
    work = {"recipe": flags.recipe} if flags.recipe else work
    result = {**work, "cores": len(os.sched_getaffinity(0)), "gpus": {}}
    for gpus in flags.gpus:
        # A GPU's copy engines move the images, not the host.
        machine = pretend_gpu.environment(gpus, mib=80 << 10, largest_copy=4096)
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.dict(os.environ, machine, clear=True))
            sides, cpu = {}, {name: [] for name in pythons}
            for name, python in pythons.items():
                offered, facts = stack.enter_context(turns.worker(python, "host_step_side.py", **work))
                sides[name] = counting_cpu(offered["step"], psutil.Process(facts["pid"]), cpu[name])
            rates = turns.take_turns(sides, flags.steps, flags.rounds)
        found = result["gpus"][gpus] = {
            name: {"wall": turns.summary([1000 / r for r in rates[name]]), "cpu": turns.summary(cpu[name][1:], 1000)}
            for name in pythons
        }
        if flags.against:
            found["this_against_other"] = turns.ratio(rates["this"], rates["other"])
    print(json.dumps(result, indent=2))


def counting_cpu(side: turns.Side, process: psutil.Process, seconds: list[float]) -> turns.Side:
    def run(steps: int) -> None:
        before = sum(process.cpu_times()[:2])
        side(steps)
        seconds.append((sum(process.cpu_times()[:2]) - before) / steps)

    return run


if __name__ == "__main__":
    main()
