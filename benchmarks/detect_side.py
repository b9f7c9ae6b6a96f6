"""The peer of `--recipe=detect`: torchvision's FCOS on timm's ResNet-18, scored by pycocotools.

It trains on a Pascal VOC folder's `train`, scores its `val`, saves the weights, and prints one JSON object.
The pyramid and the head are slim, as suits a small data set, and the only augmentation is the mirror.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import timm
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.io import decode_image
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.fcos import FCOSHead
from torchvision.ops import box_convert

BATCH_SIZE, RATE, DECAY, WIDTH = 8, 1e-3, 0.05, 64
Example = tuple[torch.Tensor, torch.Tensor, torch.Tensor]  # Pixels, boxes and labels.


def read(root: Path, split: str, classes: dict[str, int]) -> list[Example]:
    """Adds the classes that it meets. Boxes without area are dropped."""
    examples = []
    for name in (root / "ImageSets" / "Main" / f"{split}.txt").read_text().split():
        things = ElementTree.parse(root / "Annotations" / f"{name}.xml").findall("object")
        sides = ("xmin", "ymin", "xmax", "ymax")
        boxes = torch.tensor([[float(thing.findtext(f"bndbox/{side}")) for side in sides] for thing in things])
        labels = torch.tensor([classes.setdefault(thing.findtext("name"), len(classes)) for thing in things])
        kept = (boxes[:, 2:] > boxes[:, :2]).all(1)
        examples.append((decode_image(str(root / "JPEGImages" / f"{name}.jpg")), boxes[kept], labels[kept]))
    return examples


def detector(classes: int, long_side: int) -> FCOS:
    stages = {f"layer{stage}": str(stage) for stage in (2, 3, 4)}
    body = BackboneWithFPN(timm.create_model("resnet18.a1_in1k", pretrained=True), stages, [128, 256, 512], WIDTH)
    points = AnchorGenerator(((8,), (16,), (32,), (64,)), ((1.0,),) * 4)
    head = FCOSHead(WIDTH, 1, classes, num_convs=2)
    return FCOS(body, classes, long_side, long_side, anchor_generator=points, head=head, score_thresh=0.05)


def train(model: FCOS, examples: list[Example], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps, pct_start=0.1)
    order = torch.utils.data.RandomSampler(examples, num_samples=steps * BATCH_SIZE)
    for rows in torch.utils.data.BatchSampler(order, BATCH_SIZE, drop_last=False):
        images, targets = [], []
        for image, boxes, labels in map(examples.__getitem__, rows):
            if torch.rand(()) < 0.5:
                image, boxes = image.flip(2), boxes[:, [2, 1, 0, 3]]
                boxes[:, ::2] = image.shape[2] - boxes[:, ::2]
            images.append(image / 255)
            targets.append({"boxes": boxes, "labels": labels})
        optimizer.zero_grad()
        sum(model(images, targets).values()).backward()
        optimizer.step()
        schedule.step()


def entries(image: int, boxes: torch.Tensor, labels: torch.Tensor, scores: torch.Tensor) -> list[dict]:
    rows = zip(box_convert(boxes, "xyxy", "xywh").tolist(), labels.tolist(), scores.tolist(), strict=True)
    return [{"image_id": image, "category_id": label, "bbox": box, "score": score} for box, label, score in rows]


@torch.inference_mode()
def evaluate(model: FCOS, examples: list[Example], classes: int) -> dict[str, float]:
    true, found = [], []
    for number, (image, boxes, labels) in enumerate(examples):
        true += entries(number, boxes, labels, torch.ones(len(boxes)))
        found += entries(number, **model([image / 255])[0])
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(examples))],
        "categories": [{"id": label} for label in range(classes)],
        "annotations": [
            entry | {"id": number, "iscrowd": 0, "area": entry["bbox"][2] * entry["bbox"][3]}
            for number, entry in enumerate(true, 1)
        ],
    }
    with contextlib.redirect_stdout(sys.stderr):
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(found), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"map": scorer.stats[0], "map50": scorer.stats[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--image_size", type=int, required=True)
    parser.add_argument("--train_for", type=int, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--checkpoint", type=Path, required=True)
    flags = parser.parse_args()
    torch.manual_seed(flags.seed)
    classes: dict[str, int] = {}
    training, validation = (read(flags.voc, split, classes) for split in ("train", "val"))
    model = detector(len(classes), flags.image_size)
    train(model, training, flags.train_for)
    torch.save(model.state_dict(), flags.checkpoint)
    print(json.dumps({"val": evaluate(model.eval(), validation, len(classes))}))


if __name__ == "__main__":
    main()
