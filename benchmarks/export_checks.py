"""Writes a kit's checks of numbers: small programs, their inputs, and what TensorFlow makes of those on a CPU.

The reference is the engine in float32 with stock layers and without XLA, so it shares no kernel with the programs.
"""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import engine_side
import keras
import numpy as np
import tensorflow as tf
from replay_numbers import Arrays, Piece, error_of

from tapewright.engine import Replicas, Split, TrainStep, UpdateRule, open_hardware
from tapewright.engine.step.hlo import dump_stablehlo, named_variables
from tapewright.models.catalog import describe, tuned
from tapewright.models.layers import cudnn_attention

CLASSES, EXAMPLES, NORM_SIZE, LEARNING_RATE = 10, 16, 8, 1e-3
# In float32. One value that rounds to the other side of a ReLU moves a gradient far more than it moves the loss.
GRADIENT_TOLERANCE, FORWARD_TOLERANCE = 1e-2, 1e-4
# In bfloat16, a result may be this many times as far from float32's as TensorFlow's own, or as one rounding.
MARGIN, ROUNDING = 3, 2.0**-8
LOOSEST = 0.75  # A gradient of zeros is off by 1.


class Subject(NamedTuple):
    """A model to check, and its optimizer."""

    model: str
    options: dict[str, int]
    image_size: int
    optimizer: str


SUBJECTS = {
    "cnn": Subject("small_cnn", {}, 16, "momentum"),
    # 197 tokens and heads of 64 channels, as in the real ones: cuDNN picks its kernel by those.
    "vit": Subject("vit_tiny", {"width": 128, "heads": 2, "depth": 1, "mlp_ratio": 2, "patch": 4}, 56, "adamw"),
}


