"""`tapewright check`."""

import re
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...config.commands import CheckOptions
from ...results import Result
from ...safety.outputs import Kind
from ..common import guard_of, settings_without_a_run

CLASSES_SHOWN = 12
LIKE_NOTES_SHOWN = 5
SHEET_WIDTHS = (1536, 2336)  # Without boxes, and with them.
PARTICULARS = re.compile(r"'.*'|/.*?(?=, which |$)|[\d,]*\d")  # Names, paths and numbers.


@dataclass(frozen=True)
class CheckResult(Result):
    """What `check` found: counts and sizes for each split, every problem, and whether training would stop."""

    train: dict[str, Any] | None
    val: dict[str, Any] | None
    problems: list[dict[str, Any]]  # `fatal` ones stop a training that does not skip bad examples.
    would_stop: bool
    samples: str | None
    images: dict[str, Any] | None = None  # How training would prepare them: `resize`, `mirror` and the like.

    @property
    def exit_status(self) -> int:
        return 2 if self.would_stop else 0

    def describe(self) -> str:
        lines = [line for name in ("train", "val") if getattr(self, name) for line in _split(name, getattr(self, name))]
        lines += _notes([problem for problem in self.problems if not problem["fatal"]])
        lines += [f"Error: {problem['where']}: {problem['what']}" for problem in self.problems if problem["fatal"]]
        lines += [f"Samples: {self.samples}"] if self.samples else []
        verdict = "Training would stop." if self.would_stop else "Nothing would stop training."
        return "\n".join([*lines, f"{len(self.problems):,} problem(s). {verdict}"])


def run(options: CheckOptions) -> CheckResult:
    file = Path(options.output) / "samples.png" if options.output else None
    config = settings_without_a_run(options)
    any_task = not {"task", "recipe", "model_dir"} & config.asked.keys()  # The data then says which.
    sheet = Kind("sheet", _is_sheet)
    output = file and guard_of(config, any_task=any_task).output_folder("output", file.parent, sheet, [file])

    from .inspection import inspect

    with output.drafting() if output else nullcontext() as drafts:
        facts, problems, would_stop = inspect(config, drafts and drafts / "samples.png", any_task=any_task)
        samples = str(file) if drafts and any(drafts.iterdir()) else None
    listed = [asdict(problem) for problem in sorted(problems, key=lambda problem: problem.fatal)]
    return CheckResult(facts.get("train"), facts.get("val"), listed, would_stop, samples, facts.get("images"))


def _is_sheet(file: Path) -> bool:
    from PIL import Image

    with Image.open(file, formats=["PNG"]) as image:
        return image.width in SHEET_WIDTHS and not image.info and image.getpixel((0, 0)) == (255, 255, 255)


def _notes(notes: list[dict[str, Any]]) -> list[str]:
    """Returns a line for each note. Many that differ only in their particulars are folded into the first."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(PARTICULARS.sub("", note["what"]), []).append(f"Note: {note['where']}: {note['what']}")
    for lines in alike.values():
        if len(lines) > LIKE_NOTES_SHOWN:
            lines[:] = [f"{lines[0]} (and {len(lines) - 1:,} more like it; --json lists them)"]
    return [line for lines in alike.values() for line in lines]


def _split(name: str, facts: dict[str, Any]) -> list[str]:
    sizes = ", ".join(f"{kind} {height}×{width}" for kind, (height, width) in facts["sizes"].items())
    by_count = sorted(facts["classes"].items(), key=lambda item: -item[1])
    width = max([11, *(len(f"  {count:,}") for _, count in by_count)])
    counts = [f"{count:>{width},}  {label}" for label, count in by_count]
    if len(counts) > CLASSES_SHOWN:
        half = CLASSES_SHOWN // 2
        counts[half:-half] = [f"{'…':>{width}}  {len(counts) - CLASSES_SHOWN:,} more classes; --json lists them"]
    spans = "  {}: from {min:.7g} to {max:.7g}, median {median:.7g}"
    ranges = [spans.format(column, **found) for column, found in facts.get("values", {}).items()]
    return [f"{name}: {facts['examples']:,} examples; {sizes}", *counts, *ranges]
