"""Whether the user's code still builds the network that a checkpoint's weights were trained in.

A checkpoint stores some of the outputs that its weights gave for made-up inputs. So an edit is found in any form and
in any file, and one that leaves the function alone, such as a new name or another dropout rate, passes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..engine.network.network import Network
from ..errors import UsageError
from ..models.catalog import is_user_code
from ..models.surgery.graph import all_layers, made_up_inputs
from ..models.weights.loading import refresh_normalization
from ..tasks import Task
from ..tasks.base import overrides
from .network.model import build_network
from .resolve import variant

KEY, KEPT_VALUES = "outputs", 32
TOLERANCE, TOLERANCE_IN_16_BITS = 1e-3, 0.1  # As a share of the largest value.


class NetworkCheck:
    """Records and verifies the outputs of the `model` that `task` built. `weights` are in its order, on the host."""

    def __init__(self, task: Task, model: keras.Model) -> None:
        config = self._config = task.config
        self._is_needed = is_user_code(config.model) or overrides(task, "build_model")
        self._repeats: bool | None = None
        # Outputs are compared closely, so every command takes them in float32, and with nothing frozen.
        self._is_twin = self._is_needed and bool(config.precision != "float32" or config.freeze or config.freeze_bn)
        self._model = build_network(variant(task, precision="float32")) if self._is_twin else model

    def record(self, weights: Sequence[Any]) -> dict[str, Any]:
        """Returns the outputs for a checkpoint's note: none for a built-in network, or one that evaluates at random."""
        outputs = self._outputs(weights) if self._is_needed else None
        if outputs is not None and self._repeats is None:
            self._repeats = self._agree(outputs, self._outputs(weights))
        return {KEY: outputs.tolist()} if outputs is not None and self._repeats else {}

    def verify(self, weights: Sequence[Any], note: Mapping[str, Any], remedy: str) -> None:
        """Raises if the model's outputs differ from those that the checkpoint's note stores."""
        if KEY in note and not self._agree(np.array(note[KEY]), self._outputs(weights)):
            config = self._config
            code = config.model if is_user_code(config.model) else config.task
            raise UsageError(
                f"{code} no longer builds the network that the run trained: the same weights give other outputs. "
                f"Undo the change to the code, or {remedy}."
            )

    def _outputs(self, weights: Sequence[Any]) -> np.ndarray | None:
        model, scale = self._model, 255.0 if self._config.normalize == "none" else 1.0
        with tf.device("CPU:0"):
            values = [tf.constant(np.asarray(value)) for value in weights]
            if self._is_twin:
                model.set_weights(values)
                refresh_normalization(model)
            try:
                outputs = Network(model)(values, made_up_inputs(model, scale)).outputs
            except Exception:  # Made-up inputs need not suit it.
                return None
        rows = [np.asarray(output, np.float32).ravel() for output in tf.nest.flatten(outputs)]
        picks = [row[np.linspace(0, len(row) - 1, min(len(row), KEPT_VALUES), dtype=int)] for row in rows]
        kept = np.concatenate(picks)
        return kept if np.isfinite(kept).all() else None

    def _agree(self, before: np.ndarray, now: np.ndarray | None) -> bool:
        is_coarse = any("16" in str(layer.compute_dtype) for layer in all_layers(self._model))
        allowed = (TOLERANCE_IN_16_BITS if is_coarse else TOLERANCE) * np.abs(before).max() + 1e-6
        return now is not None and now.shape == before.shape and bool(np.abs(now - before).max() <= allowed)
