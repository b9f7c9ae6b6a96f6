"""What `doctor` checks, how it judges each probe's result, and the remedy for each failure."""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...config import PRECISIONS
from ...nvidia import dotted
from .process import ProbeFailed, Prober

# How far the weights' change may be from the CPU's, as a share of that change. No change at all scores 1. A GPU
# multiplies float32 with float16's number of bits.
TOLERANCES = {"float32": 0.05, "mixed_float16": 0.05, "mixed_bfloat16": 0.2}
LEAST_GENERATION = {"float32": 0, "mixed_float16": 7, "mixed_bfloat16": 8}
SLOW_BYTES_PER_SECOND = 2e9  # ResNet-50's gradients would take 50 ms.
LIBRARIES = {"cuda": "CUDA", "cudnn": "cuDNN", "nccl": "NCCL"}

INSTALL = "Run `pip install '.[cuda]'` in Tapewright's checkout"
CHECK_THE_DRIVER = "See that `nvidia-smi` works and update the driver, or leave a bad card out with --devices"
CHECK_THE_LINKS = (
    "Run doctor again with NCCL_P2P_DISABLE=1. If that passes, train with it, or switch ACS and the IOMMU off in the "
    "BIOS. In a container, give /dev/shm 1 GB or more. Until then, train on one device with --accum_steps"
)
SLOW_LINKS = (
    "That is slow: choose well linked cards by `nvidia-smi topo -m`. Gradients are reduced once a step, so a "
    "larger --batch_size reduces them less often"
)

Verdict = tuple[str, str]  # A status and its detail.


@dataclass(frozen=True)
class Check:
    """The outcome of one of `doctor`'s checks."""

    name: str
    status: str  # ok, warning, failed or skipped.
    detail: str


def all_checks(devices: str, seconds: float) -> Iterator[Check]:
    with closing(Prober(devices, seconds)) as prober:
        try:
            found = prober("inventory")
        except ProbeFailed as failure:
            yield Check("devices", "failed", f"{failure}. {CHECK_THE_DRIVER}.")
            return
    yield from _software(found)
    with closing(Prober("cpu", seconds)) as cpu:
        reference = functools.cache(lambda parts: cpu("train", parts=parts))
        yield (learned := _check("cpu reference", lambda: _learns(reference(2)), "Reinstall TensorFlow"))
        if learned.status == "failed":
            return
        failed_alone = set()
        for device, capability in (found["capabilities"] or {"cpu": None}).items():
            with closing(cpu if device == "cpu" else Prober(device, seconds)) as prober:
                for check in _training(prober, device, capability, reference(2)):
                    failed_alone |= {check.name} if check.status == "failed" else set()
                    yield check
        with closing(Prober(devices, seconds)) as prober:
            yield from _together(prober, found, reference, failed_alone)


def _software(found: dict[str, Any]) -> Iterator[Check]:
    if found["unusable"]:
        yield Check("devices", "failed", found["unusable"])
    else:
        yield Check("devices", "ok", f"{found['devices']}, TensorFlow {found['tensorflow']}")
    if not (found["capabilities"] or found["unusable"]):
        yield from (Check(name, "skipped", "No GPU is in use") for name in ("driver", *LIBRARIES, "cards"))
        return
    if found["driver"] and found["driver_cuda"]:
        yield Check("driver", "ok", f"{found['driver']}, for CUDA up to {dotted(found['driver_cuda'])}")
    else:
        yield Check("driver", "warning", f"Its version cannot be read. {CHECK_THE_DRIVER}.")
    for name, title in LIBRARIES.items():
        if found[name]:
            yield Check(name, "ok", f"{title} {dotted(found[name])}")
        else:
            needed = name != "nccl" or found["replicas"] > 1
            yield Check(name, "failed" if needed else "warning", f"{title} is not found. {INSTALL}.")
    cards = ", ".join(f"{name} has compute capability {dotted(c)}" for name, c in found["capabilities"].items())
    if found["card_warnings"]:
        yield Check("cards", "warning", " ".join(found["card_warnings"]))
    else:
        yield Check("cards", "ok", cards) if cards else Check("cards", "skipped", "No GPU is in use")


