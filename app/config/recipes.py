"""Each recipe is the settings that differ from the defaults."""

from typing import Any, NamedTuple


class Recipe(NamedTuple):
    """What `--recipe` names: a line for `list`, and settings as `Config` takes them."""

    description: str
    settings: dict[str, Any]
    epoch_steps: int = 0  # Its batch is halved while an epoch has fewer steps.


RECIPES: dict[str, Recipe] = {
    "quickstart": Recipe(
        "Generated shapes, in under a minute on a CPU",
        {"batch_size": 32, "train_for": "2ep", "learning_rate": 2e-3, "log_every": 16},
    ),
    "probe": Recipe(
        "A linear head on a frozen DINOv2, for a folder of photographs, even a few dozen",
        {
            "model": "dinov2_small",
            "init_from": "imagenet",
            "freeze": "backbone",
            "train_for": 1000,  # Steps, because an epoch of 50 images is less than one.
            "learning_rate": 2e-3,
            "lr_schedule": "cosine",
            "l2": 0.05,
            "eval_every": 0,  # Each new best would write the whole backbone again.
        },
    ),
    "finetune": Recipe(
        "A pretrained ResNet-18 on a folder of a few thousand photographs",
        {
            "model": "resnet18",
            "init_from": "imagenet",
            "augment": "resized_crop",
            "image_size": 192,
            "min_crop_area": 0.35,
            "batch_size": 32,
            "train_for": "4ep",
            "optimizer": "adamw",
            "weight_decay": 0.05,
            "label_smoothing": 0.1,
            "lr_schedule": "cosine",
            "warmup": "0.5ep",
            "log_every": 20,
        },
    ),
    "distil": Recipe(
        "A pretrained MobileNetV3, small enough for a phone, that learns from --teacher on --unlabelled photographs",
        {
            "model": "mobilenet_v3_large",
            "init_from": "imagenet",
            "augment": "resized_crop",
            "image_size": 128,
            "min_crop_area": 0.2,
            "batch_size": 32,
            "train_for": 500,
            "optimizer": "adamw",
            "weight_decay": 0.05,
            "learning_rate": 2.5e-3,
            "temperature": 3,
            "lr_schedule": "cosine",
            "warmup": 50,
            "eval_every": 0,  # So few labels would pick a checkpoint by chance.
        },
    ),
    "imagenet": Recipe(
        "ResNet-50 from scratch, the standard 90 epochs",
        {
            "model": "resnet50",
            "augment": "resized_crop",
            "batch_size": 256,
            "train_for": "90ep",
            "optimizer": "momentum",
            "l2": 5e-5,
            "lr_schedule": "piecewise",
            "learning_rate": 0.1,
            "lr_boundaries": "30ep,60ep,80ep",
            "lr_values": "0.1,0.01,0.001,0.0001",
            "warmup": "5ep",
            "log_every": 100,
        },
    ),
    "cifar10": Recipe(
        "Small images from scratch, in few FLOPs",
        {
            "model": "airbench",
            "augment": "crop",
            "max_shift": 2,
            "alternate_mirror": True,
            "cache": "device",
            "batch_size": 2000,
            "norm_size": 125,
            "train_for": "11ep",
            "optimizer": "muon",
            "momentum": 0.6,
            "learning_rate": 0.01,
            # Airbench's rates, for a mean loss. The last two groups lose 2.7% a step to their decay, at first.
            "weight_group": {
                "block._conv": "rate:24,normalize:true,ns_steps:3",
                "block._bn|whiten": "optimizer:nesterov,momentum:0.85,rate:10600,weight_decay:0.00025",
                "head": "optimizer:nesterov,momentum:0.85,rate:2.05,weight_decay:1.3",
            },
            "label_smoothing": 0.2,
            "eval_every": 0,  # Until the rate has fallen, batch norm's statistics lag and scores mean little.
        },
        epoch_steps=20,
    ),
    "finegrained": Recipe(
        "Fine-tunes ResNet-50 v2 or DenseNet-161 on look-alike classes, 12 parts of 32 a step",
        {
            "model": "resnet50_v2",
            "init_from": "imagenet",
            "augment": "crop",
            "eval_crop": 0.875,
            "batch_size": 384,
            "norm_size": 32,
            "part_size": 32,
            "bn_momentum_per": "part",
            "train_for": 20_000,
            "optimizer": "momentum",
            "learning_rate": 0.1,
            "log_every": 100,
            "eval_every": 1000,
        },
    ),
    "vgg_bn": Recipe(
        "VGG-A with batch norm from scratch, on chosen classes of a list file",
        {
            "model": "vgg_bn",
            "classes": "281,239",
            "augment": "crop",
            "eval_crop": 0.875,
            "bn_momentum": 0.9,
            "batch_size": 64,
            "norm_size": 64,
            "train_for": "1000ep",
            "optimizer": "momentum",
            "learning_rate": 0.01,
            "end_learning_rate": 1e-6,
            "log_every": 10,
            "eval_every": "10ep",
            "keep_checkpoints": 5,
        },
    ),
    "detect": Recipe(
        "A detector on a pretrained backbone, for a few hundred images with boxes",
        {
            "task": "dense_detection",
            "model": "resnet18",
            "init_from": "imagenet",
            "image_size": 416,
            "batch_size": 8,
            "train_for": 1500,
            "optimizer": "adamw",
            "weight_decay": 0.05,
            "lr_schedule": "cosine",
            "warmup": 40,
            "eval_every": 250,
        },
    ),
    "segment": Recipe(
        "A class for each pixel, on a pretrained backbone, for a few hundred images with masks",
        {
            "task": "segmentation",
            "model": "resnet18",
            "init_from": "imagenet",
            "image_size": 384,
            "interpolation": "bilinear",
            "batch_size": 8,
            "train_for": 1500,
            "optimizer": "adamw",
            "weight_decay": 0.05,
            "learning_rate": 3e-3,
            "layer_decay": 0.85,
            "warmup": 30,
            "eval_every": 500,
        },
    ),
    "faceboxes": Recipe(
        "The FaceBoxes single-shot detector",
        {
            "task": "detection",
            "batch_size": 16,
            "train_for": 240_000,
            "optimizer": "nesterov",
            "l2": 5e-4,
            "lr_schedule": "piecewise",
            "learning_rate": 0.004,
            "lr_boundaries": "160000,200000",
            "lr_values": "0.004,0.0004,0.00004",
            "log_every": 100,
            "eval_every": 5000,
            "keep_checkpoints": 5,
        },
    ),
    "calibration48": Recipe(
        "The box corrector of a cascade face detector",
        {
            "task": "calibration",
            "batch_size": 64,
            "train_for": 400_000,
            "optimizer_option": "epsilon=1e-8",
            "lr_schedule": "exponential",
            "decay_every": 1000,
            "decay_rate": 0.99,
            "staircase": True,
            "log_every": 100,
            "eval_every": 10_000,
        },
    ),
    "orientation": Recipe(
        "MobileNet v1 that says how far a photograph is turned",
        {
            "task": "orientation",
            "bn_momentum": 0.9,
            "batch_size": 128,
            "norm_size": 128,
            "train_for": 1_000_000,
            "optimizer": "sgd",
            "lr_schedule": "exponential",
            "learning_rate": 0.0128,
            "decay_every": 21_094,
            "decay_rate": 0.96,
            "staircase": True,
            "log_every": 100,
            "eval_every": 5000,
        },
    ),
}
