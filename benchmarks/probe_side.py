"""The peer of `--recipe=probe`: transformers' DINOv2-small runs once, and PyTorch trains a linear head on its features.

It does the recipe's work with the recipe's settings, saves the head, and prints one JSON object.
"""

import argparse
import json
from pathlib import Path

import torch
import transformers
from torchvision import datasets, transforms

STEPS, BATCH_SIZE, RATE, L2 = 1000, 64, 2e-3, 0.05
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@torch.inference_mode()
def embed(backbone: torch.nn.Module, folder: Path, side: int, part_size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The class token beside the mean patch, which is what transformers' own classifier takes, and the labels."""
    steps = [transforms.Resize(side), transforms.CenterCrop(side), transforms.ToTensor()]
    photos = datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.Normalize(MEAN, DEVIATION)]))
    rows = []
    for pixels, _ in torch.utils.data.DataLoader(photos, part_size):
        tokens = backbone(pixel_values=pixels).last_hidden_state
        rows.append(torch.hstack([tokens[:, 0], tokens[:, 1:].mean(1)]))
    return torch.vstack(rows), torch.tensor(photos.targets)


def fit(features: torch.Tensor, labels: torch.Tensor) -> torch.nn.Linear:
    head = torch.nn.Linear(features.shape[1], len(labels.unique()))
    adam = torch.optim.Adam(head.parameters(), RATE)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, STEPS)
    order = list(torch.utils.data.RandomSampler(labels, num_samples=STEPS * BATCH_SIZE))
    for chosen in torch.tensor(order).view(STEPS, BATCH_SIZE):
        loss = torch.nn.functional.cross_entropy(head(features[chosen]), labels[chosen])
        (loss + L2 * head.weight.square().sum()).backward()
        adam.step()
        adam.zero_grad()
        cosine.step()
    return head


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flowers", type=Path, required=True)
    parser.add_argument("--image_size", type=int, required=True)
    parser.add_argument("--part_size", type=int, default=32)
    parser.add_argument("--checkpoint", type=Path, required=True)
    flags = parser.parse_args()
    torch.manual_seed(0)
    backbone = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").eval()
    train, val = (embed(backbone, flags.flowers / name, flags.image_size, flags.part_size) for name in ("train", "val"))
    head = fit(*(tensor.clone() for tensor in train))  # Autograd takes no tensor that was made in inference mode.
    torch.save(head.state_dict(), flags.checkpoint)
    with torch.inference_mode():
        print(json.dumps({"val": {"accuracy": head(val[0]).argmax(1).eq(val[1]).float().mean().item()}}))


if __name__ == "__main__":
    main()
