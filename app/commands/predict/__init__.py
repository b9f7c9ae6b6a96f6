"""`tapewright predict`."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...config.commands import PredictOptions
from ...console import RESULT, progress
from ...data.errors import Problem
from ...errors import UsageError
from ...results import Result
from ...safety.guard import Guard
from ...safety.outputs import Output
from ..common import find_run
from . import writers
from .writers import Line

if TYPE_CHECKING:
    from ...data.source import Source
    from ...tasks import Task

log = logging.getLogger(__name__)

TABLE, JSON_LINES, FDDB, COCO, FOLDER = ".csv", ".jsonl", ".txt", ".json", ""
FOR_SCORERS = {FDDB: "FDDB", COCO: "COCO"}  # They hold boxes only, and the weak ones too.
FIRST_DRAWINGS = 64  # Shown while the rest are still being made.


@dataclass(frozen=True)
class PredictResult(Result):
    """What `predict` did with the checkpoint of `step`. The predictions are in `output`, or else here."""

    step: int
    images: int  # Those that have a prediction.
    unreadable: list[dict[str, str]]  # Each with `where` and `what`.
    output: str | None
    draw: str | None
    predictions: Sequence[Line] | None  # Without an `output`.
    failed: bool = False  # Images were left out, and --on_bad_example is not skip.

    @property
    def exit_status(self) -> int:
        return 2 if self.failed else 0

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
    guard = Guard(options, folder)
    to_file = options.output if _ending(options) != FOLDER else None
    output = guard.output_file("output", Path(to_file), writers.PREDICTIONS) if to_file else None

    from ...assembly.datasets.reading import conversion_of, refuse_unaccepted
    from ...assembly.inputs.preprocess_check import check_preprocess
    from ...data.images.blank import question_converted
    from .gallery import Gallery
    from .inputs import read_input
    from .lines import NOT_A_NUMBER, line_of, open_trained
    from .mask_files import MaskFiles
    from .pipeline import predictions, predictor_for

    trained = open_trained(options, folder, stored, keeps_weak=_ending(options) in FOR_SCORERS)
    task = trained.task
    if _ending(options) == FOLDER and not task.gives_masks:
        raise _unknown_output(options)
    guard.inputs.with_masks = task.gives_masks
    source = read_input(options, task)
    conversion = conversion_of(task.config)
    refuse_unaccepted([*source.problems, *question_converted(source, conversion)], options.accept)
    check_preprocess(task, source, options.accept)
    gallery = Gallery(Path(options.draw), guard, source, conversion) if options.draw else None
    masks = MaskFiles(Path(options.output), guard, source) if options.output and not to_file else None
    predictor = predictor_for(source, trained, options)

    unreadable = [_warned(problem) for problem in source.problems if problem.fatal]
    done, sink = 0, None if masks else output or writers.Spool()
    with (
        gallery.output.drafting() if gallery else nullcontext(Path()) as drafts,
        masks.output.drafting() if masks else nullcontext(Path()) as mask_drafts,
        _writer(options, task, source, sink) as write,
        progress("Predicting") as tick,
    ):
        for example, prediction in predictions(source, predictor):
            tick(example, len(source))
            if isinstance(prediction, Problem):
                unreadable.append(_warned(prediction))
                continue
            line, extras = line_of(task, prediction, options)
            write(source.where(example), line | extras)
            done += 1
            if masks:
                masks.save(mask_drafts, example, task.mask_image(prediction))
            if gallery:
                gallery.save(drafts, example, task, prediction, line)
                if done >= FIRST_DRAWINGS and done.bit_count() == 1:  # Ever more seldom: each time rewrites the record.
                    gallery.output.publish()
        if not done and any(problem["what"] == NOT_A_NUMBER for problem in unreadable):
            remedy = "Pass --precision=float32" if options.precision != "float32" else "Try another --checkpoint"
            raise UsageError(f"The model gives NaN for every image of --input that can be read. {remedy}.")
        if not done:
            first = "{where}: {what}".format(**unreadable[0])
            raise UsageError(f"No image of --input can be read ({first}). Repair them, or check --data_root.")
    written = "".join(f" Wrote {path}." for path in (options.output, options.draw) if path)
    left_out = f"; {len(unreadable):,} were left out" if unreadable else ""
    log.log(RESULT, "Predicted %s image(s) with step %d%s.%s", f"{done:,}", trained.checkpoint.step, left_out, written)
    if failed := bool(unreadable) and options.on_bad_example == "error":
        log.warning(
            "Not every image has a prediction, so the exit status is 2. Repair them, or pass --on_bad_example=skip."
        )
    lines = sink if isinstance(sink, writers.Spool) else None
    return PredictResult(trained.checkpoint.step, done, unreadable, options.output, options.draw, lines, failed)


def _ending(options: PredictOptions) -> str:
    """Returns the ending that names the format, or `FOLDER`. The dot of a name like `step0.5` begins no ending."""
    if not options.output:
        return JSON_LINES
    ending = Path(options.output).suffix.lower()
    return ending if ending[1:].isalpha() and not os.path.isdir(options.output) else FOLDER


def _check_paths(options: PredictOptions) -> None:
    if options.input is None:
        raise UsageError("Give --input: an image, a folder, a glob or a list.")
    if _ending(options) not in (TABLE, JSON_LINES, FOLDER, *FOR_SCORERS):
        raise _unknown_output(options)
    if options.output and options.draw and os.path.realpath(options.output) == os.path.realpath(options.draw):
        raise UsageError("--output and --draw name the same place. Give each its own.")
    if options.embeddings and (scorer := FOR_SCORERS.get(_ending(options))):
        raise UsageError(
            f"{scorer}'s format has no place for --embeddings. Give an --output that ends in .csv or .jsonl."
        )


def _unknown_output(options: PredictOptions) -> UsageError:
    return UsageError(
        f"--output={options.output} must be a file that ends in .csv, .jsonl or, for boxes, .json (COCO's results) "
        "or .txt (FDDB's). Only a segmentation run writes a folder, of masks."
    )


@contextmanager
def _writer(
    options: PredictOptions, task: Task, source: Source, sink: Output | writers.Spool | None
) -> Iterator[writers.Writer]:
    """Gives the function that writes each line, in the format that --output's ending names."""
    from .coco_results import coco_results
    from .inputs import short_namer

    if not isinstance(sink, Output):
        yield (lambda where, line: None) if sink is None else sink.write
        return
    with sink.drafting() as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        if _ending(options) == FDDB:
            yield writers.fddb(file, short_namer(source, options))
        elif _ending(options) == COCO:
            with coco_results(file, options, task, source) as write:
                yield write
        elif _ending(options) == TABLE:
            yield writers.table(file, partial(_table_rows, options, task))
        else:
            yield writers.json_lines(file)


def _table_rows(options: PredictOptions, task: Task, line: Line) -> list[dict[str, Any]]:
    own = dict(line)
    embedding = own.pop("embedding") if options.embeddings else ()
    columns = {f"embedding_{place}": value for place, value in enumerate(embedding)}
    return [row | columns for row in ([own["probabilities"]] if options.scores == "all" else task.table_rows(own))]


def _warned(problem: Problem) -> dict[str, str]:
    log.warning("Left out %s: %s.", problem.where, problem.what)
    return {"where": problem.where, "what": problem.what}
