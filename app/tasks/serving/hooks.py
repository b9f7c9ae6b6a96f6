"""How a task gets from images to answers after training, in `predict` and in an export."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from ...config import Config, Resolved
from ...data.transforms import geometry
from ...data.transforms.resampling import Resampling, Size, is_symbolic
from ...engine import Objective
from ...errors import UsageError
from ...models.surgery.graph import tensors_of
from ..presentation import Rows
from . import preprocessing

USUAL_THRESHOLD = 0.5
# True while an export is traced for a converter that rounds every float constant.
ROUNDS_CONSTANTS = ContextVar("rounds_constants", default=False)


class Framing(NamedTuple):
    """How a task brings an image to its model. By default it is resized as --resize says."""

    resize: str | None = None  # The only --resize that the task works with, if it leaves no choice.
    makes_targets: bool = False  # `transform` makes the target, as by turning the image, so `preprocess` may differ.
    windows: bool = False  # The model sees patches, so `predict` runs it on each box of its input.
    whole_images: bool = False  # `decode` needs each image as it was given, so `predict` takes one at a time.
    native_size: bool = False  # The model takes any size, and evaluation takes each image at its own.
    own_size: bool = False  # Evaluation takes one image at a time, at its own size, though the model has a fixed one.


class Serving(Objective):
    """The hooks of a `Task` that an export holds or is checked by. Only `keras.ops` can go into a .keras file."""

    config: Resolved
    flip_invariant: ClassVar[bool] = False  # A mirrored image has the same labels, so --tta=flip may be used.
    framing: ClassVar[Framing] = Framing()
    _several_inputs = False  # Whether the model takes several. Set when it is built.

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        """Returns the uint8 batch that the model was evaluated on, from a uint8 batch of any one size. Traced.

        It must give what `transform(source, training=False)` gives, so override the two together.
        """
        config = self.config
        return preprocessing.fit(images, config.size, config.eval_crop or 1.0, resize_mode(self), resampling_of(config))

    def normalise(self, images: tf.Tensor) -> tf.Tensor:
        """Returns uint8 RGB images as floats, as --normalize and --channels say. Traced, in training too."""
        scale = preprocessing.normalise_grey if self.config.channels == 1 else preprocessing.normalise
        return scale(images, self.config.normalize or "unit")

    def model_inputs(self, images: tf.Tensor) -> Any:
        """Returns what the model takes, from the uint8 batch that `preprocess` gave. Traced.

        That is the normalised images, or for a model with several inputs, those that `prepare` makes of the images.
        Override it if `prepare` needs more than the images.
        """
        return _inputs_from_prepare(self, images) if self._several_inputs else self.normalise(images)

    def merge_views(self, outputs: Any) -> Any:
        """Merges --tta's views in each of the model's outputs, which is [batch, views, ...], with `keras.ops`.

        `score` and `decode` get the result in place of the model's outputs. The default is the mean.
        """
        return keras.tree.map_structure(lambda views: keras.ops.mean(views, 1), outputs)

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the export's outputs by name, from the model's raw outputs for a batch. Traced.

        `images` are those after `preprocess`, or those before it if `framing.whole_images`.
        By default a dict of tensors keeps its keys, and other sets of outputs are numbered.
        """
        tensors = tensors_of(outputs)
        if isinstance(outputs, Mapping) and len(outputs) == len(tensors):
            return dict(zip(map(str, outputs), tensors, strict=True))
        return {f"outputs_{index}" if len(tensors) > 1 else "outputs": tensor for index, tensor in enumerate(tensors)}

    def answers(self, network: Callable[[Any], Any], images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Runs the whole of an export: `preprocess`, `model_inputs`, the `network` and `decode`. Traced.

        Under `framing.whole_images`, `predict` calls it too, with a batch whose size is known to be 1.
        """
        prepared = self.preprocess(images)
        outputs = network(self.model_inputs(prepared))
        return dict(self.decode(outputs, images if self.framing.whole_images else prepared))

    def is_sound(self, found: Rows) -> bool:
        """Returns whether `decode`'s rows for one image are an answer. `predict` leaves out an image that gives NaN."""
        return not any(rows.dtype.kind not in "iu" and (rows != rows).any() for rows in found.values())

    def unrounded(self, values: np.ndarray, outputs: tf.Tensor) -> Any:
        """Returns these float32 constants of `decode` in a form that --quantize=float16 does not round."""
        if not ROUNDS_CONSTANTS.get():
            return values
        # The converter cannot know this zero, and so cannot fold the integers.
        zero = tf.minimum(tf.cast(tf.reshape(outputs, [-1])[0] > 0, tf.int32), 0)
        return tf.bitcast(np.asarray(values, np.float32).view(np.int32) + zero, tf.float32)

    def export_facts(self) -> dict[str, Any]:
        """Returns further JSON for an export's manifest, and for an ONNX file's metadata."""
        return {}

    def export_example(self, image: np.ndarray) -> np.ndarray:
        """Returns what an export is checked and calibrated on, of one image. By default that is all of it."""
        return image

    def input_steps(self, size: Size) -> tuple[str, Size]:
        """Returns how a caller brings an image to --input_size: a --resize, and the size whose centre is then cut."""
        if self.framing.native_size:
            return "pad", size
        crop = self.config.eval_crop if size == self.config.size and not self.framing.whole_images else None
        return resize_mode(self), geometry.with_margin(size, crop or 1.0)

    def difference(self, expected: Rows, actual: Rows) -> float:
        """Returns how far an export's `decode` of one image is from the checkpoint's; 1 is a wholly other answer."""
        gaps = [np.abs(1.0 * actual[name] - rows).max() / max(1, np.abs(rows).max()) for name, rows in expected.items()]
        return float(np.max(gaps))

    def accuracy_lost(self, expected: Rows, actual: Rows) -> float | None:
        """Returns how much less likely the export is to be right on one image, if the checkpoint's outputs tell."""
        return None

    def keep_all_boxes(self) -> None:
        """Makes `decode` leave out NMS, for --nonms. Called before tracing."""
        raise UsageError(f"--nonms is for detectors, and --task={self.config.task} has no NMS. Leave it out.")

    def keep_scores_from(self, threshold: float | None, *, exporting: bool = False) -> None:
        """Makes `decode` drop scores below --score_threshold. Called before tracing.

        If that is not given, `predict` passes None for the run's best threshold, and `export` does not call it.
        """


def has_several_inputs(model: keras.Model) -> bool:
    return len(getattr(model, "inputs", ())) > 1


def resize_mode(task: Serving) -> str:
    """Returns how an image of another shape meets the model's size: `crop`, `stretch` or `pad`."""
    return task.framing.resize or ("crop" if task.config.resize == "auto" else task.config.resize)


def resampling_of(config: Config) -> Resampling:
    return Resampling(config.antialias, config.interpolation or "bilinear")


def image_facts(task: Serving) -> dict[str, Any]:
    """Returns how the run prepares images, for `check` and an export's manifest."""
    facts = {name: getattr(task.config, name) for name in ("eval_crop", "mirror", "alpha", "pixel_range")}
    return {"resize": resize_mode(task), **vars(resampling_of(task.config)), **facts}


def _inputs_from_prepare(task: Serving, images: tf.Tensor) -> Any:
    """Returns what `prepare` gives the model, or raises if that depends on more than the images. Traced."""
    remedy = "Give the task a method `model_inputs(self, images)` that makes them from the images alone."
    with tf.name_scope("unknown"):  # Most `prepare`s also turn labels into targets.
        labels = tf.identity(tf.zeros([1] if is_symbolic(images) else tf.shape(images)[:1], tf.int32))
    try:
        inputs, _ = task.prepare({"image": images, "label": labels}, tf.zeros([2], tf.int64), False)
    except KeyError as error:
        raise UsageError(
            f"The task's `prepare` makes the model's inputs, and it needs {error}, which a new image lacks. {remedy}"
        ) from error
    if tf.is_symbolic_tensor(labels) and _depends_on(inputs, labels):
        raise UsageError(
            f"The task's `prepare` makes the model's inputs from labels, which a new image lacks. {remedy}"
        )
    return inputs


def _depends_on(tensors: Any, source: tf.Tensor) -> bool:
    """Returns whether the tensors are computed from the source's values, and not only from its shape."""
    seen, waiting = set(), [tensor.op for tensor in tf.nest.flatten(tensors) if tf.is_symbolic_tensor(tensor)]
    while waiting:
        if (op := waiting.pop()) not in seen and op.type not in ("Shape", "Size", "ZerosLike", "OnesLike"):
            seen.add(op)
            waiting += [tensor.op for tensor in op.inputs]
    return source.op in seen
