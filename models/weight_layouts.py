"""How other libraries name a network's weights and order their axes."""

import numpy as np


class TimmLayout:
    """For networks whose layers carry timm's names, with underscores for dots. Another family overrides a method."""

    HEADS = ("fc", "classifier")

    def locate(self, key: str) -> tuple[str, str]:
        """From a tensor's key in the file to the name of our layer, and PyTorch's name for the weight in it."""
        layer, _, weight = key.removeprefix("features.").rpartition(".")
        return "head" if layer in self.HEADS else layer.replace(".", "_"), weight

    def arrange(self, key: str, array: np.ndarray) -> np.ndarray:
        """The tensor with its axes in Keras's order."""
        return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T
