"""What happens around the outer loop: checks on every worker, and logs and progress on the chief."""

import json
import logging
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..console import DETAIL
from ..data.pipeline.stream import Stream
from ..engine import Evaluation, Observer
from ..results import plain
from ..run.folder import RunFolder, write_whole
from ..run.metrics_writer import Journal
from ..runtime import hushed
from ..tasks import Task
from .worst_examples import findings

log = logging.getLogger(__name__)

STARVED_SHARE, STARVED_LINES = 0.2, 2


class Worker(Observer):
    def __init__(self, train: Stream) -> None:
        self._train = train

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        self._train.bad.check()


class Chief(Worker):
    def __init__(
        self,
        task: Task,
        train: Stream,
        val: Stream | None,
        folder: RunFolder,
        journal: Journal,
        tick: Callable[[int, str], None],
    ) -> None:
        super().__init__(train)
        self._task, self._val, self._folder, self._journal, self._tick = task, val, folder, journal, tick
        self._starved_lines, self._warned, self._saved, self._profiling = 0, False, False, False

    def on_steps(self, step: int, loss: float, images_per_second: float) -> None:
        super().on_steps(step, loss, images_per_second)
        self._tick(step, f"loss {loss:.4f}  {images_per_second:,.0f} images/s")
        self.profile_from(step)

    def profile_from(self, step: int) -> None:
        """Starts or stops the trace, as the next step is or is not among those asked for."""
        first, last = self._task.config.profile or (0, 0)
        wanted = first <= step + 1 <= last
        if wanted != self._profiling:
            self._profiling = wanted
            with hushed():
                if wanted:
                    tf.profiler.experimental.start(str(self._folder.tensorboard))
                else:
                    tf.profiler.experimental.stop()
            if not wanted:
                log.info("Wrote a trace. Open it with `xprof %s`.", self._folder.tensorboard)

    def on_row(self, row: dict[str, Any]) -> None:
        if row["split"] == "train" and len(self._train.bad):
            row = {**row, "bad_examples": len(self._train.bad)}
        self._journal.write(row)
        log.log(DETAIL if row["split"] == "train" else logging.INFO, "%s", describe_row(row))
        if row["split"] == "train":
            self._notice_starvation(row["input_wait"])

    def on_evaluation(self, step: int, evaluation: Evaluation, is_best: bool) -> None:
        if is_best and self._val:
            try:
                found = findings(self._task, self._val, step, evaluation)
                write_whole(self._folder.findings_file, json.dumps(plain(found)))
            except Exception as error:  # An image for the report is never worth a run.
                log.warning("Could not keep this evaluation's mistakes for the report: %r", error)

    def mark(self) -> Any:
        return self._journal.mark()

    def on_saved(self, step: int) -> None:
        if not self._saved:
            self._saved = True
            self._folder.record("saved", step=step)

    def _notice_starvation(self, input_wait: float) -> None:
        self._starved_lines = self._starved_lines + 1 if input_wait > STARVED_SHARE else 0
        if self._starved_lines >= STARVED_LINES and not self._warned:
            self._warned = True
            log.warning(
                "The device waits for input %.0f%% of the time. Try --cache or --shrink_to; "
                "`tapewright bench` with the same flags says where the time goes.",
                100 * input_wait,
            )


def describe_row(row: dict[str, Any]) -> str:
    special = {
        "images_per_second": "{:,.0f} images/s",
        "input_wait": "input wait {:.0%}",
        "learning_rate": "rate {:.3g}",
    }
    quiet_at_zero = ("penalty", "skipped_steps")
    pieces = [
        special[name].format(value) if name in special else f"{name} {value:.5g}"
        for name, value in row.items()
        if name not in ("step", "split") and (value or name not in quiet_at_zero)
    ]
    return f"step {row['step']:>6} {row['split']:<5} " + "  ".join(pieces)
