"""The order of `doctor`'s checks, and those of the software, the compile cache and all devices together."""

import functools
import tempfile
from collections.abc import Iterator
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

from ...data.io.user_cache import cache_folder
from ...data.io.writing import make_folder
from ...nvidia import dotted
from ...runtime.programs import FOLDER_FLAG
from . import paths
from .paths import CHECK_THE_DRIVER, PLAIN, Check, Mode, Probe, Verdict, compare, judged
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
    """Runs the checks in order. Only one process at a time has a card open, as a card may be set to allow no more."""
    # The processes share a cache as runs do. It starts empty, so the compiler has to make every program.
    with tempfile.TemporaryDirectory(prefix="tapewright-doctor-", ignore_cleanup_errors=True) as cache:
        everything, cpu = (Prober(these, seconds, cache) for these in (devices, "cpu"))
        with closing(everything):
            try:
                found = everything("inventory")
            except ProbeFailed as failure:
                yield Check("devices", "failed", str(failure)).with_remedy(CHECK_THE_DRIVER)
                return
            yield from _software(found)
            together = Together(everything, found)
        with closing(cpu), closing(everything):
            reference = functools.cache(lambda probe, **more: cpu(probe, **PLAIN._asdict(), **more))
            yield (learned := Check("cpu reference", *judged(_learns, reference)).with_remedy("Reinstall TensorFlow"))
            if learned.status == "failed":
                return
            sound = []
            for device, (generation, _) in (found["capabilities"] or {"cpu": (paths.NEWEST_GENERATION, 0)}).items():
                with nullcontext(cpu) if device == "cpu" else closing(Prober(device, seconds, cache)) as prober:
                    yield from (checks := paths.DeviceChecks(device, generation, prober, reference))
                    sound += [device] if checks.is_sound() else []
            yield together.cache_check(Path(cache))
            yield from together.replica_checks(reference, sound)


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


def _learns(probe: Probe) -> Verdict:
    first, *_, last = probe("train")["losses"]
    return "ok" if 0 < last < first else "failed", f"The loss went from {first:.3f} to {last:.3f}"


class Together:
    """The checks that use all the devices at once. Making one trains on them, which also fills the compile cache."""

    def __init__(self, probe: Probe, found: dict[str, Any]) -> None:
        self._probe, self._found, self._parts = probe, found, 2 * found["replicas"]
        oldest = min((generation for generation, _ in found["capabilities"].values()), default=0)
        self._usual, self._failure = Mode(paths.usual_precision(oldest), xla=True), ""  # As `train` runs by default.
        try:
            self._first_run = self._train(self._usual)
        except ProbeFailed as failure:
            self._failure = str(failure)

    def cache_check(self, cache: Path) -> Check:
        """Repeats the first run in a new process, which must take all its programs from the cache."""
        if reason := self._found["uncached"] or (self._failure and "The run that should have filled it failed"):
            return Check("compile cache", "skipped", reason)
        return Check("compile cache", *judged(self._cache, cache)).with_remedy(WITHOUT_THE_CACHE)

    def replica_checks(self, reference: Probe, sound: list[str]) -> Iterator[Check]:
        """Checks the all-reduce, and training on replicas. `sound` are the devices that train on their own."""
        cards, usual = self._found["capabilities"], f"replicas {self._usual}"
        if self._found["replicas"] == 1:
            yield from (Check(name, "skipped", "There is one device") for name in ("all_reduce", "replicas", usual))
            return
        if not cards:
            remedy = "Train with --devices=cpu"
        elif not sound:
            remedy = "Every card failed on its own too, so fix that first. Until then, train with --devices=cpu"
        elif len(sound) < len(cards):
            numbers = ",".join(card.removeprefix("gpu:") for card in sound)
            remedy = f"Leave out the cards that failed on their own: run doctor again with --devices=gpu:{numbers}"
        else:
            remedy = CHECK_THE_LINKS
        yield Check("all_reduce", *judged(self._all_reduce)).with_remedy(remedy)
        yield (plain := Check("replicas", *judged(self._replicas, PLAIN, reference)).with_remedy(remedy))
        remedy = "Train with --precision=float32 --xla=off" if plain.status == "ok" else remedy
        yield Check(usual, *judged(self._replicas, self._usual, reference)).with_remedy(remedy)

    def _train(self, mode: Mode) -> dict[str, Any]:
        return self._probe("train", parts=self._parts, **mode._asdict())

    def _cache(self, cache: Path) -> Verdict:
        before, first = set(cache.rglob("*.pb")), self._first_run
        self._probe("inventory")  # As the first process did: a program's name counts all that was traced before it.
        again, tolerance = self._train(self._usual), paths.AFTER_TRAINING[self._usual.precision]
        if again["values"] != first["values"] and compare(again, first, tolerance)[0] == "failed":
            return "failed", "Programs from the cache give other results than they gave when they were new"
        if not before or set(cache.rglob("*.pb")) != before:
            return "warning", "A second run compiled its programs again, so every run will be slow to start"
        try:
            make_folder(folder := cache_folder() / "xla")
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(b"A full disk may still take an empty file.")
        except OSError as error:
            remedy = "Set TAPEWRIGHT_CACHE to another folder."
            return "warning", f"{folder}: {error.strerror}, so every run will compile anew. {remedy}"
        return "ok", "A second run took its programs from it, and gave the same result"

    def _all_reduce(self) -> Verdict:
        result = self._probe("all_reduce")
        if result["wrong"]:
            return "failed", f"The sum is wrong on replica(s) {', '.join(map(str, result['wrong']))}"
        detail = f"The sum is exact, at {result['bytes_per_second'] / 1e9:.3g} GB/s"
        is_slow = self._found["capabilities"] and result["bytes_per_second"] < SLOW_BYTES_PER_SECOND
        return ("warning", f"{detail}. {SLOW_LINKS}.") if is_slow else ("ok", detail)

    def _replicas(self, mode: Mode, reference: Probe) -> Verdict:
        if mode == self._usual and self._failure:
            return "failed", self._failure
        trained = self._first_run if mode == self._usual else self._train(mode)
        if not trained["identical"]:
            return "failed", "The replicas' weights differ after a few steps"
        status, detail = compare(trained, reference("train", parts=self._parts), paths.AFTER_TRAINING[mode.precision])
        return status, f"They stay identical. {detail}" if status == "ok" else detail