def write_checks(kit: Path, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Takes names such as `cnn_float32`, `vit_bfloat16` and `vit_cudnn`, and returns their entries for `kit.json`."""
    checks = {}
    for short, subject in SUBJECTS.items():
        if not (forms := [name.partition("_")[2] for name in names if name.startswith(short)]):
            continue
        reference = _step(subject, "float32")
        before, after = _one_step(reference)
        files = {"before": f"{short}_before.npz", "after": f"{short}_after.npz"}
        np.savez(kit / files["before"], **before)
        np.savez(kit / files["after"], **after)
        pieces = _pieces(reference)
        wider = (
            {} if forms == ["float32"] else _widened(pieces, _sums(_step(subject, "mixed_bfloat16"), before), before)
        )
        for form in forms:
            with _exporting(form):
                step = _step(subject, "float32" if form == "float32" else "mixed_bfloat16", for_gpu=True)
                part, *_ = dump_stablehlo(step, kit / f"{short}_{form}")
            if form == "cudnn" and cudnn_attention.BACKWARD not in part.read_text(encoding="utf-8"):
                raise SystemExit("The ViT did not take cuDNN's attention, so its check would show nothing.")
            checks[f"{short}_{form}"] = files | {
                "cudnn": form == "cudnn",
                "programs": ["part", "update"] if form == forms[0] else ["part"],  # The update is float32 in any form.
                "pieces": pieces if form == "float32" else wider,
            }
    return checks


def _step(subject: Subject, precision: str, for_gpu: bool = False) -> TrainStep:
    hardware, shape = open_hardware("cpu"), (subject.image_size, subject.image_size, 3)
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy(precision)
    build = functools.partial(describe(subject.model, subject.options).build, shape, CLASSES)
    model, rng = tuned(build, portable=not for_gpu, for_gpu=for_gpu), np.random.default_rng(0)
    for weight in model.trainable_variables:
        if "qkv/kernel" in weight.path:  # At first attention is nearly even, and queries and keys hardly matter.
            weight.assign(rng.normal(0, 1.5 * weight.shape[0] ** -0.5, weight.shape))
    batch = rng.integers(0, 256, (EXAMPLES, *shape), np.uint8), rng.integers(0, CLASSES, EXAMPLES, np.int32)
    parts, split = tf.data.Dataset.from_tensors(batch).repeat(), Split(EXAMPLES, 1, 1)
    replicas = Replicas(model, hardware, UpdateRule(subject.optimizer), flat=True)
    options = {"xla": for_gpu, "flat": True, "norm_size": NORM_SIZE}
    return TrainStep(replicas, engine_side.Classification(), lambda _: parts, split, LEARNING_RATE, **options)


@contextlib.contextmanager
def _exporting(form: str) -> Iterator[None]:
    """Has a CPU write the program of this form as a GPU would."""
    with contextlib.ExitStack() as stack:
        if form == "float32":  # With TF32, a GPU could be held only to a loose tolerance.
            settings = tf.config.experimental
            stack.callback(settings.enable_tensor_float_32_execution, settings.tensor_float_32_execution_enabled())
            settings.enable_tensor_float_32_execution(False)
        if form == "cudnn":
            xla = cudnn_attention.xla
            anywhere = functools.partial(xla.call_module, disabled_checks=[xla.call_module_disable_check_platform()])
            stack.enter_context(mock.patch.object(xla, "call_module", anywhere))
            stack.enter_context(mock.patch.object(cudnn_attention, "suits", return_value=True))
        yield


def _one_step(step: TrainStep) -> tuple[Arrays, Arrays]:
    """Returns all that a step's programs take, the part's sums included, and the variables and logs after it."""
    variables, images_and_labels = named_variables(step), tf.nest.flatten(next(step.iterator))
    given = {f"batch/{index}": value.numpy() for index, value in enumerate(images_and_labels)}
    given["seed"] = np.zeros(2, np.int64)
    for _ in range(2):  # The first fills the optimizer's slots, which the second must then read.
        before = given | {name: np.array(variable.numpy()) for name, variable in variables.items()}
        sums = _sums(step, before)
        logged = step.updates[0].program([tf.constant(buffer) for buffer in sums.values()])
    after = {name: variable.numpy() for name, variable in variables.items()}
    return before | sums, after | {f"logged/{name}": value.numpy() for name, value in logged.items()}


def _sums(step: TrainStep, values: Arrays) -> dict[str, np.ndarray]:
    names = {variable.ref(): name for name, variable in named_variables(step).items()}
    replica = step.replicas.first
    weights, state = ([values[names[each.ref()]] for each in group] for group in (replica.weights, replica.state))
    arguments = weights, state, (values["batch/0"], values["batch/1"]), values["seed"], values["loss_scale/0"]
    buffers = step.part.program(*tf.nest.map_structure(tf.constant, arguments))
    return {f"sums/{index}": buffer.numpy() for index, buffer in enumerate(buffers)}


def _pieces(step: TrainStep) -> dict[str, Piece]:
    """Finds where each value lies, by unpacking a buffer that holds its own indices."""
    (buffer,) = step.part.buffers.specs
    sums, network = step.part.buffers.unpack([tf.range(buffer.shape[0])]), step.replicas.network
    weights, state = network.separate(network.model.weights)
    gradients = zip(weights, step.replicas.layout.weights.unpack(sums.gradients), strict=True)
    found = [(f"gradient of {weight.path}", at, GRADIENT_TOLERANCE) for weight, at in gradients]
    found += [(state[place].path, at, FORWARD_TOLERANCE) for place, at in sums.statistics.items()]
    found += [(name, at, FORWARD_TOLERANCE) for name, at in sums.terms.items()]
    return {name: Piece("sums/0", int(np.min(at)), int(np.max(at)) + 1, limit) for name, at, limit in found}


def _widened(pieces: dict[str, Piece], in_bfloat16: Arrays, exact: Arrays) -> dict[str, Piece]:
    """Gives each piece a tolerance for bfloat16, from what that precision costs TensorFlow's own kernels."""
    wider = {}
    for name, piece in pieces.items():
        tolerance = MARGIN * max(error_of(piece.of(in_bfloat16), piece.of(exact)), ROUNDING)
        if tolerance > LOOSEST:
            raise SystemExit(f"In bfloat16, {name} would need a tolerance of {tolerance:.2g}, which checks too little.")
        wider[name] = piece._replace(tolerance=tolerance)
    return wider
