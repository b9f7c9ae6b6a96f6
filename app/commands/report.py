"""`tapewright report`."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..config.commands import ReportOptions
from ..console import RESULT
from ..data.io.writing import write_whole
from ..display import printable
from ..errors import UsageError
from ..reporting import REPORT, write_report
from ..reporting.study import study_page
from ..results import Result
from ..run.folder import RunFolder
from ..run.study import Study, read_study
from ..safety.guard import Guard

log = logging.getLogger(__name__)

PAGE, PAGE_SUFFIXES = "report.html", (".html", ".htm")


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
    paths = [Path(path) for path in dict.fromkeys((*options.runs, options.model_dir)) if path]
    if not paths:
        raise UsageError("Name the folder of a run, or several to compare: `tapewright report RUN...`.")
    folders = [folder for path in paths for folder in _runs_in(path, read_study(path))]
    output = _output(options, paths)
    if len(paths) == 1 and (study := read_study(paths[0])) and study.search:
        return report_study(paths[0], study, Guard(options, *folders), output)
    for folder in folders:
        folder.require()
    return _report_runs(folders, Guard(options, *folders), output)


def report_study(path: Path, study: Study, guard: Guard, output: Path | None = None) -> ReportResult:
    """Writes the page of a search, or that of the folds of a cross-validation. By default it goes in their folder."""
    output = output or path / PAGE
    if not study.search:
        return _report_runs(_runs_in(path, study), guard, output)
    with guard.output_file("output", output, REPORT).drafting() as draft:
        write_whole(draft, study_page(path, study))
    log.log(RESULT, "Report: %s", output)
    return ReportResult(str(output), [str(path / study.name(trial)) for trial in study.trials])


def _runs_in(path: Path, study: Study | None) -> list[RunFolder]:
    """Returns the folds that have begun, or else the one run that the folder stands for."""
    folds = [RunFolder(path / study.name(trial)) for trial in study.trials] if study and not study.search else []
    return [fold for fold in folds if fold.stored()] or [RunFolder(path)]


def _report_runs(folders: list[RunFolder], guard: Guard, output: Path) -> ReportResult:
    with guard.output_file("output", output, REPORT).drafting() as draft:
        folded = write_report(folders, draft)
    for warning in (warning for found in folded for warning in found.warnings()):
        log.warning("%s", warning)
    log.log(RESULT, "Report: %s", output)
    return ReportResult(str(output), [str(folder.path) for folder in folders], [one.as_json() for one in folded])


def _output(options: ReportOptions, paths: list[Path]) -> Path:
    if options.output is None:
        return paths[0] / PAGE if len(paths) == 1 else Path(PAGE).absolute()
    output = Path(options.output)
    if output.is_dir():
        return output / PAGE
    if output.suffix.lower() not in PAGE_SUFFIXES:  # So that a slip never replaces a file of another kind.
        raise UsageError(f"--output={output} is not a page. Give a name that ends in .html, or a folder that exists.")
    return output
