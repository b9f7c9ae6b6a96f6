"""The metric that picks the best checkpoint. It is never one whose direction would be a guess."""

import logging

from ..errors import UsageError
from ..run.folder import StoredRun
from ..tasks import Task
from ..tasks.connections import is_users
from ..tasks.directions import direction_by_name

log = logging.getLogger(__name__)


def choose_best_metric(task: Task, stored: StoredRun | None) -> str:
    """Returns the task's --best_metric, or `loss` if nothing says which way that improves. A run keeps its own."""
    metric = task.config.best_metric or "loss"
    is_known = metric in task.directions or direction_by_name(metric) or is_users(task, "maximises")
    if is_known or (stored and metric == stored.resolved["best_metric"]):
        return metric
    unknown = f"The task does not say which way {metric} improves"
    remedy = f"Say so in the task: directions = {{{metric!r}: 'max'}}, or 'min'."
    if task.config.ever_asked.get("best_metric"):
        raise UsageError(f"{unknown}. {remedy}")
    log.warning("%s, so the loss picks the best checkpoint. %s", unknown, remedy)
    return "loss"
