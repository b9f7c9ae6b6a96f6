"""How other libraries name a network's weights and order their axes."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .positions import TABLE, TOKENS

Tensors = dict[str, np.ndarray]


class TimmLayout:
    """The layout of networks whose layers carry timm's names, with underscores for dots. Families extend it."""

    RENAMES: ClassVar[Mapping[str, str]] = {}  # Regular expressions that turn transformers' keys into timm's, in turn.

    def convert(self, tensors: Tensors) -> Tensors:
        """Returns one tensor for each of our weights, under timm's key for it."""
        return {self._renamed(key): array for key, array in tensors.items()}

    def antialiases(self, tensors: Tensors) -> bool:
        """Returns whether the library that wrote these tensors antialiases a table of positions as it resizes it."""
        return False

    def arrange(self, key: str, array: np.ndarray) -> np.ndarray:
        """Returns the tensor with its axes in Keras's order."""
        if key.endswith(".embeddings"):
            return array
        if array.ndim == 4 and ".conv_dw." in key:
            return array.transpose(2, 3, 0, 1)
        return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T

    def _renamed(self, key: str) -> str:
        for pattern, replacement in self.RENAMES.items():
            key = re.sub(pattern, replacement, key)
        return key


class ResNetLayout(TimmLayout):
    RENAMES: ClassVar = {
        r"^resnet\.": "",
        r"^classifier\.1\.": "fc.",
        r"^embedder\.embedder\.convolution": "conv1",
        r"^embedder\.embedder\.normalization": "bn1",
        r"\.shortcut\.convolution": ".downsample.0",
        r"\.shortcut\.normalization": ".downsample.1",
        **{rf"^encoder\.stages\.{n}\.layers": f"layer{n + 1}" for n in range(8)},
        **{rf"\.layer\.{n}\.convolution": f".conv{n + 1}" for n in range(3)},
        **{rf"\.layer\.{n}\.normalization": f".bn{n + 1}" for n in range(3)},
    }


class ConvNeXtLayout(TimmLayout):
    RENAMES: ClassVar = {
        r"^convnext\.(encoder\.)?|^encoder\.": "",
        r"^embeddings\.patch_embeddings": "stem.0",
        r"^embeddings\.layernorm": "stem.1",
        r"^layernorm": "head.norm",
        r"^head\.fc": "fc",
        r"\.downsampling_layer\.": ".downsample.",
        r"\.layers\.": ".blocks.",
        r"\.dwconv\.": ".conv_dw.",
        r"\.layernorm\.": ".norm.",
        r"\.pwconv": ".mlp.fc",
        r"\.(layer_scale_parameter|gamma)$": ".ls.embeddings",
    }

    def arrange(self, key: str, array: np.ndarray) -> np.ndarray:
        if key.endswith(".embeddings"):
            return array[None]
        if array.shape[2:] == (1, 1) and ".mlp." in key:  # The smallest networks hold dense layers as convolutions.
            array = array[:, :, 0, 0]
        return super().arrange(key, array)


class MobileNetV3Layout(TimmLayout):
    def arrange(self, key: str, array: np.ndarray) -> np.ndarray:
        is_dense = key == "conv_head.weight" and array.shape[2:] == (1, 1)  # It follows the global pool.
        return super().arrange(key, array[:, :, 0, 0] if is_dense else array)


@dataclass(frozen=True)
class ViTLayout(TimmLayout):
    """A ViT's layout. `grid` is the rows and columns of the file's table of positions, which is square by default."""

    grid: tuple[int, int] | None = None

    RENAMES: ClassVar = {
        r"^(vit|deit|dinov2|dinov2_with_registers)\.": "",
        r"^embeddings\.": "",
        r"^patch_embeddings\.projection": "patch_embed.proj",
        r"^position_embeddings$": "pos_embed",
        r"^distillation_token$": "dist_token",
        r"^register_tokens$": "reg_token",
        r"^layernorm\.": "norm.",
        r"^(cls_)?classifier\.": "head.",
        r"^distillation_classifier\.": "head_dist.",
        r"^encoder\.layer\.": "blocks.",
        r"\.layernorm_before\.": ".norm1.",
        r"\.layernorm_after\.": ".norm2.",
        r"\.attention\.attention\.": ".attn.",
        r"\.attention\.output\.dense\.": ".attn.proj.",
        r"\.intermediate\.dense\.": ".mlp.fc1.",
        r"\.output\.dense\.": ".mlp.fc2.",
        r"\.(?:layer_scale|ls)(\d)\.(lambda1|gamma)$": r".ls\1.embeddings",
    }
    UNUSED: ClassVar = ("mask_token", "pooler.")  # Neither is on the way from an image to its class.

    def antialiases(self, tensors: Tensors) -> bool:
        return any(key == "pos_embed" or key.endswith("register_tokens") for key in tensors)

    def convert(self, tensors: Tensors) -> Tensors:
        tensors = {key: array for key, array in super().convert(tensors).items() if not key.startswith(self.UNUSED)}
        for key in list(tensors):
            if ".attn.query." in key:
                parts = [tensors.pop(key.replace("query", part)) for part in ("query", "key", "value")]
                tensors[key.replace("query", "qkv")] = np.concatenate(parts)
            elif key.endswith(".embeddings"):
                tensors[key] = tensors[key][None]
        if "head_dist.weight" in tensors:  # The mean of two heads is one head on both tokens.
            tensors["head.weight"] = np.hstack([tensors["head.weight"], tensors.pop("head_dist.weight")]) / 2
            tensors["head.bias"] = (tensors["head.bias"] + tensors.pop("head_dist.bias")) / 2
        if tensors.keys() >= {"cls_token", "pos_embed"}:
            tokens = [tensors.pop(key)[0] for key in ("cls_token", "dist_token", "reg_token") if key in tensors]
            tensors |= self._tables(np.concatenate(tokens), tensors.pop("pos_embed")[0])
        return tensors

    def _tables(self, tokens: np.ndarray, positions: np.ndarray) -> Tensors:
        """Returns our two tables. A token and its position are only ever used as a sum, so we keep the sum."""
        rows, columns = self.grid or (math.isqrt(len(positions)),) * 2
        of_tokens = len(positions) - rows * columns
        if not 0 <= of_tokens <= len(tokens):
            raise ValueError(f"its {len(positions)} positions are not those of {rows}×{columns} patches")
        tokens[:of_tokens] += positions[:of_tokens]
        return {f"{TOKENS}.embeddings": tokens, f"{TABLE}.embeddings": positions[of_tokens:].reshape(rows, -1)}


LAYOUTS = {
    "vit": ViTLayout(),
    "convnext": ConvNeXtLayout(),
    "resnet": ResNetLayout(),
    "mobilenet_v3": MobileNetV3Layout(),
}
