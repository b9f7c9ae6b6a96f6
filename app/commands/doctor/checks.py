"""The order of `doctor`'s checks, and those of the software, the compile cache and all devices together."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from ...data.io.user_cache import cache_folder
from ...data.io.writing import make_folder
from ...nvidia import dotted
from ...runtime.programs import FOLDER_FLAG
from .findings import CHECK_THE_DRIVER, Check, Verdict, judged
from .paths import AFTER_TRAINING, NEWEST_GENERATION, PLAIN, DeviceChecks, Mode, Probe, compare, usual_precision
from .process import ProbeFailed, Prober

SLOW_BYTES_PER_SECOND = 2e9  # ResNet-50's gradients would take 50 ms.
LIBRARIES = {"cuda": "CUDA", "cudnn": "cuDNN", "nccl": "NCCL"}

INSTALL = "Run `pip install '.[cuda]'` in Tapewright's checkout"
CHECK_THE_LINKS = (
    "Run doctor again with NCCL_P2P_DISABLE=1. If that passes, train with it, or switch ACS and the IOMMU off in the "
    "BIOS. In a container, give /dev/shm 1 GB or more. Until then, train on one device with --accum_steps"
)
WITHOUT_THE_CACHE = f"Put TF_XLA_FLAGS={FOLDER_FLAG}= before the command, which then does without it"
SLOW_LINKS = (
    "That is slow: choose well linked cards by `nvidia-smi topo -m`. Gradients are reduced once a step, so a "
    "larger --batch_size reduces them less often"
)


def all_checks(devices: str, seconds: float) -> Iterator[Check]:
    # The processes share a cache as runs do. It starts empty, so the compiler has to make every program.
    with tempfile.TemporaryDirectory(prefix="tapewright-doctor-", ignore_cleanup_errors=True) as cache:
        yield from _examine(devices, lambda devices: Prober(devices, seconds, Path(cache)), Path(cache))


def _examine(devices: str, prober_of: Callable[[str], Prober], cache: Path) -> Iterator[Check]:
    """Only one process at a time has a card open, because a card may be set to allow no more."""
    with closing(prober_of(devices)) as prober:
        try:
            found = prober("inventory")
        except ProbeFailed as failure:
            yield Check("devices", "failed", f"{failure}. {CHECK_THE_DRIVER}.")
            return
        yield from _software(found)
        first_run = _attempt(lambda: _train_on_all(prober, found, _usual_mode(found)))
    with closing(prober_of("cpu")) as cpu:
        reference = functools.cache(lambda probe, **more: cpu(probe, **PLAIN._asdict(), **more))
        learned = judged(lambda: _learns(reference("train")))
        yield Check.of("cpu reference", learned, lambda: "Reinstall TensorFlow")
        if learned[0] == "failed":
            return
        sound = []
        for device, (generation, _) in (found["capabilities"] or {"cpu": (NEWEST_GENERATION, 0)}).items():
            with closing(cpu if device == "cpu" else prober_of(device)) as prober:
                yield from (checks := DeviceChecks(device, generation, prober, reference))
                sound += [device] * checks.is_sound()
        with closing(prober_of(devices)) as prober:
            yield _cache_check(prober, found, first_run, cache)
            yield from _together(prober, found, reference, first_run, sound)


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


def _usual_mode(found: dict[str, Any]) -> Mode:
    """How `train` runs on these GPUs by default."""
    oldest = min((generation for generation, _ in found["capabilities"].values()), default=0)
    return Mode(usual_precision(oldest), xla=True)


def _train_on_all(probe: Probe, found: dict[str, Any], mode: Mode) -> dict[str, Any]:
    return probe("train", parts=2 * found["replicas"], **mode._asdict())


def _attempt(work: Callable[[], dict[str, Any]]) -> dict[str, Any] | ProbeFailed:
    try:
        return work()
    except ProbeFailed as failure:
        return failure


def _cache_check(probe: Probe, found: dict[str, Any], first_run: dict[str, Any] | ProbeFailed, cache: Path) -> Check:
    """Repeats the first process's run in a new process, which must take all its programs from the cache."""
    if found["uncached"]:
        return Check("compile cache", "skipped", found["uncached"])
    if isinstance(first_run, ProbeFailed):
        return Check("compile cache", "skipped", "The run that should have filled it failed")
    mode = _usual_mode(found)

    def judge() -> Verdict:
        before = set(cache.rglob("*.pb"))
        probe("inventory")  # As the first process did: a program's name counts all that was traced before it.
        again = _train_on_all(probe, found, mode)
        tolerance = AFTER_TRAINING[mode.precision]
        if again["values"] != first_run["values"] and compare(again, first_run, tolerance)[0] == "failed":
            return "failed", "Programs from the cache give other results than they gave when they were new"
        if not before or set(cache.rglob("*.pb")) != before:
            return "warning", "A second run compiled its programs again, so every run will be slow to start"
        if error := _write_error(folder := cache_folder() / "xla"):
            return (
                "warning",
                f"{folder}: {error}, so every run will compile anew. Set TAPEWRIGHT_CACHE to another folder.",
            )
        return "ok", "A second run took its programs from it, and gave the same result"

    return Check.of("compile cache", judged(judge), lambda: WITHOUT_THE_CACHE)


