"""Puts the sections in order, and writes the page."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from ..data.io.writing import write_whole
from ..run.folder import RunFolder
from ..safety.outputs import Kind, start_of
from .curves import curves_section
from .folds import CrossValidation, cross_validations, folds_section
from .markup import Html, tag
from .mistakes import classes_section, compared_mistakes_section, mistakes_section
from .run_history import RunHistory, read_histories
from .score_cards import scores_section
from .setup_sections import differences_section, repeat_section, settings_section
from .speed import speed_section
from .summary import comparison_summary, run_summary

# A second guard behind the escaping: the browser runs no script and fetches nothing.
CONTENT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
OWN_HEAD = re.compile('<!doctype html>\n<html lang="en"><head>.* · Tapewright</title><style>'.encode())
REPORT = Kind("report", lambda file: bool(OWN_HEAD.match(start_of(file))))


def write_report(folders: Sequence[RunFolder], output: Path) -> list[CrossValidation]:
    """Writes the page of one run, or the comparison of several. If that fails, `output` keeps its old content.

    Returns the cross-validations that the runs are folds of.
    """
    histories = read_histories(folders)
    folded = cross_validations(histories) if len(histories) > 1 else []
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", ", ".join(history.name for history in histories), " · Tapewright"),
        tag("style", Html(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))),
    )
    sections = _one_run(histories[0]) if len(histories) == 1 else _comparison(histories, folded)
    write_whole(output, f"<!doctype html>\n{tag('html', head, tag('body', tag('main', sections)), lang='en')}\n")
    return folded


def _one_run(history: RunHistory) -> list[Html]:
    return [
        run_summary(history),
        curves_section([history]),
        classes_section(history),
        scores_section(history),
        mistakes_section(history),
        speed_section([history]),
        repeat_section([history]),
        settings_section(history),
    ]


def _comparison(histories: Sequence[RunHistory], folded: Sequence[CrossValidation]) -> list[Html]:
    return [
        comparison_summary(histories),
        folds_section(folded),
        differences_section(histories),
        curves_section(histories),
        compared_mistakes_section(histories),
        speed_section(histories),
        repeat_section(histories),
    ]
