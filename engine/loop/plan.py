"""When the outer loop logs, evaluates, saves and stops, and what it remembers between invocations."""

import math
import numbers
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from typing import Any

from ..errors import SetupError, described


def _check_amount(what: str, value: Any, remedy: str) -> None:
    if not isinstance(value, numbers.Real) or not float(value) >= 0:
        raise SetupError(f"{what} is {described(value)}.", remedy)


@dataclass(frozen=True)
class Interval:
    """How often something happens: every so many `steps`, or every so many `seconds`. With neither, never."""

    steps: int | Fraction = 0  # An epoch is rarely a whole number of steps.
    seconds: float = 0.0

    def __post_init__(self) -> None:
        for name in ("steps", "seconds"):
            _check_amount(f"An interval's `{name}`", getattr(self, name), "Give a number that is not negative.")

    def next_after(self, step: int) -> int:
        """Returns the first step after this one at which it is due, or 0 if it is not counted in steps."""
        return math.floor(math.ceil(Fraction(step + 1) / self.steps) * self.steps) if self.steps else 0

    def due(self, step: int, elapsed: float = 0.0) -> bool:
        return bool(self.steps and self.next_after(step - 1) == step) or 0 < self.seconds <= elapsed


@dataclass(frozen=True)
class Plan:
    """How long a `Loop` trains, and when it logs, evaluates and saves.

    `train_steps` includes those before a resume. A number serves for any `Interval`, and counts steps; 0 is never.
    """

    train_steps: int
    log_every: Interval = Interval(steps=50)
    save_every: Interval = Interval(seconds=600)
    eval_every: int | Fraction = 0  # Steps. The end of a run is always evaluated.
    stop_after: Interval = Interval()  # Counted from the start of this invocation.
    patience: int = 0  # Evaluations without an improvement.
    steps_per_loop: int = 0  # At most. The default is what takes about half a second.
    halts: tuple[int, ...] = ()  # Further steps at which the observer must be called.
    previews: tuple[int, ...] = ()  # Further steps that are evaluated, but never become the best.

    def __post_init__(self) -> None:
        for name in ("train_steps", "patience", "steps_per_loop"):
            _check_amount(f"`{name}`", getattr(self, name), "Give a whole number.")
            if getattr(self, name) < math.inf:  # The inner loop counts in int32, which 1e3 or NumPy's 5 would not be.
                object.__setattr__(self, name, math.ceil(getattr(self, name)))
        for name in ("log_every", "save_every", "stop_after"):
            object.__setattr__(self, name, _as_interval(name, getattr(self, name)))
        evaluations = _as_interval("eval_every", self.eval_every)
        if evaluations.seconds:
            raise SetupError("`eval_every` is a time, so the best checkpoint would depend on the clock.", "Give steps.")
        object.__setattr__(self, "eval_every", evaluations.steps)

    def steps_to_next_event(self, step: int, first_step: int) -> int:
        events = [every.next_after(step) for every in (self.log_every, self.save_every, Interval(self.eval_every))]
        events += [self.train_steps, first_step + self.stop_after.next_after(0), *self.halts, *self.previews]
        return min(event for event in events if event > step) - step

    def evaluates_at(self, step: int) -> bool:
        return step >= self.train_steps or step in self.previews or Interval(self.eval_every).due(step)


def _as_interval(name: str, given: Any) -> Interval:
    if isinstance(given, Interval):
        return given
    if given is None or (isinstance(given, float) and given == math.inf):
        return Interval()
    _check_amount(f"`{name}`", given, "Give a number of steps, or an Interval such as Interval(seconds=60).")
    return Interval(int(given) if given == int(given) else Fraction(str(given)))


@dataclass
class Progress:
    """What a run remembers between invocations. Checkpoints store it as JSON, so it is part of the run format."""

    totals: dict[str, float] = field(default_factory=dict)  # Since the last log line.
    logged_step: int = 0
    evaluated_step: int = 0
    val: dict[str, Any] | None = None  # The last evaluation's numbers.
    leader: dict[str, Any] | None = None  # Those of the best evaluation up to this step, which patience counts from.
    stale_evaluations: int = 0
    seconds: dict[str, float] = field(default_factory=dict)  # By activity, over all invocations.

    def forget_scores(self) -> None:
        """Drops the scores so far and starts patience again, for other validation data."""
        self.val = self.leader = None
        self.evaluated_step, self.stale_evaluations = min(self.evaluated_step, 0), 0

    def note(self, logs: Any = None) -> dict[str, Any]:
        """Returns a checkpoint's note, with what `Observer.mark` gave as `logs`."""
        return {"progress": asdict(self), "logs": logs}
