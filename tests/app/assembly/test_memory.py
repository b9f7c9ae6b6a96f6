"""A slip of the finger in a size gets a message, and not all of the machine's memory."""

import keras
import pytest
from workplace import own_model

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs import memory
from tapewright.tasks import Classification

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
NEW = {"model_dir": "other", "train_data": "photos", "batch_size": 32, "train_for": 1}


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("train", NEW | {"image_size": 400}, r"for 32 image\(s\) of 400×400.*Lower --image_size"),
        ("train", NEW | {"augment": "resized_crop", "canvas": 2560}, "of 2560×2560.*--canvas"),
        ("train", NEW | {"train_data": "synthetic", "image_size": 16000}, "generated data at this --image_size"),
        ("train", NEW | {"optimizer": "muon", "optimizer_option": "ns_steps=5000"}, "from 1 to 100"),
        ("train", NEW | {"model": "vit_tiny", "model_option": "depth=1200"}, "1,200 blocks"),
        ("train", NEW | {"model": "vit_tiny", "model_option": "width=12288"}, r"about 21,[\d,]+ parameters"),
        ("train", NEW | {"model": "convnext_tiny", "model_option": "depths=[3,3,999,3]"}, "1,008 blocks"),
        ("train", NEW | {"model": "resnet18", "model_option": f"depths={[1] * 12}"}, "parameters"),
        ("find_lr", {"sweep_steps": 100_000}, "from 10 to 2000"),
        ("check", {"image_size": 2240, "output": "look"}, "of 2240×2240"),
    ],
    ids=str,
)
def test_what_cannot_fit_is_refused(home, monkeypatch, command, settings, message):
    monkeypatch.setattr(memory, "host_memory", lambda: 100 * 2**20)
    with pytest.raises(UsageError, match=message):
        getattr(tapewright, command)(None if command == "train" else own_model(), **settings)


@pytest.mark.parametrize(("command", "settings"), [("evaluate", {}), ("predict", {"input": "new"}), ("export", {})])
def test_a_run_that_is_too_large_for_this_machine_is_refused(home, monkeypatch, command, settings):
    monkeypatch.setattr(memory, "host_memory", lambda: 700)
    with pytest.raises(UsageError, match=r"of 8×8.*--image_size"):
        getattr(tapewright, command)(own_model(), **settings)


def test_training_keeps_every_layers_result_and_inference_only_the_largest():
    layers = [keras.Input((10, 10, 3)), keras.layers.Conv2D(8, 1), keras.layers.Conv2D(4, 1, 2)]
    model, task = keras.Sequential(layers), Classification(Config(image_size=10))
    image, first, second = 10 * 10 * 3, 10 * 10 * 8, 5 * 5 * 4
    assert memory.least_bytes(model, task, training=True) == 4 * (image + first + second)
    assert memory.least_bytes(model, task, training=False) == 4 * (image + first)
