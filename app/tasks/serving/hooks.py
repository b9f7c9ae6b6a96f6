"""How a task gets from images to answers after training, in `predict` and in an export."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import tensorflow as tf

from ...config import Config
from ...data.transforms import Transform
from ..presentation import Rows
from . import preprocessing


class Serving:
    """The hooks of a `Task` that an export holds or is checked by. Only `keras.ops` can go into a .keras file."""

    config: Config
    native_size: ClassVar[bool]

    def preprocess(self, images: tf.Tensor) -> tf.Tensor:
        """Traced: from a uint8 batch of any one size, returns the uint8 batch that the model was evaluated on.

        It must give what `transform(source, training=False)` gives, so override the two together.
        """
        return preprocessing.fit(images, self.config.size, self.config.eval_crop or 1.0)

    def normalise(self, images: tf.Tensor) -> tf.Tensor:
        """Traced, in training too: from uint8 images, returns the model's float inputs, scaled as --normalize says."""
        return preprocessing.normalise(images, self.config.normalize or "unit")

    def decode(self, outputs: tf.Tensor, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Traced: from the model's raw outputs for a batch, returns the export's outputs by name.

        `images` are those after `preprocess`, or those before it in a task of `native_size`.
        """
        return {"outputs": outputs}

    def infer(self, network: Callable[[tf.Tensor], tf.Tensor], images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Traced: the whole of an export. It runs `preprocess`, `normalise`, the `network` and `decode` on a batch."""
        prepared = self.preprocess(images)
        return self.decode(network(self.normalise(prepared)), images if self.native_size else prepared)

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
        """`predict` calls it with --score_threshold before `decode` is traced, for a task that drops low scores."""
