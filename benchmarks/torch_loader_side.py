"""Serves torchvision's `ImageFolder` loader to `turns`, at its best, with each of its two decoders."""

import argparse
import multiprocessing
import os
from typing import Any

from turns import Side, serve


def build(flags: argparse.Namespace) -> tuple[dict[str, Side], dict[str, Any]]:
    """The sides are named `pillow` and `decode_jpeg`. Each has a worker a core, and antialiases as ours does."""
    import PIL
    import torch
    import torchvision
    from torchvision import io
    from torchvision.transforms import v2

    def side(load: Any, *to_tensor: Any) -> Side:
        crop = [v2.RandomResizedCrop(224)]
        if flags.augment == "crop":
            crop = [v2.Resize(256), v2.RandomCrop(224)]
        more = [v2.RandAugment()] if flags.augment == "randaugment" else []
        steps = v2.Compose([*crop, v2.RandomHorizontalFlip(), *more, *to_tensor])
        # Bytes, as ours gives: normalising is left to the device. Channels last, as they lie, make the batch a copy.
        images = torchvision.datasets.ImageFolder(
            flags.folder, lambda image: steps(image).permute(1, 2, 0), loader=load
        )
        endless = torch.utils.data.RandomSampler(images, num_samples=10**9)
        workers = len(os.sched_getaffinity(0))
        batches = iter(torch.utils.data.DataLoader(images, flags.batch_size, sampler=endless, num_workers=workers))
        return lambda count: [next(batches).clear() for _ in range(count)]

    sides = {
        "pillow": side(torchvision.datasets.folder.pil_loader, v2.PILToTensor()),
        "decode_jpeg": side(lambda path: io.decode_jpeg(io.read_file(path), io.ImageReadMode.RGB)),
    }
    versions = {"torch": torch.__version__, "torchvision": torchvision.__version__, "pillow": PIL.__version__}
    processes = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    return sides, {"versions": versions, "processes": processes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", required=True)
    parser.add_argument("--batch_size", type=int, required=True)
    parser.add_argument("--augment", choices=("resized_crop", "crop", "randaugment"), required=True)
    serve(lambda: build(parser.parse_args()))
