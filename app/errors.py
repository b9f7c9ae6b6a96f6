"""How a command fails. The layers below have errors of their own, which are turned into these at the edge."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .data.errors import DataError
from .models.errors import ModelError

_TRACE_LINE = re.compile(r'\s*(File "|\[\[|Graph execution error|Detected at node|<stack traces|\d+ root error)')
_DATASET_PREAMBLE = re.compile(r"\{\{function_node \S+ |Error in user-defined function .*? Iterator::\S+ ")

FROM_OBSERVER = "An observer raised this."  # A note on an error that is the script's own, and reaches it as it is.

# The engine knows no flags. By the topic of its `SetupError`, what to do about it; {} stands for its choices.
REMEDIES = {
    "batch_size": "Use {}.",
    "best_metric": "Give one of them as --best_metric.",
    "cluster": "Correct that, or pass --cluster=none.",
    "device_list": "Correct --devices; `tapewright list` shows what this machine has.",
    "devices": "Use {}.",
    "group_memory": "Lower --norm_size, or pass --freeze_bn with pretrained weights. A run that has begun also needs "
    "--allow_change. A smaller --image_size or mixed --precision helps too.",
    "groups": "Give that --batch_size, a smaller --norm_size, or --freeze_bn with pretrained weights.",
    "lost_checkpoints": "Restore them from a backup, or start a new run in another --model_dir.",
    "memory": "Lower --image_size, or choose a smaller --model.",
    "mixing": "Compare examples in a task's `score`, which sees the whole batch. Or pass --norm_size: the model then "
    "sees that many examples at a time, on any devices.",
    "norm_size": "Use {}.",
    "other_weights": "To reuse what fits, start a new run with --init_from.",
    "piecewise": "Correct --lr_values or --lr_boundaries.",
    "resident": "Pass --cache=memory, or make the images smaller with --canvas or --image_size.",
    "siblings": "Pass {} to train together, or start a single task.",
    "xla": "Use {}.",
}
FLAG_OF_TOPIC = {"siblings": "cluster"}


class TapewrightError(Exception):
    """The base of the errors that a command raises on purpose. Its message gives the cause and what to do.

    The command line prints the message without a traceback, and exits with `exit_status`. It is raised itself for a
    failure that is not the input's fault, such as a full disk or a device out of memory.
    """

    exit_status = 1


class UsageError(TapewrightError, ValueError):
    """A setting, a file or the data is wrong. The message gives the cause, the place and the remedy."""

    exit_status = 2


class DivergedError(TapewrightError):
    """Training stopped because the loss or the gradients were no longer finite. The last good checkpoint is kept."""

    exit_status = 3


class PeerLostError(TapewrightError):
    """Another worker of the cluster has gone, or a replica hangs.

    This process cannot use its devices again. Exit it; a new one resumes from the last checkpoint.
    """

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


@contextmanager
def explained() -> Iterator[None]:
    """Within the block, known errors of the lower layers and of TensorFlow are raised as `TapewrightError`s."""
    try:
        yield
    except (TapewrightError, BrokenPipeError):
        raise
    except Exception as error:
        if FROM_OBSERVER not in getattr(error, "__notes__", ()) and (known := _explain(error)):
            raise known from error
        raise


def root_cause(error: BaseException | str) -> str:
    """Returns an error's message on one line, without TensorFlow's stack of calls or its repeats for each replica."""
    first = re.split(r"\n +\(1\) [A-Z_]+:", str(getattr(error, "message", error)))[0]
    kept = (line for line in re.sub(r"\(0\) [A-Z_]+:", "", first).splitlines() if not _TRACE_LINE.match(line))
    return " ".join(" ".join(kept).split())


def _explain(error: Exception) -> TapewrightError | None:
    if isinstance(error, DataError | ModelError):
        return UsageError(str(error))
    if "tensorflow" in sys.modules and (known := _explain_engine(error)):
        return known
    if isinstance(error, MemoryError):
        return TapewrightError("The machine ran out of memory. Pass --cache=none, or raise --accum_steps.")
    if isinstance(error, OSError) and error.strerror:
        return TapewrightError(f"{error.filename or 'Writing failed'}: {error.strerror}.")
    return None


def _explain_engine(error: Exception) -> TapewrightError | None:
    import tensorflow as tf

    from . import engine
    from .engine.errors import SaveError, is_out_of_memory

    if isinstance(error, engine.SetupError):
        if error.topic not in REMEDIES:
            return UsageError(str(error))
        flags = " or ".join(f"--{FLAG_OF_TOPIC.get(error.topic, error.topic)}={value}" for value in error.choices)
        return UsageError(f"{error.cause} {REMEDIES[error.topic].format(flags)}")
    if isinstance(error, SaveError):
        return TapewrightError(f"{error} Make room, and run the same command to continue.")
    if isinstance(error, engine.DivergedError):
        return DivergedError(
            f"Training diverged: {error}. The last good checkpoint, if there was one, is kept. Try a lower "
            "--learning_rate, a --warmup, --clip_norm=1 or --precision=float32; add --allow_change to continue the run."
        )
    if isinstance(error, engine.CollectiveTimeoutError):
        return PeerLostError(
            f"The replicas or workers hang: {error}. Run the same command, on every machine, to resume from the last "
            "checkpoint. If it happens again, `tapewright doctor` tests the GPUs and their links. If a worker, a "
            "step or the data is only slow, raise --collective_timeout."
        )
    if is_out_of_memory(error):
        return TapewrightError(
            "The device ran out of memory. Raise --accum_steps, or pass --accum_steps=auto: the batch stays the same. "
            "A smaller --image_size or mixed --precision helps too."
        )
    message = error.message if isinstance(error, tf.errors.OpError) else ""
    if "own_augmentation/" in message:
        cause = _DATASET_PREAMBLE.sub("", root_cause(error))[:300]
        return UsageError(
            f"The function of --augment failed for one image and seed: {cause} It must always return an image of the "
            "shape that it gets. Fix it, and run the same command to continue."
        )
    # Our own cache hands TensorFlow only sound programs, so these come from a folder that the user gave it.
    if re.search(r"xla_compile_cache__|Serialized (cache key|HLO) does not|of serialized executable", message):
        return TapewrightError(
            "TensorFlow cannot use a compiled program in the cache that TF_XLA_FLAGS names. Take "
            "--tf_xla_persistent_cache_directory out of that variable: Tapewright then keeps a cache of its own."
        )
    if "tf2xla conversion failed" in message:
        listed = re.search(r"Detected unsupported operations.*? on XLA_\w+: (\w+)", message)
        node = re.search(r"\{\{node (\S+?)\}\}", message)
        reason = root_cause(message).partition("tf2xla conversion")[0].strip(" .")[:300]
        unlisted = f"{node[1] if node else 'an op'} ({reason})"
        return UsageError(f"XLA cannot compile {listed[1] if listed else unlisted}. Pass --xla=off.")
    return None
