"""The kernel paths that `train` takes, how each is compared with the CPU, and the search for a remedy that works."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...config.train import PRECISIONS
from .process import ProbeFailed

Probe = Callable[..., Any]  # From a probe's name and arguments to its result.
Verdict = tuple[str, str]  # A status and its detail.

CHECK_THE_DRIVER = "See that `nvidia-smi` works and update the driver, or leave a bad card out with --devices"

# How far values may be from the CPU's, as a share of those. All zeros score 1. A GPU multiplies float32 with float16's
# number of bits.
AFTER_TRAINING = {"float32": 0.05, "mixed_float16": 0.05, "mixed_bfloat16": 0.2}
AFTER_ONE_PASS = {"float32": 0.01, "mixed_float16": 0.01, "mixed_bfloat16": 0.1}
LEAST_GENERATION = {"float32": 0, "mixed_float16": 7, "mixed_bfloat16": 8}
NEWEST_GENERATION = max(LEAST_GENERATION.values())


@dataclass(frozen=True)
class Check:
    """The outcome of one of `doctor`'s checks."""

    name: str
    status: str  # ok, warning, failed or skipped.
    detail: str

    def with_remedy(self, remedy: str) -> "Check":
        """Returns the check with the remedy after its detail, if it failed."""
        return Check(self.name, "failed", f"{self.detail}. {remedy}.") if self.status == "failed" else self


def judged(judge: Callable[..., Verdict], *arguments: Any) -> Verdict:
    """Returns the judge's verdict, or a failure if a probe that it runs raises, hangs or crashes."""
    try:
        return judge(*arguments)
    except ProbeFailed as failure:
        return "failed", str(failure)


class Mode(NamedTuple):
    """How a probe is run: the values of --precision and --xla."""

    precision: str
    xla: bool

    def __str__(self) -> str:
        return f"{self.precision} xla={'on' if self.xla else 'off'}"


PLAIN = Mode("float32", False)


@dataclass(frozen=True, eq=False)
class KernelPath:
    """A probe, and how its check differs from the rule, which is to run it as `train` runs on a GPU by default."""

    probe: str
    tolerances: Mapping[str, float]
    float32_only: bool = False  # --precision does not reach it.
    each_mixed_precision: bool = False  # It has a kernel for each.
    xla: bool = True
    remedy: str = ""  # Given if --xla=off does not avoid the path.

    def modes(self, generation: int) -> list[Mode]:
        """Returns the ways to run it on a card of this generation."""
        usual = "float32" if self.float32_only else usual_precision(generation)
        mixed = [name for name, least in LEAST_GENERATION.items() if 0 < least <= generation]
        return [Mode(name, self.xla) for name in (mixed if mixed and self.each_mixed_precision else [usual])]


ON_THE_HOST = "Train with --augment_on=host, and without --cache=device"
TRAINING = KernelPath("train", AFTER_TRAINING)
OTHER_PATHS = (
    KernelPath("evaluation", AFTER_ONE_PASS),
    KernelPath("attention", AFTER_ONE_PASS, each_mixed_precision=True),
    KernelPath("transformer", AFTER_TRAINING),
    KernelPath("optimizers", AFTER_TRAINING, float32_only=True),
    # A pixel that rounds the other way may cross a threshold of RandAugment's.
    KernelPath("augmentation", AFTER_TRAINING, float32_only=True, remedy=ON_THE_HOST),
    KernelPath("mixing", AFTER_ONE_PASS, float32_only=True),
    KernelPath("detection", AFTER_ONE_PASS, float32_only=True),
    KernelPath("deterministic", AFTER_TRAINING, xla=False, remedy="Train without --deterministic"),
)


def usual_precision(generation: int) -> str:
    """Returns what --precision=auto gives cards whose oldest is of this generation."""
    able = (name for name, least in LEAST_GENERATION.items() if least <= generation)
    return max(able, key=LEAST_GENERATION.__getitem__)


def compare(result: dict[str, Any], reference: dict[str, Any], tolerance: float) -> Verdict:
    """Judges a probe's result by whichever of its `values` is furthest from the CPU's."""
    distances = {}
    for name, wanted in reference["values"].items():
        distances[name] = float(np.linalg.norm(np.subtract(result["values"][name], wanted)) / np.linalg.norm(wanted))
        if not np.isfinite(distances[name]):
            return "failed", f"Some numbers in {name} are not finite"
    worst = max(distances, key=distances.__getitem__)
    subject = "cuDNN's fused kernel" if result.get("fused") else "It"
    detail = f"{subject} differs from the CPU by {distances[worst]:.2%} in {worst}, and {tolerance:.0%} is allowed"
    return "ok" if distances[worst] <= tolerance else "failed", detail


class DeviceChecks:
    """Tries every kernel path on one device. `probe` runs there, and `reference` on the CPU, in float32 without XLA."""

    def __init__(self, device: str, generation: int, probe: Probe, reference: Probe) -> None:
        self._device, self._generation, self._probe, self._reference = device, generation, probe, reference
        self._verdict = functools.cache(functools.partial(judged, self._compare))

    def __iter__(self) -> Iterator[Check]:
        on_gpu = self._device != "cpu"
        for mode in (Mode(precision, xla) for precision in PRECISIONS for xla in (False, True)):
            name = f"{self._device} {mode}"
            if self._generation < LEAST_GENERATION[mode.precision]:
                yield Check(name, "skipped", "The card has no arithmetic for it")
            elif on_gpu or mode != PLAIN:  # That is the reference itself.
                yield self._check(name, TRAINING, mode)
        for path in OTHER_PATHS:
            for mode in path.modes(self._generation) if on_gpu or path.xla else ():
                precision = f" {mode.precision}" if path.each_mixed_precision else ""
                yield self._check(f"{self._device} {path.probe}{precision}", path, mode)

    def is_sound(self) -> bool:
        """Returns whether the device trains in the plainest way."""
        return self._device == "cpu" or self._passes(TRAINING, PLAIN)

    def _check(self, name: str, path: KernelPath, mode: Mode) -> Check:
        check = Check(name, *self._verdict(path, mode))
        return check.with_remedy(self._remedy(path, mode)) if check.status == "failed" else check

    def _compare(self, path: KernelPath, mode: Mode) -> Verdict:
        result = self._probe(path.probe, **mode._asdict())
        return compare(result, self._reference(path.probe), path.tolerances[mode.precision])

    def _passes(self, path: KernelPath, mode: Mode) -> bool:
        return self._verdict(path, mode)[0] == "ok"

    def _remedy(self, path: KernelPath, mode: Mode) -> str:
        """Searches for a remedy. It names --xla or --precision only if both this path and training pass with it."""
        others = {
            "--xla=off": mode._replace(xla=False),
            "--precision=float32": mode._replace(precision="float32"),
            "--precision=float32 --xla=off": PLAIN,
        }
        if self.is_sound():
            if path.remedy:
                return path.remedy
            for flags, other in others.items():
                if self._passes(path, other) and self._passes(TRAINING, other):
                    return f"Train with {flags}"
        return f"{CHECK_THE_DRIVER}. TF_CPP_MIN_LOG_LEVEL=0 shows TensorFlow's own messages"
