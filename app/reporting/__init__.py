"""report.html: one self-contained page, made from a run's own files without TensorFlow or the data."""

from collections.abc import Sequence
from pathlib import Path

from ..data.io.writing import write_whole
from ..run.folder import RunFolder
from ..safety.outputs import Kind
from .curves import curves_section, speed_section
from .evaluation import evaluation_sections
from .folds import CrossValidation, cross_validations, folds_section
from .markup import is_page, page
from .run_history import read_histories
from .settings import differences_section, repeat_section, settings_section
from .summary import comparison_summary, ranked, run_summary

REPORT = Kind("report", is_page)


def write_report(folders: Sequence[RunFolder], output: Path) -> list[CrossValidation]:
    """Writes the page of one run, or the comparison of several. If that fails, `output` keeps its old content.

    Returns the cross-validations that the runs are folds of.
    """
    runs = read_histories(folders)
    folded = cross_validations(runs) if len(runs) > 1 else []
    if len(runs) == 1:
        above, below = [run_summary(runs[0])], [settings_section(runs[0])]
    else:
        runs, order = ranked(runs)
        above, below = [comparison_summary(runs, order), folds_section(folded), differences_section(runs)], []
    middle = [curves_section(runs), *evaluation_sections(runs), speed_section(runs), repeat_section(runs)]
    write_whole(output, page(", ".join(run.name for run in runs), above, middle, below))
    return folded
