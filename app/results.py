"""What the commands return. `as_json` gives what `--json` prints."""

import functools
import keyword
import math
import re
from dataclasses import asdict, dataclass, field, make_dataclass
from typing import Any, ClassVar

from .display import printable

CLASSES_SHOWN = 40
CHOSEN_HERE = "This checkpoint was chosen as the best on these examples, so new ones may score a little lower."


def plain(value: Any) -> Any:
    """Returns the value as strict JSON can hold it: tuples become lists, and NaN and infinities None."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Result:
    """The base of what every command returns: a frozen dataclass whose fields are the keys that `--json` prints."""

    def as_json(self) -> dict[str, Any]:
        """Returns the fields as plain dictionaries and lists, ready for `json.dumps`."""
        return plain(asdict(self))

    def describe(self) -> str:
        """Returns the text for standard output without `--json`. It is empty if the command's last log line says it."""
        return ""

    @property
    def exit_status(self) -> int:
        """The command line's exit status."""
        return 0


@dataclass(frozen=True)
class Best:
    """A run's best evaluation: its step, the name of the metric that decided, and that metric's value."""

    step: int
    metric: str
    value: float


@dataclass(frozen=True)
class TrainResult(Result):
    """How a call of `train` ended. A run that is `paused` continues when `train` is called again."""

    status: str  # finished, paused (by `stop_after` or a signal) or stopped_early (by `patience`).
    step: int  # The steps that the run has done in all.
    resumed_from: int | None  # The step that this call began at; None for a new run.
    val: dict[str, float] | None  # The metrics of the last evaluation, if there was one.
    best: Best | None
    skipped_steps: int  # Steps whose update was dropped, because the loss or a gradient was not finite.
    bad_examples: int  # Unreadable examples that this call replaced.
    model_dir: str
    signal: int = 0  # The number of the signal that paused the run, if one did.

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 0


@dataclass(frozen=True)
class EvaluateResult(Result):
    """A checkpoint's scores on validation data. Each of the task's metrics is a field too, as in `result.accuracy`."""

    step: int  # The checkpoint's.
    examples: int  # How many were scored.
    classes: list[str]
    loss: float
    chosen_here: bool  # Whether the checkpoint was picked as the best of several on these examples, which flatters it.
    trained_on: int | None  # How many of the images the run has trained on, or on their copies, if it knows.
    _idle: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def of(cls, idle: tuple[str, ...] = (), /, **values: Any) -> "EvaluateResult":
        """Makes a result with these fields, of which `describe` leaves out the `idle` ones.

        Characters that a Python name cannot have become underscores.
        """
        usual = {"step": 0, "examples": 0, "classes": [], "loss": 0.0, "chosen_here": False, "trained_on": None}
        values = usual | {_as_field(name): item for name, item in values.items()}  # In the order of the fields.
        return _with_fields(cls, values, tuple(map(_as_field, idle)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the result by its values, since a class that was made for a task's metrics cannot be imported."""
        return _with_fields, (getattr(self, "_made_from", type(self)), vars(self), self._idle)

    def describe(self) -> str:
        hidden = (*self._idle, "chosen_here", "trained_on")
        numbers = {name: n for name, n in vars(self).items() if name not in hidden and isinstance(n, int | float)}
        lines = [f"{name:<22}{value:.{6 if isinstance(value, float) else 20}g}" for name, value in numbers.items()]
        if self.chosen_here:
            lines.append(CHOSEN_HERE)
        if self.trained_on:
            lines.append(f"The run has trained on {self.trained_on:,} of these images, so new ones will score lower.")
        lines += _class_table(getattr(self, "per_class", None))
        return "\n".join(lines + _class_table(getattr(self, "per_column", None), "column", ".4g"))


def _class_table(per_class: Any, title: str = "class", form: str = ".4f") -> list[str]:
    """Returns the lines of a table of `per_class`, if it has the form {class: {score: number}}."""
    if not (per_class and isinstance(per_class, dict) and all(isinstance(row, dict) for row in per_class.values())):
        return []
    shown = list(per_class.items())[:CLASSES_SHOWN]
    rows = [(title, list(shown[0][1]))]
    rows += [(name, [_score_text(score, form) for score in row.values()]) for name, row in shown]
    lines = ["".join(f" {cell!s:>9}" for cell in cells) + f"  {printable(str(name))}" for name, cells in rows]
    more = len(per_class) - len(shown)
    return ["", *lines, *([f"{'…':>10}  {more:,} more classes; --json lists them"] if more else [])]


def _score_text(score: Any, form: str) -> Any:
    if score is None:
        return "–"
    return format(score, form) if isinstance(score, float) else score


def _as_field(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else re.sub(r"\W|^(?=\d)", "_", name)


def _with_fields(kind: type, values: dict[str, Any], idle: tuple[str, ...] = ()) -> Any:
    return _subclass(kind, tuple(values), idle)(**values)


@functools.cache  # Results are equal only if they are of one class.
def _subclass(kind: type, names: tuple[str, ...], idle: tuple[str, ...]) -> type:
    namespace = {"_made_from": kind, "_idle": idle}
    return make_dataclass(kind.__name__, names, bases=(kind,), frozen=True, namespace=namespace)


@dataclass(frozen=True)
class ListResult(Result):
    """What `available()` and the `list` command show. Each dictionary maps a name to its description."""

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
