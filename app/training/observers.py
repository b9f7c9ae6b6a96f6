"""What happens around the outer loop: checks on every worker, and logs and progress on the chief."""

import base64
import io
import json
import logging
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import Image

from ..assembly.inputs.intervals import StepIntervals
from ..console import DETAIL
from ..data.io.writing import write_whole
from ..data.pipeline.features import FeatureStream
from ..data.pipeline.stream import Stream
from ..display import Column, show_fitted
from ..engine import Observer
from ..engine.loop.evaluate import Evaluation
from ..results import plain
from ..run.folder import RunFolder
from ..run.metrics_writer import MetricsWriter
from ..tasks import Marks, Task
from ..tasks.classification import idle_metrics
from ..tasks.drawing import marked
from .status import NEW_BEST, Length, Status, describe_row, row_columns

log = logging.getLogger(__name__)

STARVED_SHARE, STARVED_LINES = 0.2, 2
STARVED_STEPS = 30  # Unless the user chose the interval: a short run logs every step, and two prove nothing.
WORST, THUMBNAIL, LARGE_THUMBNAIL = 12, 160, 320
PAIRED_THUMBNAIL, PAIR_GAP = 256, 4


class Worker(Observer):
    """The observer on every worker. It ends the run if too many examples were unreadable."""

    def __init__(self, train: Stream) -> None:
        self._train = train

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        self._train.bad.check()


class Chief(Worker):
    """The observer on the first worker, which also writes the logs and keeps `status` up to date."""

    def __init__(
        self, task: Task, train: Stream, val: Stream | None, folder: RunFolder, metrics: MetricsWriter, first_step: int
    ) -> None:
        super().__init__(train)
        self._task, self._val, self._folder, self._metrics = task, val, folder, metrics
        self._starved_lines, self._warned, self._saved = 0, False, False
        self._fed_step = first_step
        self._val_row: dict[str, Any] = {}
        config, examples = task.config, len(train.source)
        self._length = Length(StepIntervals(config, examples).train_steps, Fraction(examples, config.batch_size))
        self._left_out = {*idle_metrics(task), *task.minor_metrics()} - {config.best_metric}
        self.status = Status(self._length, first_step, self._left_out)

    def on_activity(self, activity: str, done: int = 0, total: int = 0) -> None:
        self.status.turn_to(activity, done, total)

    def on_means(self, means: dict[str, float]) -> None:
        self.status.means = means

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        super().on_steps(step, loss, images_per_second)
        self.status.tick(step, self._length.steps)
        self.status.images_per_second = images_per_second

    def on_row(self, row: dict[str, Any]) -> None:
        if row["split"] == "train" and len(self._train.bad):
            row = {**row, "bad_examples": len(self._train.bad)}
        self._metrics.write(row)
        if row["split"] == "train":
            log.log(DETAIL, "%s", describe_row(row, self._length, self._left_out))
            self._notice_starvation(row["step"], row["input_wait"])
        else:
            self._val_row = row  # Whether it is the best comes next.

    def on_evaluation(self, step: int, evaluation: Evaluation, is_best: bool) -> None:
        row, metric = self._val_row, self._task.config.best_metric
        log.log(DETAIL, "%s%s", describe_row(row, self._length, self._left_out), f"  {NEW_BEST}" if is_best else "")
        mark = Column(NEW_BEST if is_best else " " * len(NEW_BEST))
        show_fitted([*row_columns(row, self._length, self._left_out, metric), mark])
        if is_best:
            self.status.best = (metric, evaluation.metrics[metric])
        if is_best and self._val:
            try:
                found = findings(self._task, self._val, step, evaluation)
                write_whole(self._folder.findings_file, json.dumps(plain(found)))
            except Exception as error:  # An image for the report is never worth a run.
                log.warning("Could not keep this evaluation's mistakes for the report: %r", error)

    def mark(self) -> Any:
        return self._metrics.mark()

    def on_saved(self, step: int) -> None:
        if not self._saved:
            self._saved = True
            self._folder.record("saved", step=step)

    def _notice_starvation(self, step: int, input_wait: float) -> None:
        if input_wait <= STARVED_SHARE or isinstance(self._train, FeatureStream):  # A head alone outruns any input.
            self._starved_lines, self._fed_step = 0, step
            return
        self._starved_lines += 1
        long_enough = step - self._fed_step >= STARVED_STEPS or "log_every" in self._task.config.ever_asked
        if self._starved_lines >= STARVED_LINES and long_enough and not self._warned:
            self._warned = True
            log.warning(
                "The device waits for input %.0f%% of the time. Try --cache or --shrink_to; "
                "`tapewright bench` with the same flags says where the time goes.",
                100 * input_wait,
            )


def findings(task: Task, stream: Stream, step: int, evaluation: Evaluation) -> dict[str, Any]:
    """Returns the task's charts and the worst examples' pictures, so that a report needs no data and no TensorFlow."""
    records = evaluation.records
    badness = np.nan_to_num(task.badness(records))
    ranked = np.argsort(-badness, kind="stable")
    _, firsts = np.unique(stream.source.image_ids[ranked], return_index=True)  # One example an image.
    worst = [int(example) for example in ranked[np.sort(firsts)[:WORST]] if badness[example] > 0]
    mistakes = [_mistake(task, stream, place, {name: rows[place] for name, rows in records.items()}) for place in worst]
    return {"step": step, "examples": len(badness), "charts": task.charts(records), "worst": mistakes}


def _side_by_side(pixels: np.ndarray, marks: Marks) -> Image.Image:
    """Returns the image under its true mask, and to the right of that, under the one that was found."""
    true, found = (
        marked(pixels, marks._replace(mask=mask), PAIRED_THUMBNAIL) for mask in (marks.mask, marks.found_mask)
    )
    pair = Image.new("RGB", (2 * true.width + PAIR_GAP, true.height), "grey")
    pair.paste(true)
    pair.paste(found, (true.width + PAIR_GAP, 0))
    return pair


def _mistake(task: Task, stream: Stream, place: int, record: dict[str, np.ndarray]) -> dict[str, str]:
    example, jpeg = stream.example(place), io.BytesIO()
    marks = task.marks(example, record)
    side = LARGE_THUMBNAIL if task.framing.whole_images else THUMBNAIL
    if marks.found_mask is None:
        marked(example["image"], marks, side).save(jpeg, "JPEG", quality=85)
    else:
        _side_by_side(example["image"], marks).save(jpeg, "JPEG", quality=70)
    where = stream.source.where(place)
    return {"where": where, "caption": marks.caption, "jpeg": base64.b64encode(jpeg.getvalue()).decode()}
