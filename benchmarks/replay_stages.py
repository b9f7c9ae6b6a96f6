"""What each stage of `replay.py` does, in a process of its own. JAX and PyTorch never share one, nor the GPU."""

import argparse
import contextlib
import faulthandler
import functools
import importlib.util
import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import turns

ACCUMULATED_PARTS = 4


class Stage:
    """A stage's settings, and its way to report: a line of JSON for each event, which `replay.py` reads as it comes."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.folder, self.device, self._flags = flags.kit, flags.device, flags
        self.kit = json.loads((flags.kit / "kit.json").read_text(encoding="utf-8"))
        self._start = time.monotonic()

    def report(self, **event: Any) -> None:
        with self._flags.events.open("a", encoding="utf-8") as file:
            print(json.dumps(event), file=file)

    def doing(self, what: str) -> None:
        print(f"[{time.monotonic() - self._start:5.1f} s] {what}", flush=True)
        self.report(doing=what)

    @contextlib.contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports an error under this name, and lets the stage go on."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.report(errors={name: traceback.format_exc()})

    def rates(self, sides: dict[str, turns.Side]) -> dict[str, list[float]]:
        """Returns each side's images a second in each round."""
        self.doing(f"timing {' and '.join(sides)}")
        rates = turns.take_turns(sides, self._flags.steps, self._flags.rounds)
        return {name: [rate * self.kit["part_size"] for rate in each] for name, each in rates.items()}


def start_jax(stage: Stage) -> None:
    stage.doing("starting JAX")
    os.environ["JAX_PLATFORMS"] = stage.device  # Or a GPU that fails to start would give way to the CPU, unnoticed.
    import jax

    device = jax.devices()[0]
    stage.report(device=device.device_kind)
    stage.doing(f"JAX {jax.__version__} runs on {device.device_kind}, {device.client.platform_version}")


def check_numbers(stage: Stage, cudnn_attention: bool) -> None:
    checks = {name: check for name, check in stage.kit["checks"].items() if check["cudnn"] == cudnn_attention}
    if not checks or (cudnn_attention and stage.device == "cpu"):
        return stage.report(skipped="cuDNN needs a GPU" if checks else "the kit was written without this check")
    # Tuning Triton's matrix products is most of the time that a small model takes to compile.
    os.environ["XLA_FLAGS"] = f"--xla_gpu_enable_triton_gemm=false {os.environ.get('XLA_FLAGS', '')}"
    start_jax(stage)
    for name, check in checks.items():
        for program in check["programs"]:
            with stage.attempt(f"{name}/{program}"):
                verdict = _verdict_on(stage, name, program)
                stage.report(results={f"{name}/{program}": verdict})
                if not verdict["agrees"]:
                    stage.report(errors={f"{name}/{program}": "\n".join(["Unlike the CPU's:", *verdict["wrong"]])})


def _verdict_on(stage: Stage, name: str, program: str) -> dict[str, Any]:
    import numpy as np
    from replay_numbers import Piece, judge_part, judge_update
    from replay_side import Program

    check = stage.kit["checks"][name]
    # The update too starts from the reference's sums, so that each program answers for its own errors alone.
    before, after = (dict(np.load(stage.folder / check[when])) for when in ("before", "after"))
    stage.doing(f"compiling {name}/{program}")
    compiled = Program(stage.folder / name, program)
    stage.doing(f"running {name}/{program}")
    found = compiled.on_host(before)
    if program == "update":
        return judge_update(found, after, before)
    return judge_part(found, before, {label: Piece(*piece) for label, piece in check["pieces"].items()})


def _replay(stage: Stage, name: str) -> Callable[..., None]:
    from replay_side import Replay

    stage.doing(f"compiling {name}")
    return Replay(stage.folder / name).run


def time_step(stage: Stage) -> None:
    """The engine's usual step, and then several parts a step against one."""
    start_jax(stage)
    step = _replay(stage, "groups")
    stage.report(results={"images_per_second": turns.summary(stage.rates({"step": step})["step"])})
    rates = stage.rates({"one_part": step, "accumulated": functools.partial(step, parts=ACCUMULATED_PARTS)})
    ratio = turns.ratio([ACCUMULATED_PARTS * rate for rate in rates["accumulated"]], rates["one_part"])
    stage.report(results={"accumulated_against_one_part": ratio})


def time_against_usual(stage: Stage, others: list[str]) -> None:
    """Each of the other programs, in turn with the engine's usual step."""
    start_jax(stage)
    usual = _replay(stage, "groups")
    for name in others:
        with stage.attempt(name):
            rates = stage.rates({"groups": usual, name: _replay(stage, name)})
            ratio = turns.ratio(rates[name], rates["groups"])
            stage.report(results={f"{name}_images_per_second": turns.summary(rates[name])})
            stage.report(results={f"{name}_against_groups": ratio})


def time_torch(stage: Stage, mode: str) -> None:
    kit = stage.kit
    if missing := [name for name in ("torch", "torchvision") if not importlib.util.find_spec(name)]:
        return stage.report(skipped=f"{missing[0]} is not installed")
    if not kit["model"].startswith("resnet"):
        return stage.report(skipped=f"torchvision has no {kit['model']}")
    stage.doing("starting PyTorch")
    import torch
    import torch_side

    stage.report(device=torch.cuda.get_device_name() if stage.device == "cuda" else "cpu")
    side = torch_side.make_side(kit["model"], kit["image_size"], kit["part_size"], kit["precision"], stage.device, mode)
    stage.doing("the first step, which compiles and tunes")
    side(1)
    stage.report(results={"images_per_second": turns.summary(stage.rates({mode: side})[mode])})


WORK: dict[str, Callable[[Stage], None]] = {
    "numbers": functools.partial(check_numbers, cudnn_attention=False),
    "attention": functools.partial(check_numbers, cudnn_attention=True),
    "rate": time_step,
    "groups": functools.partial(time_against_usual, others=["one_group"]),
    "augment": functools.partial(time_against_usual, others=["resized_crop", "randaugment"]),
    "torch_eager": functools.partial(time_torch, mode="eager"),
    "torch_compile": functools.partial(time_torch, mode="compile"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=WORK)
    for name, kind in {"kit": Path, "events": Path, "device": str, "steps": int, "rounds": int}.items():
        parser.add_argument(f"--{name}", type=kind, required=True)
    flags = parser.parse_args()
    faulthandler.enable()
    faulthandler.register(signal.SIGTERM, chain=True)  # A stage that is out of time says where each thread was.
    stage = Stage(flags)
    with stage.attempt(flags.stage):
        WORK[flags.stage](stage)
    sys.stdout.flush()
    os._exit(0)  # All is reported, and a GPU's libraries may hang or crash as they shut down.


if __name__ == "__main__":
    main()
