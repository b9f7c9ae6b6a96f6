"""`tapewright predict`."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..console import progress
from ..data.errors import Problem
from ..errors import UsageError
from ..options import PredictOptions
from ..predicting import writers
from ..predicting.writers import Line
from ..results import Result
from ..run_folder import RunFolder
from .common import find_run

if TYPE_CHECKING:
    from ..data.source import Source
    from ..tasks import Prediction, Task

log = logging.getLogger(__name__)

TABLE, JSON_LINES, FDDB = ".csv", ".jsonl", ".txt"
SCORE_THRESHOLD = 0.5


@dataclass(frozen=True)
class PredictResult(Result):
    step: int
    images: int  # Those that have a prediction.
    unreadable: list[dict[str, str]]  # Each with `where` and `what`.
    output: str | None
    draw: str | None
    predictions: Sequence[Line] | None  # Without an `output`.

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"predictions": None if self.predictions is None else list(self.predictions)}

    def describe(self) -> str:
        """Prints the lines one by one: together they may not fit in memory."""
        for line in self.predictions or ():
            print(json.dumps(line))
        return ""


def run(options: PredictOptions) -> PredictResult:
    _check_paths(options)
    folder, stored = find_run(options)

    from ..data.bad_examples import diagnose
    from ..predicting.gallery import Gallery
    from ..predicting.inputs import read_input
    from ..predicting.pipeline import predictions
    from ..predicting.predictor import Predictor
    from ..trained import TrainedRun

    hardware = {name: getattr(options, name) for name in ("devices", "precision", "xla", "data_threads")}
    trained = TrainedRun.open(folder, stored, options.checkpoint, **hardware)
    task = trained.task
    if options.score_threshold is not None or _ending(options) != FDDB:
        task.keep_scores_from(SCORE_THRESHOLD if options.score_threshold is None else options.score_threshold)
    source = read_input(options, with_windows=task.window_transform() is not None)
    gallery = Gallery(Path(options.draw), source) if options.draw else None
    rows = len(source) if source.boxes is None else len(source.boxes.corners)
    predictor = Predictor(trained, min(trained.part_size(options.batch_size), max(1, rows)))

    unreadable = [_warned(problem) for problem in source.problems if problem.fatal]
    done, spool = 0, None if options.output else writers.Spool()
    with _writer(options, task, source, spool) as write, progress("Predicting") as tick:
        for example, prediction in predictions(source, predictor):
            tick(example, len(source))
            if prediction is None:
                unreadable.append(_warned(diagnose(source.images, int(source.image_ids[example]))))
                continue
            line = task.line(prediction)
            write(source.where(example), line | _all_scores(task, prediction) if options.scores == "all" else line)
            if gallery:
                gallery.save(example, task.overlay(line))
            done += 1
        if not done:
            first = "{where}: {what}".format(**unreadable[0])
            raise UsageError(f"No picture of --input can be read ({first}). Mend them, or check --data_root.")
    written = "".join(f" Wrote {path}." for path in (options.output, options.draw) if path)
    left_out = f"; {len(unreadable):,} could not be read" if unreadable else ""
    log.info("Predicted %s picture(s) with step %d%s.%s", f"{done:,}", trained.checkpoint.step, left_out, written)
    return PredictResult(trained.checkpoint.step, done, unreadable, options.output, options.draw, spool)


def _ending(options: PredictOptions) -> str:
    return Path(options.output).suffix.lower() if options.output else JSON_LINES


def _check_paths(options: PredictOptions) -> None:
    if options.input is None:
        raise UsageError("Give --input: a picture, a folder, a glob or a list.")
    given = Path(options.input).resolve()
    if options.draw and Path(options.draw).resolve().is_relative_to(given):
        raise UsageError(f"--draw={options.draw} is within --input. Give it a folder of its own, outside {given}.")
    if options.output is None:
        return
    if _ending(options) not in (TABLE, JSON_LINES, FDDB) or os.path.isdir(options.output):
        raise UsageError(f"--output={options.output} must be a file that ends in .csv, .jsonl or, for FDDB, .txt.")
    output, run_folder = Path(options.output).resolve(), RunFolder(Path(options.model_dir or "").resolve())
    if output.exists() and (output == given or fnmatchcase(options.output, options.input)):
        raise UsageError(f"--output={options.output} would overwrite --input. Give it another name.")
    if output in (run_folder.metrics_file, run_folder.history_file):
        raise UsageError(f"--output={options.output} is one of the run's own files. Give it another name.")


@contextmanager
def _writer(
    options: PredictOptions, task: Task, source: Source, spool: writers.Spool | None
) -> Iterator[writers.Writer]:
    from ..predicting.inputs import short_namer

    if spool is not None:
        yield spool.write
        return
    with writers.whole_file(Path(options.output or "")) as file:
        if _ending(options) == FDDB:
            yield writers.fddb(file, short_namer(source, options))
        elif _ending(options) == TABLE:
            all_scores = options.scores == "all"
            yield writers.table(file, (lambda line: [line["probabilities"]]) if all_scores else task.table_rows)
        else:
            yield writers.json_lines(file)


def _all_scores(task: Task, prediction: Prediction) -> Line:
    scores = prediction.found.get("probabilities")
    if scores is None or prediction.windows is not None or scores.shape[1:] != (len(task.class_names),):
        raise UsageError("--scores=all needs one probability a class for each picture, unlike here. Leave it out.")
    return {"probabilities": dict(zip(task.class_names, scores[0].tolist(), strict=True))}


def _warned(problem: Problem) -> dict[str, str]:
    log.warning("Left out %s: %s.", problem.where, problem.what)
    return {"where": problem.where, "what": problem.what}
