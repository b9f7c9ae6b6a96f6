"""The families of networks that a few numbers describe. Importing this file does not import TensorFlow.

A field's name is a key of `--model_option`, and is stored with runs: it may not be renamed, nor its default changed.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, get_args

from ..errors import ModelError

Counts = tuple[int, ...]
Pool = Literal["token", "token_and_mean", "two_tokens"]
MOST_BLOCKS, MOST_PARAMETERS = 256, 2_500_000_000  # A ViT-G has 48, and 1.8 billion.


def _is_count(value: Any) -> bool:
    return type(value) is int and 1 <= value <= 2**16


# By an option's annotation: the test of its value, and how to ask for a good one.
OPTION_TYPES: dict[str, tuple[Callable[[Any], Any], str]] = {
    "int": (_is_count, "a whole number above 0"),
    "float": (lambda value: type(value) in (int, float) and 0 <= value < math.inf, "a number that is not negative"),
    "bool": (lambda value: type(value) is bool, "true or false"),
    "Counts": (lambda value: type(value) is tuple and value and all(map(_is_count, value)), "a list such as [2,2,6,2]"),
    "Pool": (get_args(Pool).__contains__, f"one of {', '.join(get_args(Pool))}"),
}


@dataclass(frozen=True)
class Architecture:
    """The base of the families. Each has its builder in `networks/`."""

    FAMILY: ClassVar[str]
    HAS_BRANCHES: ClassVar[bool] = True  # Residual ones, which stochastic depth can drop.

    def __post_init__(self) -> None:
        for option in dataclasses.fields(self):
            fits, wanted = OPTION_TYPES[str(option.type)]
            if not fits(value := getattr(self, option.name)):
                raise ModelError(f"A {self.FAMILY}'s {option.name} cannot be {value!r}. Give {wanted}.")

    def _check_size(self, blocks: int, parameters: int) -> None:
        if blocks > MOST_BLOCKS or parameters > MOST_PARAMETERS:
            size = f"{blocks:,} blocks" if blocks > MOST_BLOCKS else f"about {parameters:,} parameters"
            raise ModelError(
                f"This {self.FAMILY} would have {size}, and the limits are {MOST_BLOCKS} blocks and "
                f"{MOST_PARAMETERS:,} parameters. Correct --model_option."
            )

    def options(self) -> dict[str, Any]:
        """Returns the fields, as JSON holds them."""
        return {name: list(value) if type(value) is tuple else value for name, value in vars(self).items()}

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Returns a copy with these fields changed, and refuses an unknown one."""
        if unknown := sorted(options.keys() - vars(self).keys()):
            remedy = f"Its options are {', '.join(vars(self))}." if vars(self) else "It has none."
            raise ModelError(f"--model_option={unknown[0]} is not an option of a {self.FAMILY}. {remedy}")
        changes = {name: tuple(value) if type(value) is list else value for name, value in options.items()}
        return dataclasses.replace(self, **changes)


@dataclass(frozen=True)
class ViT(Architecture):
    """A vision transformer. `tokens` counts the class token, and DeiT's distillation token or DINOv2's registers.

    The head sees what `pool` says: the class token, that beside the mean patch (DINOv2), or the first two (DeiT).
    `layer_scale` is the first value of a learned factor on each branch; with 0 there is none.
    """

    FAMILY = "vit"

    width: int = 768
    depth: int = 12
    heads: int = 12
    mlp_ratio: float = 4
    patch: int = 16
    tokens: int = 1
    pool: Pool = "token"
    layer_scale: float = 0
    qkv_bias: bool = True
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads:
            raise ModelError(f"A vit's {self.heads} heads cannot share a width of {self.width}. Give a multiple.")
        if self.pool == "two_tokens" and self.tokens < 2:
            raise ModelError("A vit with pool=two_tokens needs tokens=2 or more.")
        if not _is_count(self.mlp_width):
            raise ModelError(f"A vit's mlp_ratio cannot be {self.mlp_ratio}. The usual one is 4.")
        block = self.width * (4 * self.width + 2 * self.mlp_width)
        self._check_size(self.depth, self.depth * block + 3 * self.width * self.patch**2)

    @property
    def mlp_width(self) -> int:
        return int(self.width * self.mlp_ratio + 1e-6)  # A ratio that was found by division may fall just short.


@dataclass(frozen=True)
class ConvNeXt(Architecture):
    """A ConvNeXt. `layer_scale` is as in a ViT. `epsilon` is that of the last norm; the others have 1e-6."""

    FAMILY = "convnext"

    widths: Counts = (96, 192, 384, 768)
    depths: Counts = (3, 3, 9, 3)
    patch: int = 4
    layer_scale: float = 1e-6
    epsilon: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.widths) != len(self.depths):
            raise ModelError("A convnext's widths and depths must each have one number for each stage.")
        weights = (8 * depth * width**2 for depth, width in zip(self.depths, self.widths, strict=True))
        self._check_size(sum(self.depths), sum(weights))


@dataclass(frozen=True)
class ResNet(Architecture):
    FAMILY = "resnet"

    depths: Counts = (3, 4, 6, 3)
    bottleneck: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        weights = (17 * depth * (64 * 2**stage) ** 2 for stage, depth in enumerate(self.depths))
        self._check_size(sum(self.depths), sum(weights))


@dataclass(frozen=True)
class DenseNet161(Architecture):
    FAMILY = "densenet"
    HAS_BRANCHES = False


@dataclass(frozen=True)
class MobileNetV3(Architecture):
    """A MobileNetV3, Large or Small. `width` is a factor on its numbers of channels."""

    FAMILY = "mobilenet_v3"

    large: bool = True
    width: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_size(0, int(4_000_000 * min(self.width, 1e6) ** 2))


@dataclass(frozen=True)
class EfficientNet(Architecture):
    """An EfficientNet. `width` and `depth` are factors on B0's numbers of channels and of blocks."""

    FAMILY = "efficientnet"

    width: float = 1
    depth: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        width, depth = min(self.width, 1e6), min(self.depth, 1e6)
        self._check_size(int(16 * depth), int(4_000_000 * width**2 * max(depth, 0.5)))


FAMILIES: dict[str, Architecture] = {
    kind.FAMILY: kind() for kind in (ViT, ConvNeXt, ResNet, DenseNet161, MobileNetV3, EfficientNet)
}
