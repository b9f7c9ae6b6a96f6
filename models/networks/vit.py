"""The vision transformer, with DeiT's and DINOv2's variants. Layers carry timm's names, with underscores for dots."""

import keras
from keras import KerasTensor, layers, ops

from ..families.architectures import ViT
from ..families.positions import TABLE, TOKENS
from ..spec import InputShape
from ..surgery.tuning import in_previous_block
from .blocks import classifier, drop_rates, fixed_size, learned, mlp, patches, residual, small_normal


def build(vit: ViT, name: str, input_shape: InputShape, num_outputs: int, stochastic_depth: float = 0) -> keras.Model:
    """Builds a ViT. Pixels to the right of and below the last whole patch are not seen, as in PyTorch."""
    fixed_size(input_shape, name, vit.patch)
    images = keras.Input(input_shape, name="images")
    x = _embed(images, vit)
    for index, rate in enumerate(drop_rates(stochastic_depth, vit.depth)):
        block = f"blocks_{index}"
        branch = _attention(_norm(vit, f"{block}_norm1")(x), vit, f"{block}_attn")
        x = residual(x, branch, vit.layer_scale, rate, block, "1")
        branch = mlp(in_previous_block(_norm(vit, f"{block}_norm2"))(x), vit.mlp_width, f"{block}_mlp")
        x = residual(x, branch, vit.layer_scale, rate, block, "2")
    features = _pool(in_previous_block(_norm(vit, "norm"))(x), vit)
    return classifier(images, features, num_outputs, name, kernel_initializer=small_normal())


def _embed(images: KerasTensor, vit: ViT) -> KerasTensor:
    x = patches(images, vit.width, vit.patch, "patch_embed_proj")
    _, rows, columns, width = x.shape
    x = ops.reshape(x, (-1, rows * columns, width))
    x += ops.reshape(learned(x, rows, columns * width, small_normal(), TABLE), (1, rows * columns, width))
    tokens = ops.zeros_like(x[:, :1]) + learned(x, vit.tokens, width, small_normal(), TOKENS)
    return ops.concatenate([tokens, x], 1)


def _attention(x: KerasTensor, vit: ViT, name: str) -> KerasTensor:
    _, length, width = x.shape
    qkv = layers.Dense(3 * width, use_bias=vit.qkv_bias, kernel_initializer=small_normal(), name=f"{name}_qkv")(x)
    query, key, value = ops.split(ops.reshape(qkv, (-1, length, 3 * vit.heads, width // vit.heads)), 3, 2)
    mixed = ops.reshape(ops.dot_product_attention(query, key, value), (-1, length, width))
    return layers.Dense(width, kernel_initializer=small_normal(), name=f"{name}_proj")(mixed)


def _pool(x: KerasTensor, vit: ViT) -> KerasTensor:
    if vit.pool == "token":
        return x[:, 0]
    second = x[:, 1] if vit.pool == "two_tokens" else ops.mean(x[:, vit.tokens :], 1)
    return layers.Concatenate(name="pool")([x[:, 0], second])


def _norm(vit: ViT, name: str) -> layers.Layer:
    return layers.LayerNormalization(epsilon=vit.epsilon, name=name)
