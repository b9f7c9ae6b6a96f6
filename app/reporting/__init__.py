"""report.html: one self-contained page, made from a run's own files without TensorFlow or the data."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from ..data.io.writing import write_whole
from ..display import printable
from ..run.folder import RunFolder
from ..safety.outputs import Kind, start_of
from .curves import curves_section, speed_section
from .evaluation import evaluation_sections
from .folds import CrossValidation, cross_validations, folds_section
from .markup import Html, tag
from .run_history import read_histories
from .settings import differences_section, repeat_section, settings_section
from .summary import comparison_summary, ranked, run_summary

# A second guard behind the escaping: the browser runs no script and fetches nothing.
CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
OWN_HEAD = re.compile('<!doctype html>\n<html lang="en"><head>.* · Tapewright</title><style>'.encode())
REPORT = Kind("report", lambda file: bool(OWN_HEAD.match(start_of(file))))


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
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", ", ".join(run.name for run in runs), " · Tapewright"),
        tag("style", Html(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))),
    )
    page = tag("html", head, tag("body", tag("main", above, middle, below)), lang="en")
    write_whole(output, printable(f"<!doctype html>\n{page}\n"))  # Control characters are not allowed in HTML.
    return folded
