"""`tapewright check`."""

import re
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config.commands import CheckOptions
from ...results import Result
from ...safety.outputs import Kind
from ..common import guard_of, settings_without_a_run

if TYPE_CHECKING:
    from .audit.findings import Audit

CLASSES_SHOWN, SUSPECTS_SHOWN, GROUPS_SHOWN = 12, 10, 5
SHEET, PAGE, TABLE = "samples.png", "audit.html", "audit.csv"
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
    # The rest is None without --audit.
    suspect_labels: list[dict[str, Any]] | None = None  # The likeliest first: `file`, `label`, `suggested`, `score`.
    near_copies: list[list[str]] | None = None
    audit: dict[str, Any] | None = None  # Its `summary` in sentences, and its `page` and `table` if there are any.

    @property
    def exit_status(self) -> int:
        return 2 if self.would_stop else 0

    def describe(self) -> str:
        lines = [line for name in ("train", "val") if getattr(self, name) for line in _split(name, getattr(self, name))]
        lines += _notes([problem for problem in self.problems if not problem["fatal"]])
        lines += [f"Error: {problem['where']}: {problem['what']}" for problem in self.problems if problem["fatal"]]
        lines += [f"Samples: {self.samples}"] if self.samples else []
        lines += self._audit_lines(self.audit) if self.audit else []
        verdict = "Training would stop." if self.would_stop else "Nothing would stop training."
        return "\n".join([*lines, f"{len(self.problems):,} problem(s). {verdict}"])

    def _audit_lines(self, audit: dict[str, Any]) -> list[str]:
        from .audit.files import as_text

        lines = [f"Audit: {' '.join(audit['summary'])}"]
        for one in (self.suspect_labels or [])[:SUSPECTS_SHOWN]:
            label, suggested = (as_text(one[key]) or "no tag" for key in ("label", "suggested"))
            lines.append(f"  {one['score']:.2f}  {one['file']}: labelled {label}, looks like {suggested}")
        for files in (self.near_copies or [])[:GROUPS_SHOWN]:
            lines.append(f"  Copies: {', '.join(files[:2])}" + (f" and {len(files) - 2:,} more" if files[2:] else ""))
        if audit["page"]:
            return [*lines, f"Page: {audit['page']}", f"Table: {audit['table']}"]
        return [*lines, "Add --output=FOLDER for a page and a CSV file of all that it found. A second audit is quick."]


def run(options: CheckOptions) -> CheckResult:
    folder = Path(options.output or "")
    config = settings_without_a_run(options)
    any_task = not {"task", "recipe", "model_dir"} & config.asked.keys()  # The data then says which.
    files = [folder / name for name in ((SHEET, PAGE, TABLE) if options.audit else (SHEET,))]
    kind = Kind("sheet", _is_ours)
    output = (
        guard_of(config, any_task=any_task).output_folder("output", folder, kind, files) if options.output else None
    )

    from .inspection import inspect

    with output.drafting() if output else nullcontext() as drafts:
        facts, problems, would_stop = inspect(config, drafts and drafts / SHEET, any_task=any_task, audit=options.audit)
        samples = str(folder / SHEET) if drafts and (drafts / SHEET).exists() else None
        audited = _published(facts["audit"], drafts, folder) if facts.get("audit") else {}
    listed = [asdict(problem) for problem in sorted(problems, key=lambda problem: problem.fatal)]
    return CheckResult(
        facts.get("train"), facts.get("val"), listed, would_stop, samples, facts.get("images"), **audited
    )


def _published(audit: "Audit", drafts: Path | None, folder: Path) -> dict[str, Any]:
    """Drafts the audit's files if there is an --output, and returns its fields of the result."""
    from .audit.files import write_page, write_table

    if drafts:
        write_page(audit, drafts / PAGE)
        write_table(audit, drafts / TABLE)
    files = {key: drafts and str(folder / name) for key, name in (("page", PAGE), ("table", TABLE))}
    return {
        "suspect_labels": audit.listed_suspects(),
        "near_copies": [list(map(audit.file, group)) for group in audit.groups],
        "audit": {"summary": audit.summary(), **files},
    }


def _is_ours(file: Path) -> bool:
    """Knows a sheet and a page. A table may hold the user's notes, so only the record vouches for one."""
    from ...reporting.markup import is_page

    return is_page(file) if file.name == PAGE else _is_sheet(file)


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
