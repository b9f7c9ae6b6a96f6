"""PyTorch's side of the step benchmarks: the work of `engine_side.py`, at PyTorch's usual best settings.

Those are channels last, autocast, the fused optimizer, and on a GPU cuDNN's autotuner and TF32.
"""

import argparse
import ctypes
from typing import Any

import torch
import torchvision
import turns

CLASSES, LEARNING_RATE, MOMENTUM = 1000, 1e-3, 0.9
AUTOCAST = {"float32": None, "mixed_bfloat16": torch.bfloat16, "mixed_float16": torch.float16}
TIMM_NAMES = {
    "keras:ConvNeXtTiny": "convnext_tiny",
    "mobilenet_v3_small": "mobilenetv3_small_100",
    "mobilenet_v3_large": "mobilenetv3_large_100",
}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks, as tcmalloc and TensorFlow do. Fresh pages can take a third of a CPU step."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, -1)


def make_model(name: str, image_size: int) -> torch.nn.Module:
    if name.startswith("resnet"):
        return torchvision.models.get_model(name, num_classes=CLASSES, zero_init_residual=True)
    import timm  # The ResNets' benchmarks run without it.

    if name == "vit_small":
        return timm.create_model("vit_small_patch16_224", num_classes=CLASSES, img_size=image_size)
    return timm.create_model(TIMM_NAMES.get(name, name), num_classes=CLASSES)


def make_side(name: str, image_size: int, batch_size: int, precision: str, device: str, mode: str) -> turns.Side:
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        torch.set_float32_matmul_precision("high")
    torch.manual_seed(0)
    model = make_model(name, image_size).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, fused=True)
    scaler = torch.amp.GradScaler(device, enabled=precision == "mixed_float16")
    images = torch.randint(256, (batch_size, image_size, image_size, 3), dtype=torch.uint8, device=device)
    labels = torch.randint(CLASSES, (batch_size,), device=device)

    def batch_loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, AUTOCAST[precision], enabled=precision != "float32"):
            return torch.nn.functional.cross_entropy(model(images.permute(0, 3, 1, 2) / 127.5 - 1), labels)

    forward = batch_loss if mode == "eager" else torch.compile(batch_loss, mode=None if mode == "compile" else mode)

    def run(steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            scaler.scale(forward(images, labels)).backward()
            scaler.step(optimizer)
            scaler.update()
        if device == "cuda":
            torch.cuda.synchronize()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "precisions", "device", "mode"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("image_size", "batch_size"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--malloc", default="stock", choices=["keep", "stock"])
    flags = parser.parse_args()
    if flags.malloc == "keep":
        keep_freed_memory()

    def build() -> tuple[dict[str, turns.Side], dict[str, Any]]:
        sides = {
            precision: make_side(flags.model, flags.image_size, flags.batch_size, precision, flags.device, flags.mode)
            for precision in flags.precisions.split(",")
        }
        facts = {"version": torch.__version__, "mode": flags.mode, "malloc": flags.malloc}
        return sides, facts | {"threads": torch.get_num_threads()}

    turns.serve(build)


if __name__ == "__main__":
    main()
