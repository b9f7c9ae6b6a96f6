"""`tapewright report`."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.commands import ReportOptions
from ..console import RESULT
from ..display import printable
from ..errors import UsageError
from ..reporting import REPORT, write_report
from ..results import Result
from ..run.folder import RunFolder
from ..safety.guard import Guard

log = logging.getLogger(__name__)

PAGE_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True)
class ReportResult(Result):
    """The path of the page that `report` wrote, and the folders of the runs on it."""

    output: str
    runs: list[str]
    # For runs with --folds: each metric's mean and spread over the folds. docs/scores.md has the keys.
    cross_validations: list[dict[str, Any]] = field(default_factory=list)

    def describe(self) -> str:
        lines = []
        for found in self.cross_validations:
            lines.append(printable("Over the folds of " + ", ".join(Path(run["run"]).name for run in found["runs"])))
            lines.append(f"  {'':<22}{'best step':<22}last evaluation")
            for name, spread in found["best"].items():
                lines.append(f"  {printable(name):<22}{_shown(spread):<22}{_shown(found['last'].get(name, {}))}")
            lines.append("  Each best step was chosen on the fold that scores it. The last evaluation was not.")
        return "\n".join(lines)


def _shown(spread: dict[str, Any]) -> str:
    return " ± ".join(f"{spread[key]:.4f}" for key in ("mean", "std") if spread.get(key) is not None)


def run(options: ReportOptions) -> ReportResult:
    folders = [RunFolder(Path(path)) for path in dict.fromkeys((*options.runs, options.model_dir)) if path]
    if not folders:
        raise UsageError("Name the folder of a run, or several to compare: `tapewright report RUN...`.")
    for folder in folders:
        folder.require()
    output = _output(options, folders)
    with Guard(options, *folders).output_file("output", output, REPORT).drafting() as draft:
        folded = write_report(folders, draft)
    for warning in (warning for found in folded for warning in found.warnings()):
        log.warning("%s", warning)
    log.log(RESULT, "Report: %s", output)
    return ReportResult(str(output), [str(folder.path) for folder in folders], [one.as_json() for one in folded])


def _output(options: ReportOptions, folders: list[RunFolder]) -> Path:
    default = folders[0].report_file
    if options.output is None:
        return default if len(folders) == 1 else Path(default.name).absolute()
    output = Path(options.output)
    if output.is_dir():
        return output / default.name
    if output.suffix.lower() not in PAGE_SUFFIXES:  # So that a slip never replaces a file of another kind.
        raise UsageError(f"--output={output} is not a page. Give a name that ends in .html, or a folder that exists.")
    return output