def _write_error(folder: Path) -> str | None:
    try:
        make_folder(folder)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"A full disk may still take an empty file.")
    except OSError as error:
        return error.strerror
    return None


def _together(
    probe: Probe, found: dict[str, Any], reference: Probe, first_run: dict[str, Any] | ProbeFailed, sound: list[str]
) -> Iterator[Check]:
    """`first_run` is the training on all devices in the usual mode. `sound` are the devices that train on their own."""
    cards, usual = found["capabilities"], _usual_mode(found)
    if found["replicas"] == 1:
        names = "all_reduce", "replicas", f"replicas {usual}"
        yield from (Check(name, "skipped", "There is one device") for name in names)
        return

    def all_reduce() -> Verdict:
        result = probe("all_reduce")
        if result["wrong"]:
            return "failed", f"The sum is wrong on replica(s) {', '.join(map(str, result['wrong']))}"
        detail = f"The sum is exact, at {result['bytes_per_second'] / 1e9:.3g} GB/s"
        if cards and result["bytes_per_second"] < SLOW_BYTES_PER_SECOND:
            return "warning", f"{detail}. {SLOW_LINKS}."
        return "ok", detail

    def replicas(mode: Mode) -> Verdict:
        trained = first_run if mode == usual else _train_on_all(probe, found, mode)
        if isinstance(trained, ProbeFailed):
            raise trained
        if not trained["identical"]:
            return "failed", "The replicas' weights differ after a few steps"
        wanted = reference("train", parts=2 * found["replicas"])
        status, detail = compare(trained, wanted, AFTER_TRAINING[mode.precision])
        return status, f"They stay identical. {detail}" if status == "ok" else detail

    if not cards:
        remedy = "Train with --devices=cpu"
    elif not sound:
        remedy = "Every card failed on its own too, so mend that first. Until then, train with --devices=cpu"
    elif len(sound) < len(cards):
        numbers = ",".join(card.removeprefix("gpu:") for card in sound)
        remedy = f"Leave out the cards that failed on their own: run doctor again with --devices=gpu:{numbers}"
    else:
        remedy = CHECK_THE_LINKS
    yield Check.of("all_reduce", judged(all_reduce), lambda: remedy)
    yield (plain := Check.of("replicas", judged(lambda: replicas(PLAIN)), lambda: remedy))
    way_round = "Train with --precision=float32 --xla=off" if plain.status == "ok" else remedy
    yield Check.of(f"replicas {usual}", judged(lambda: replicas(usual)), lambda: way_round)


def _learns(trained: dict[str, Any]) -> Verdict:
    first, *_, last = trained["losses"]
    return "ok" if 0 < last < first else "failed", f"The loss went from {first:.3f} to {last:.3f}"
