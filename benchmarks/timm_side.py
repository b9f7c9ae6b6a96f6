"""The peer of `finetune` and `distil`: the recipe's work with its settings, on timm. It prints one JSON object.

Images are decoded once and kept, the network is channels last, AdamW is fused, and freed memory is reused.
Given --teacher but no --unlabelled, it only fits the probe's head, and saves it there.
"""

import argparse
import json
import math
import re
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from timm.optim import create_optimizer_v2
from torch.nn import functional
from torch_side import keep_freed_memory
from torchvision.io import decode_image
from torchvision.transforms import v2

NORMALISE = v2.Compose(
    [v2.ToDtype(torch.float32, scale=True), v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)
TEACHER_PART = 16
DINO_NAMES = {  # From transformers' names to timm's.
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.cls": "cls",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def labelled(folder: Path) -> tuple[list[Path], torch.Tensor]:
    files = sorted(folder.glob("*/*"))
    classes = sorted({file.parent.name for file in files})
    return files, torch.tensor([classes.index(file.parent.name) for file in files])


def decoded(files: list[Path]) -> list[torch.Tensor]:
    return [decode_image(str(file), "RGB") for file in files]


def as_batch(images: list[torch.Tensor]) -> torch.Tensor:
    return NORMALISE(torch.stack(images).contiguous(memory_format=torch.channels_last))


def dinov2(side: int) -> torch.nn.Module:
    """Returns timm's DINOv2-small, with the weights that our probe has."""
    model = timm.create_model("vit_small_patch14_dinov2", img_size=side).eval()
    weights = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors"))
    for pattern, name in DINO_NAMES.items():
        weights = {re.sub(pattern, name, key): value for key, value in weights.items()}
    for key in [key for key in model.state_dict() if ".qkv." in key]:
        parts = (key.replace("attn.qkv", f"attention.attention.{part}") for part in ("query", "key", "value"))
        weights[key] = torch.cat([weights[part] for part in parts])
    weights["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], list(model.patch_embed.grid_size))
    model.load_state_dict({key: weights[key] for key in model.state_dict()})
    return model


@torch.no_grad()
def features(images: list[torch.Tensor], side: int) -> torch.Tensor:
    """Returns each image's class token beside its mean patch."""
    model, fit = dinov2(side), v2.Compose([v2.Resize(side), v2.CenterCrop(side)])
    rows = []
    for start in range(0, len(images), TEACHER_PART):
        tokens = model.forward_features(as_batch([fit(image) for image in images[start : start + TEACHER_PART]]))
        rows.append(torch.hstack([tokens[:, 0], tokens[:, 1:].mean(1)]))
    return torch.vstack(rows)


def probe(rows: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    """Returns the head that minimises the probe recipe's loss."""
    head = torch.nn.Linear(rows.shape[1], len(labels.unique()))
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        (value := functional.cross_entropy(head(rows), labels) + 0.05 * head.weight.square().sum()).backward()
        return value

    optimizer.step(loss)
    return head.state_dict()


@torch.inference_mode()
def accuracy(model: torch.nn.Module, images: list[torch.Tensor], labels: torch.Tensor) -> float:
    model.eval()
    found = torch.cat([model(as_batch(images[start : start + 32])).argmax(1) for start in range(0, len(images), 32)])
    model.train()
    return found.eq(labels).float().mean().item()


def train(
    flags: argparse.Namespace, images: list[torch.Tensor], labels: torch.Tensor, answers: torch.Tensor | None
) -> float:
    """Trains and saves the model, and returns its last accuracy. `labels` are those of the first of the `images`."""
    recipe = argparse.Namespace(**flags.settings)
    side, size, heat = recipe.image_size[0], recipe.batch_size, recipe.temperature

    def steps_in(length: str) -> int:
        return int(float(length[:-2]) * len(images) / size) if length.endswith("ep") else int(length)

    steps, warmup, eval_every = map(steps_in, (recipe.train_for, recipe.warmup, recipe.eval_every))
    model = timm.create_model(flags.model, pretrained=True, num_classes=len(labels.unique()))
    torch.nn.init.zeros_(model.get_classifier().weight)
    model = model.to(memory_format=torch.channels_last)
    decay = recipe.layer_decay if recipe.layer_decay < 1 else None
    optimizer = create_optimizer_v2(model, "adamw", 1, recipe.weight_decay, layer_decay=decay, fused=True)
    vary = v2.Compose([v2.RandomResizedCrop(side, (recipe.min_crop_area, 1)), v2.RandomHorizontalFlip()])
    centre = v2.Compose([v2.Resize(round(side / 0.875)), v2.CenterCrop(side)])
    val_files, val_labels = labelled(flags.val)
    val, best = [centre(image) for image in decoded(val_files)], -1.0
    shares = torch.where(torch.arange(len(images)) < len(labels), recipe.teacher_weight, 1.0)
    labels = functional.pad(labels, (0, len(images) - len(labels)))
    order = torch.tensor(list(torch.utils.data.RandomSampler(images, num_samples=steps * size))).view(steps, size)
    for step, rows in enumerate(order, 1):
        rate = step / warmup if step <= warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        for group in optimizer.param_groups:
            group["lr"] = recipe.learning_rate * rate * group.get("lr_scale", 1)
        logits = model(as_batch([vary(images[row]) for row in rows]))
        loss = functional.cross_entropy(logits, labels[rows], reduction="none", label_smoothing=recipe.label_smoothing)
        if answers is not None:
            taught = functional.cross_entropy(logits / heat, (answers[rows] / heat).softmax(1), reduction="none")
            loss = torch.lerp(loss, heat**2 * taught, shares[rows])
        loss.mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        is_due = step == steps or (eval_every and step % eval_every == 0 and steps - step > eval_every / 2)
        if is_due and (last := accuracy(model, val, val_labels)) > best:
            best = last
            torch.save(model.state_dict(), flags.checkpoint)
    return last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "val", "unlabelled", "teacher", "checkpoint"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--model", required=True)
    parser.add_argument("--settings", type=json.loads, required=True, help="the recipe's, as JSON")
    parser.add_argument("--teacher_size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    keep_freed_memory()
    torch.manual_seed(flags.seed)
    files, labels = labelled(flags.train)
    if flags.teacher and not flags.unlabelled:
        torch.save(probe(features(decoded(files), flags.teacher_size), labels), flags.teacher)
        print("{}")
        return
    known = {file.parts[-2:] for file in files}
    files += [file for file in labelled(flags.unlabelled)[0] if file.parts[-2:] not in known] if flags.teacher else []
    images, answers = decoded(files), None
    if flags.teacher:
        answers = functional.linear(features(images, flags.teacher_size), **torch.load(flags.teacher))
    print(json.dumps({"val": {"accuracy": train(flags, images, labels, answers)}}))


if __name__ == "__main__":
    main()
