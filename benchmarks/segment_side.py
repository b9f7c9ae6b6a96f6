"""The peer of `--recipe=segment`: segmentation_models_pytorch's FPN on timm's ResNet-18.

It trains on CamVid's `train`, scores its `val` at the masks' own size, saves the weights, and prints one JSON object.
The images are resized once and kept in memory, and the only augmentation is the mirror.
"""

import argparse
import json
from pathlib import Path

import segmentation_models_pytorch as smp
import torch
from torch.nn import functional
from torchvision.io import decode_image
from torchvision.transforms.v2.functional import normalize, resize

BATCH_SIZE, RATE, DECAY = 8, 1e-3, 0.05
CLASSES = UNLABELLED = 11
MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def read(root: Path, split: str, size: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the normalised images at `size`, and the masks at their own."""
    paths = sorted((root / split).iterdir())
    images = torch.stack([resize(decode_image(str(path), "RGB"), size) for path in paths])
    masks = torch.cat([decode_image(str(root / f"{split}annot" / f"{path.stem}.png")) for path in paths])
    return normalize(images / 255, MEAN, DEVIATION), masks


def train(model: torch.nn.Module, images: torch.Tensor, masks: torch.Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps, pct_start=0.1)
    masks = functional.interpolate(masks[:, None], images.shape[2:], mode="nearest-exact")
    order = torch.utils.data.RandomSampler(images, num_samples=steps * BATCH_SIZE)
    for rows in torch.utils.data.BatchSampler(order, BATCH_SIZE, drop_last=False):
        mirrored = torch.rand(len(rows), 1, 1, 1) < 0.5
        inputs, truth = (torch.where(mirrored, part.flip(3), part) for part in (images[rows], masks[rows]))
        optimizer.zero_grad()
        logits = model(inputs.contiguous(memory_format=torch.channels_last))
        functional.cross_entropy(logits, truth[:, 0].long(), ignore_index=UNLABELLED).backward()
        optimizer.step()
        schedule.step()


@torch.inference_mode()
def evaluate(model: torch.nn.Module, images: torch.Tensor, masks: torch.Tensor) -> dict[str, float]:
    counts = torch.zeros((CLASSES + 1) * CLASSES, dtype=torch.long)
    for image, truth in zip(images, masks, strict=True):
        found = functional.interpolate(model(image[None]), truth.shape, mode="bilinear")[0].max(0).indices
        counts += (truth.long() * CLASSES + found).flatten().bincount(minlength=len(counts))
    confusion = counts.view(-1, CLASSES)[:UNLABELLED]
    hits = confusion.diag()
    iou = hits / (confusion.sum(0) + confusion.sum(1) - hits)
    return {"miou": iou.nanmean().item(), "pixel_accuracy": (hits.sum() / confusion.sum()).item()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--camvid", type=Path, required=True)
    parser.add_argument("--image_size", required=True, help="HxW")
    parser.add_argument("--train_for", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, required=True)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    size = [int(side) for side in flags.image_size.split("x")]
    model = smp.FPN("tu-resnet18.a1_in1k", encoder_weights=True, classes=CLASSES).to(memory_format=torch.channels_last)
    train(model, *read(flags.camvid, "train", size), flags.train_for)
    torch.save(model.state_dict(), flags.checkpoint)
    print(json.dumps({"val": evaluate(model.eval(), *read(flags.camvid, "val", size))}))


if __name__ == "__main__":
    main()
