"""How a task gets from images to answers after training, in `predict` and in an export."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf

from ...config import Config
from ...data.transforms import Transform
from ...data.transforms.resampling import Resampling
from ...models.surgery.graph import tensors_of
from ..presentation import Rows
from . import preprocessing
from .inputs import inputs_from_prepare


class Serving:
    """The hooks of a `Task` that an export holds or is checked by. Only `keras.ops` can go into a .keras file."""

    config: Config
    native_size: ClassVar[bool]
    flip_invariant: ClassVar[bool] = False  # A mirrored image has the same labels, so --tta=flip may be used.
    own_resize: ClassVar[str | None] = None  # The only --resize that the task works with, if it leaves no choice.
    has_own_thresholds: ClassVar[bool] = False  # `keep_scores_from` is called only if --score_threshold is given.
    transform_makes_targets: ClassVar[bool] = False  # As by turning an image. `preprocess` then differs from it.
    best_threshold: float | None = None  # `predict`'s default --score_threshold, once a run has found it.
    several_inputs = False  # Whether the model takes several. Set when it is built.

    @property
    def infers_on_whole_images(self) -> bool:
        """Whether `decode` needs each image as it was given, so that `predict` runs them one at a time."""
        return self.native_size

    @property
    def resize_mode(self) -> str:
        """How an image of another shape meets the model's size: `crop`, `stretch` or `pad`."""
        return self.own_resize or ("crop" if self.config.resize == "auto" else self.config.resize)

    @property
    def resampling(self) -> Resampling:
        """The run's --antialias and --interpolation."""
        return Resampling(self.config.antialias, self.config.interpolation or "bilinear")

    def image_facts(self) -> dict[str, Any]:
        """Returns how the run prepares images, for `check` and an export's manifest."""
        facts = {name: getattr(self.config, name) for name in ("eval_crop", "mirror", "alpha", "pixel_range")}
        return {"resize": self.resize_mode, **vars(self.resampling), **facts}

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        """Traced: from a uint8 batch of any one size, returns the uint8 batch that the model was evaluated on.

        It must give what `transform(source, training=False)` gives, so override the two together.
        """
        config = self.config
        return preprocessing.fit(images, config.size, config.eval_crop or 1.0, self.resize_mode, self.resampling)

    def normalise(self, images: tf.Tensor) -> tf.Tensor:
        """Traced, in training too: from uint8 RGB images, returns floats as --normalize and --channels say."""
        scale = preprocessing.normalise_grey if self.config.channels == 1 else preprocessing.normalise
        return scale(images, self.config.normalize or "unit")

    def model_inputs(self, images: tf.Tensor) -> Any:
        """Traced: from the uint8 batch that `preprocess` gave, returns what the model takes.

        That is the normalised images, or for a model with several inputs, those that `prepare` makes of the images.
        Override it if `prepare` needs more than the images.
        """
        if self.several_inputs:
            return inputs_from_prepare(self.prepare, images)  # type: ignore[attr-defined]
        return self.normalise(images)

    def merge_views(self, outputs: Any) -> Any:
        """For --tta, in `keras.ops`: gets each of the model's outputs as [batch, views, ...], and merges the views.

        `score` and `decode` get the result in place of the model's outputs. The default is the mean.
        """
        return keras.tree.map_structure(lambda views: keras.ops.mean(views, 1), outputs)

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Traced: from the model's raw outputs for a batch, returns the export's outputs by name.

        `images` are those after `preprocess`, or those before it in a task that `infers_on_whole_images`.
        By default a dict of tensors keeps its keys, and other sets of outputs are numbered.
        """
        tensors = tensors_of(outputs)
        if isinstance(outputs, Mapping) and len(outputs) == len(tensors):
            return dict(zip(map(str, outputs), tensors, strict=True))
        return {"outputs" + f"_{index}" * (len(tensors) > 1): tensor for index, tensor in enumerate(tensors)}

    def unrounded(self, values: np.ndarray, outputs: tf.Tensor) -> Any:
        """A helper for `decode`: returns these float32 constants in a form that --quantize=float16 does not round."""
        return values

    def infer(self, network: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Traced: the whole of an export. It runs `preprocess`, `model_inputs`, the `network` and `decode`."""
        prepared = self.preprocess(images)
        return self.decode(network(self.model_inputs(prepared)), images if self.infers_on_whole_images else prepared)

    def export_facts(self) -> dict[str, Any]:
        """Returns further JSON for an export's manifest, and for an ONNX file's metadata."""
        return {}

    def difference(self, expected: Rows, actual: Rows) -> float:
        """`export` calls it with what `decode` gave for one image from the checkpoint and from the written file.

        Returns how far apart they are, on a scale where 1 is a wholly different answer.
        """
        gaps = (
            np.abs(1.0 * actual[name] - value).max() / max(1, np.abs(value).max()) for name, value in expected.items()
        )
        return float(np.max(list(gaps)))

    def window_transform(self) -> Transform | None:
        """`predict` calls it once. Return a transform that cuts out one box, to predict on each box of the input.

        None, the default, predicts on whole images.
        """
        return None

    def keep_scores_from(self, threshold: float) -> None:
        """`predict` and `export` call it with --score_threshold before `decode` is traced, to drop low scores."""

    def lift_limits(self, threshold: float) -> None:
        """`predict` calls it before `keep_scores_from`: the place to relax a limit that only fixed shapes need."""
