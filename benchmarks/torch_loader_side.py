"""Serves torchvision's `ImageFolder` loader to `turns`: a worker a core, kept alive, with its usual transforms."""

import argparse
import os
from typing import Any

from turns import Side, serve


def build(flags: argparse.Namespace) -> tuple[dict[str, Side], dict[str, Any]]:
    import torch
    import torchvision
    from torchvision import transforms

    def side(*crop: object) -> Side:
        # Bytes, as ours gives: normalising is left to the device.
        steps = transforms.Compose([*crop, transforms.RandomHorizontalFlip(), transforms.PILToTensor()])
        images = torchvision.datasets.ImageFolder(flags.folder, steps)
        endless = torch.utils.data.RandomSampler(images, num_samples=10**9)
        workers = len(os.sched_getaffinity(0))
        batches = iter(torch.utils.data.DataLoader(images, flags.batch_size, sampler=endless, num_workers=workers))
        return lambda count: [next(batches).clear() for _ in range(count)]

    sides = {
        "resized_crop": side(transforms.RandomResizedCrop(224)),
        "crop": side(transforms.Resize(256), transforms.RandomCrop(224)),
    }
    return sides, {"torch": torch.__version__, "torchvision": torchvision.__version__}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", required=True)
    parser.add_argument("--batch_size", type=int, required=True)
    serve(lambda: build(parser.parse_args()))
