"""Keeps what the report shows of the best evaluation, so that a report needs neither the data nor TensorFlow."""

import base64
import io
from typing import Any

import numpy as np

from ..data.pipeline.stream import Stream
from ..engine.loop.evaluate import Evaluation
from ..tasks import Task
from ..tasks.drawing import marked

WORST = 12
THUMBNAIL, LARGE_THUMBNAIL = 160, 320


def findings(task: Task, stream: Stream, step: int, evaluation: Evaluation) -> dict[str, Any]:
    """Returns the content of findings.json: the task's charts, and the worst examples with their pictures."""
    records = evaluation.records
    badness = np.nan_to_num(task.badness(records))
    ranked = np.argsort(-badness, kind="stable")
    _, firsts = np.unique(stream.source.image_ids[ranked], return_index=True)  # One example an image.
    worst = [int(example) for example in ranked[np.sort(firsts)[:WORST]] if badness[example] > 0]
    return {
        "step": step,
        "examples": len(badness),
        "charts": task.charts(records),
        "worst": [
            _mistake(task, stream, example, {k: rows[example] for k, rows in records.items()}) for example in worst
        ],
    }


def _mistake(task: Task, stream: Stream, place: int, record: dict[str, np.ndarray]) -> dict[str, str]:
    example, jpeg = stream.example(place), io.BytesIO()
    marks = task.marks(example, record)
    side = LARGE_THUMBNAIL if task.framing.whole_images else THUMBNAIL
    marked(example["image"], marks, side).save(jpeg, "JPEG", quality=85)
    where = stream.source.where(place)
    return {"where": where, "caption": marks.caption, "jpeg": base64.b64encode(jpeg.getvalue()).decode()}
