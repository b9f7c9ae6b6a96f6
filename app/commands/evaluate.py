"""`tapewright evaluate`."""

import logging
from typing import Any

from ..config.commands import EvaluateOptions
from ..console import progress
from ..errors import UsageError
from ..results import EvaluateResult
from ..run.folder import read_lines
from ..run.stored import StoredRun
from .common import find_run

log = logging.getLogger(__name__)

DATA_SETTINGS = (
    *("train_data", "val_data", "data_root", "val_root", "masks", "val_masks"),
    *("data_format", "image_column", "label_column", "box_format"),
)
KEPT_FOR_OTHER_DATA = ("on_bad_example", "encoding", "alpha", "pixel_range")


def run(options: EvaluateOptions) -> EvaluateResult:
    folder, stored = find_run(options)
    options = options.looking_in(stored.resolved["train_data"])

    import tensorflow as tf

    from ..assembly.datasets.earlier import Earlier
    from ..assembly.datasets.job_data import read_validation
    from ..assembly.datasets.reading import question_blank_images
    from ..assembly.held_back import read_test_part
    from ..assembly.inputs.streams import validation_stream
    from ..assembly.job import make_evaluator
    from ..assembly.trained_run import TrainedRun
    from ..engine.devices.buffers import copy_variables
    from ..engine.loop.checkpoints import CheckpointFolder
    from ..engine.network.network import Network
    from ..tasks.classification import idle_metrics

    trained = TrainedRun.open(folder, stored, options.checkpoint, **_changes(options, stored))
    task, hardware = trained.task, trained.hardware
    if options.split == "test" and read_test_part(task, task.config.val_data) is None:
        raise UsageError(
            f"{task.config.val_data} has no test split. Give the data to score as --val_data, without --split."
        )
    earlier = Earlier(folder, stored)
    source, trained_on = read_validation(task, earlier)
    is_own = earlier.has("val", source)
    if not (options.val_data or is_own):
        log.warning("The validation data is not the same as when the run trained.")
    if options.val_data:
        question_blank_images(source, task.config)
    stream, model = validation_stream(task, source, passes=1), trained.model()
    is_own = is_own or (options.split == "val" and options.val_data in (None, stored.resolved["val_data"]))
    part_size = trained.part_size(options.batch_size)
    evaluator = make_evaluator(task, Network(model), hardware, stream, part_size, was_tuned_here=is_own)
    variables = []
    for device in hardware.devices:
        with tf.device(device):
            variables.append(copy_variables(model.get_weights()))
    with progress("Evaluating") as tick:
        evaluation = evaluator.run(variables, tick=tick)
    assert evaluation is not None
    facts = {"step": trained.checkpoint.step, "examples": evaluator.examples, "classes": list(task.class_names)}
    evaluations = sum(row.get("split") == "val" for row in read_lines(folder.metrics_file))
    is_best = trained.checkpoint.step in CheckpointFolder(folder.checkpoints / "best").steps()
    facts |= {"chosen_here": is_own and is_best and evaluations > 1, "trained_on": trained_on}
    if left_out := len(source) - len(stream.source) + sum(problem.fatal for problem in source.problems):
        facts["left_out"] = left_out  # Only under --on_bad_example=skip, which may be the run's.
    return EvaluateResult.of(idle_metrics(task), **facts | evaluation.metrics)


def _changes(options: EvaluateOptions, stored: StoredRun) -> dict[str, Any]:
    """Returns the settings that replace the run's."""
    from ..assembly.datasets.reading import accepted_for_known_data

    changes = {
        name: getattr(options, name) for name in ("devices", "precision", "xla", "data_threads", "tta", "image_size")
    }
    changes["scores_test"] = options.split == "test"
    accepted = (*stored.settings["accept"], *options.accept)
    changes["accept"] = accepted if options.val_data else accepted_for_known_data(accepted)
    if options.val_data and options.val_data not in (stored.resolved["val_data"], stored.resolved["train_data"]):
        changes |= dict.fromkeys(DATA_SETTINGS[2:])  # They described the run's own data.
        if stored.resolved["group_column"].isdecimal():  # A name still says which column is not the label.
            changes["group_column"] = "none"
    elif options.val_data not in (None, stored.resolved["val_data"]):  # The training images, so their own masks.
        changes["val_masks"] = stored.resolved.get("masks")
    changes["task_option"] = {**stored.resolved["task_option"], **options.task_option}
    changes["fit_folds"] = options.fit_folds or stored.resolved["fit_folds"]
    given = {name: getattr(options, name) for name in (*DATA_SETTINGS, *KEPT_FOR_OTHER_DATA)}
    return changes | {name: value for name, value in given.items() if value}
