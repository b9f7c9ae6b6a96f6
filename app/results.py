"""What the commands return. `as_json` gives what `--json` prints."""

import functools
import keyword
import math
import re
from dataclasses import asdict, dataclass, field, make_dataclass
from typing import Any


def plain(value: Any) -> Any:
    """Fit for strict JSON, which has no NaN."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Result:
    def as_json(self) -> dict[str, Any]:
        return plain(asdict(self))

    def describe(self) -> str:
        """For standard output without `--json`. Most commands have said it all in their log."""
        return ""

    @property
    def exit_status(self) -> int:
        return 0


@dataclass(frozen=True)
class Best:
    step: int
    metric: str
    value: float


@dataclass(frozen=True)
class TrainResult(Result):
    status: str  # finished, paused or stopped_early.
    step: int
    resumed_from: int | None
    val: dict[str, float] | None
    best: Best | None
    skipped_steps: int
    bad_examples: int  # Those met in this invocation.
    model_dir: str
    signal: int = 0  # What paused it.

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 0


@dataclass(frozen=True)
class EvaluateResult(Result):
    """It has one more field for each of the task's metrics."""

    step: int
    examples: int
    classes: list[str]
    loss: float

    @classmethod
    def of(cls, **values: Any) -> "EvaluateResult":
        values = {re.sub(r"\W|^(?=\d)", "_", k) + "_" * keyword.iskeyword(k): item for k, item in values.items()}
        return _with_fields(cls, values)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot import a class that was made for a task's metrics."""
        return _with_fields, (getattr(self, "_made_from", type(self)), vars(self))

    def describe(self) -> str:
        numbers = {name: value for name, value in vars(self).items() if isinstance(value, int | float)}
        return "\n".join(
            f"{name:<22}{value:.{6 if isinstance(value, float) else 20}g}" for name, value in numbers.items()
        )


def _with_fields(kind: type, values: dict[str, Any]) -> Any:
    return _subclass(kind, tuple(values))(**values)


@functools.cache  # Results are equal only if they are of one class.
def _subclass(kind: type, names: tuple[str, ...]) -> type:
    return make_dataclass(kind.__name__, names, bases=(kind,), frozen=True, namespace={"_made_from": kind})


@dataclass(frozen=True)
class ListResult(Result):
    recipes: dict[str, str]
    models: dict[str, str]
    tasks: dict[str, str]
    optimizers: list[str]
    formats: list[str]
    devices: dict[str, str] = field(default_factory=dict)

    def describe(self) -> str:
        sections = []
        for title, entries in vars(self).items():
            lines = [f"{name:<20}{text}" for name, text in entries.items()] if isinstance(entries, dict) else None
            sections.append("\n  ".join([title.capitalize(), *(lines or [", ".join(entries)])]))
        return "\n\n".join(sections)