def _training(prober: Prober, device: str, capability: list[int] | None, reference: dict[str, Any]) -> Iterator[Check]:
    passed = set()
    for precision in PRECISIONS:
        for xla in (False, True):
            name = _name(device, precision, xla)
            if capability and capability[0] < LEAST_GENERATION[precision]:
                yield Check(name, "skipped", "The card has no arithmetic for it")
                continue
            if (device, precision, xla) == ("cpu", "float32", False):  # That is the reference itself.
                passed.add((precision, xla))
                continue
            # A remedy is only worth naming if it has been seen to work.
            if (precision, False) in passed:
                remedy = "Train with --xla=off"
            elif ("float32", False) in passed:
                remedy = "Train with --precision=float32" + " --xla=off" * (("float32", True) not in passed)
            else:
                remedy = f"{CHECK_THE_DRIVER}. TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own messages"
            probe = functools.partial(prober, "train", precision=precision, xla=xla)
            check = _check(name, lambda: _agrees(probe(), reference, TOLERANCES[precision]), remedy)  # noqa: B023
            passed |= {(precision, xla)} if check.status == "ok" else set()
            yield check


def _together(
    prober: Prober, found: dict[str, Any], reference: Callable[[int], Any], failed_alone: Collection[str]
) -> Iterator[Check]:
    """`failed_alone` are the names of the checks of single devices that failed."""
    cards, parts = found["capabilities"], 2 * found["replicas"]
    # As `train` chooses on GPUs: the newest precision that every card has.
    oldest = min((capability[0] for capability in cards.values()), default=math.inf)
    usual = max((name for name, least in LEAST_GENERATION.items() if least <= oldest), key=LEAST_GENERATION.__getitem__)
    as_usual = _name("replicas", usual, xla=True)
    if found["replicas"] == 1:
        yield from (Check(name, "skipped", "There is one device") for name in ("all_reduce", "replicas", as_usual))
        return

    def all_reduce() -> Verdict:
        result = prober("all_reduce")
        if result["wrong"]:
            return "failed", f"The sum is wrong on replica(s) {', '.join(map(str, result['wrong']))}"
        detail = f"The sum is exact, at {result['bytes_per_second'] / 1e9:.3g} GB/s"
        if cards and result["bytes_per_second"] < SLOW_BYTES_PER_SECOND:
            return "warning", f"{detail}. {SLOW_LINKS}."
        return "ok", detail

    def replicas(precision: str, xla: bool) -> Verdict:
        trained = prober("train", parts=parts, precision=precision, xla=xla)
        if not trained["identical"]:
            return "failed", "The replicas' weights differ after a few steps"
        status, detail = _agrees(trained, reference(parts), TOLERANCES[precision])
        return status, f"They stay identical. {detail}" if status == "ok" else detail

    sound = [card for card in cards if _name(card, "float32", xla=False) not in failed_alone]
    if not cards:
        remedy = "Train with --devices=cpu"
    elif not sound:
        remedy = "Every card failed on its own too, so mend that first. Until then, train with --devices=cpu"
    elif len(sound) < len(cards):
        numbers = ",".join(card.removeprefix("gpu:") for card in sound)
        remedy = f"Leave out the cards that failed on their own: run doctor again with --devices=gpu:{numbers}"
    else:
        remedy = CHECK_THE_LINKS
    yield _check("all_reduce", all_reduce, remedy)
    yield (plain := _check("replicas", lambda: replicas("float32", xla=False), remedy))
    if not cards:
        yield Check(as_usual, "skipped", "No GPU is in use")
        return
    remedy = "Train with --precision=float32 --xla=off" if plain.status == "ok" else remedy
    yield _check(as_usual, lambda: replicas(usual, xla=True), remedy)


def _name(devices: str, precision: str, xla: bool) -> str:
    return f"{devices} {precision} xla={'on' if xla else 'off'}"


def _check(name: str, judge: Callable[[], Verdict], remedy: str) -> Check:
    try:
        status, detail = judge()
    except ProbeFailed as failure:
        status, detail = "failed", str(failure)
    return Check(name, status, f"{detail}. {remedy}." if status == "failed" else detail)


def _learns(trained: dict[str, Any]) -> Verdict:
    first, *_, last = trained["losses"]
    return "ok" if 0 < last < first else "failed", f"The loss went from {first:.3f} to {last:.3f}"


def _agrees(trained: dict[str, Any], reference: dict[str, Any], tolerance: float) -> Verdict:
    change, wanted = np.array(trained["change"]), np.array(reference["change"])
    distance = float(np.linalg.norm(change - wanted) / np.linalg.norm(wanted))
    if not np.isfinite(distance):
        return "failed", "The weights are not finite after a few steps"
    detail = f"The weights' change is {distance:.2%} from the CPU's, and {tolerance:.0%} is allowed"
    return "ok" if distance <= tolerance else "failed", detail
