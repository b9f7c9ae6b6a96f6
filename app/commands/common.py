"""The first steps that several commands share. They come before TensorFlow loads, so a mistake is answered at once."""

from dataclasses import replace
from pathlib import Path

from ..config import Config
from ..config.commands import RunOptions
from ..errors import UsageError
from ..models.catalog import is_user_code
from ..run.folder import RunFolder
from ..run.stored import StoredRun
from ..runtime import start_tensorflow
from ..safety.guard import Guard


def find_run(options: RunOptions) -> tuple[RunFolder, StoredRun]:
    """Returns the trained run that --model_dir names, and starts TensorFlow."""
    if options.model_dir is None:
        raise UsageError("Give --model_dir, the folder of a run.")
    folder = RunFolder(Path(options.model_dir))
    stored = folder.require()
    stored.require_worked_out(folder.config_file)
    if options.model not in (None, stored.resolved["model"]):
        if not (is_user_code(options.model or "") and is_user_code(stored.resolved["model"])):
            raise UsageError(
                f"This run's model is {stored.resolved['model']}. Here, --model only says where the function of a "
                "run's own model is now. Leave it out."
            )
        stored = replace(stored, resolved=stored.resolved | {"model": options.model})
    start_tensorflow()
    return folder, stored


def settings_without_a_run(config: Config) -> Config:
    """Returns the settings of a command that writes no run, over those of any --model_dir. Starts TensorFlow."""
    folder = RunFolder(config.folder)
    if config.model_dir and (folder.stored() or not config.asked.keys() & {"train_data", "recipe"}):
        stored = folder.require()
        config = config.over(stored.settings | {"cluster": "none"}, stored.asked)
    start_tensorflow(config.optimizer)

    from ..assembly.datasets.teacher import following_teacher

    return config if config.model_dir and folder.stored() else following_teacher(config)


def guard_of(config: Config, *, any_task: bool = False) -> Guard:
    """Returns the guard of such a command's outputs, given those settings. `any_task` may yet suit the data."""
    from ..tasks import find_task

    guard = Guard(config, RunFolder(config.folder)) if config.model_dir else Guard(config)
    guard.inputs.with_masks = any_task or find_task(config.task).gives_masks
    return guard
