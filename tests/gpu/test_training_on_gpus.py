"""TensorFlow's real GPU path. The kernels do nothing, so these tests are about calls and memory, never values."""

import json
from pathlib import Path

import any_models
import on_gpus
import pytest
import runs
from generated_networks import SMALL_VIT
from on_gpus import STEPS
from trained_runs import DETECT, OWN_CODE

import tapewright
from tapewright import UsageError
from tapewright.data.pipeline.order import DRAWS
from tapewright.engine import Split

pytestmark = pytest.mark.xdist_group("gpus")

TINY = runs.TINY | {"norm_size": 2}  # Groups enough for every card.

MORE_CODE = """
from tapewright.tasks import Classification

class Textual(Classification):
    def score(self, outputs, targets):
        return super().score(outputs + tf.cast(tf.strings.length(tf.strings.as_string(outputs)), tf.float32), targets)

def brighter(image, seed):
    return tf.image.stateless_random_brightness(image, 0.2, seed)

def pooled(input_shape, num_outputs):
    body = [layers.Conv2D(8, 3), layers.MaxPooling2D(), layers.Flatten(), layers.Dense(num_outputs)]
    return keras.Sequential([keras.Input(input_shape), *body])

def any_size(input_shape, num_outputs):
    return keras.Sequential([keras.Input(input_shape), layers.GlobalMaxPooling2D(), layers.Dense(num_outputs)])

def wide(input_shape, num_outputs):
    body = [layers.Conv2D(2048, 3, padding="same", activation="tanh"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(input_shape), *body, layers.Dense(num_outputs)])
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    file = tmp_path_factory.mktemp("code") / "own.py"
    file.write_text(OWN_CODE + MORE_CODE)
    return file


@pytest.fixture(scope="module")
def four():
    with on_gpus.machine(4) as call:
        call(on_gpus.open_all)
        yield call


@pytest.fixture(scope="module")
def two_small():
    with on_gpus.machine(2, mib=1024) as call:
        call.engine_alone = call(on_gpus.engine_alone)  # First, while no command has set the process up.
        yield call


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def assert_never_waits(calls, all_reduces):
    assert not [name for name in calls if "Synchronize" in name or name in ("copy_to_host", "copy_to_peer")], calls
    assert calls["ncclAllReduce"] == STEPS * all_reduces
    assert calls["cuLaunchKernel"] + calls["cudaLaunchKernel"] > 3 * STEPS


def test_the_engine_alone_takes_only_the_memory_that_it_needs(two_small):
    calls, taken = two_small.engine_alone
    assert_never_waits(calls, 2)
    assert all(0 < size < 100 * 2**20 for size in taken), taken


@pytest.mark.slow
def test_an_own_loop_with_add_loss_and_three_optimizers_waits_only_for_a_metric_that_is_read(two_small):
    unread, read, names, optimizers = two_small(on_gpus.own_loop)
    assert_never_waits(unread, 2)
    assert read["copy_to_host"] == 1
    assert names == {"loss", "added_loss", "accuracy"}
    assert optimizers == ["keras.AdamW", "muon", "adamw"]


@pytest.mark.slow
def test_a_teacher_and_two_losses_that_compare_examples_add_no_wait(two_small):
    # On each card: the outputs, the labels and the gradients.
    assert_never_waits(two_small(on_gpus.with_teacher_and_contrast), 2 * 3)


@pytest.mark.parametrize(
    ("task", "gpus", "precision"),
    [
        ("classification", 4, "mixed_float16"),
        slow("detection", 1, "mixed_bfloat16"),
        slow("calibration", 1, "mixed_bfloat16"),
        slow("orientation", 1, "mixed_float16"),
        slow("multilabel", 2, "mixed_float16"),
        slow("regression", 2, "mixed_bfloat16"),
        slow("classification", 1, "mixed_bfloat16"),
        slow("classification", 2, "mixed_bfloat16"),
        slow("detection", 2, "mixed_float16"),
        slow("calibration", 4, "mixed_float16"),
        slow("orientation", 4, "mixed_bfloat16"),
        slow("multilabel", 1, "mixed_bfloat16"),
        slow("regression", 1, "mixed_float16"),
    ],
)
def test_each_task_trains_without_waiting_for_the_host(gpus, task, precision, four, two_small, code, tmp_path):
    # With the slow cases, every task meets both precisions, one GPU and several, and accumulation and none.
    accum_steps = 1 + ((gpus == 2) != (precision == "mixed_float16"))
    settings = TINY | {"task": task, "precision": precision, "train_for": 2, "val_fraction": 0}
    settings |= {"accum_steps": accum_steps, "batch_size": 2 * gpus * accum_steps, "cache": "none"}
    settings |= {"model": f"{code}:detector", "image_size": 128} if task == "detection" else {}
    settings |= {"mixup": 0.2, "cutmix": 1, "ema_decay": 0.9, "clip_norm": 1} if task == "classification" else {}
    settings |= {"mixup": 0.2, "balance": "loss"} if task == "multilabel" else {}
    call, devices = (two_small, "auto") if gpus == 2 else (four, "auto" if gpus == 4 else "gpu:0")
    found = call(on_gpus.train, model_dir=tmp_path, devices=devices, **settings)
    assert (found["result"], found["split"].replicas) == (("finished", 2), gpus)
    assert_never_waits(found["calls"], gpus * found["buffers"] if gpus > 1 else 0)


@pytest.mark.parametrize("cache", ["device", slow("memory"), slow("none")])
def test_the_dense_detector_trains_without_waiting_and_is_evaluated_with_one_trace(cache, two_small, tmp_path):
    settings = DETECT | {"precision": "mixed_float16", "accum_steps": 2, "train_for": 2, "warmup": 1, "norm_size": 1}
    found = two_small(on_gpus.train, model_dir=tmp_path, val_fraction=0.02, cache=cache, **settings)
    assert (found["result"], found["evaluation_traces"], found["staged"]) == (("finished", 2), [1], cache != "none")
    assert_never_waits(found["calls"], 2 * found["buffers"])


@pytest.mark.slow
@pytest.mark.parametrize(("tiles", "cache"), [(False, "memory"), (False, "device"), (True, "memory")])
def test_segmentation_trains_without_waiting_and_is_evaluated_with_one_trace(tiles, cache, two_small, tmp_path):
    settings = TINY | {"task": "segmentation", "model": "small_cnn", "task_option": {"width": 8, "tiles": tiles}}
    settings |= {"image_size": 16, "precision": "mixed_float16", "batch_size": 8, "accum_steps": 2, "train_for": 1}
    found = two_small(on_gpus.train, model_dir=tmp_path, val_fraction=0.004, cache=cache, **settings)
    assert (found["result"], found["evaluation_traces"], found["staged"]) == (("finished", 1), [1], not tiles)
    assert_never_waits(found["calls"], 2 * found["buffers"])


@pytest.mark.slow
def test_auxiliary_heads_in_grey_and_an_own_augmentation_add_no_wait(two_small, code, tmp_path):
    settings = TINY | {"model": f"{any_models.__file__}:with_heads", "channels": 1, "augment": f"{code}:brighter"}
    found = two_small(on_gpus.train, model_dir=tmp_path, **settings | {"train_for": 1, "val_fraction": 0})
    assert found["result"] == ("finished", 1) and not found["staged"]
    assert_never_waits(found["calls"], 2 * found["buffers"])


@pytest.mark.slow
def test_after_a_frozen_backbone_has_run_only_its_features_are_sent(two_small, code, tmp_path):
    settings = TINY | {"model": f"{code}:wide", "freeze": "backbone", "augment": "flip", "cache_features": "on"}
    settings |= {"train_data": runs.class_folders(tmp_path / "photos"), "image_size": 96, "batch_size": 4}
    found = two_small(on_gpus.train, True, model_dir=tmp_path / "run", **settings | {"train_for": 1, "val_fraction": 0})
    assert found["result"] == ("finished", 1)
    assert found["copied"]["copy_to_device"] < 1.2 * 4 * (4 * 2048 + 8) < 4 * 96 * 96 * 3
    assert_never_waits(found["calls"], 2 * found["buffers"])


@pytest.mark.slow
def test_both_views_at_another_size_are_scored_and_embedded_on_every_gpu(two_small, code, tmp_path):
    photos = runs.class_folders(tmp_path / "photos", (("blue", 2), ("red", 1)))
    runs.train(tmp_path / "run", model=f"{code}:any_size", train_data=photos, val_data=photos, train_for=0)
    settings = {"model_dir": tmp_path / "run", "trust_code": True, "tta": "flip", "image_size": 16, "batch_size": 2}
    scored, gpus = two_small(on_gpus.with_busy_gpus, "evaluate", **settings)
    assert (scored["examples"], gpus) == (3, {0, 1})
    predicted, gpus = two_small(on_gpus.with_busy_gpus, "predict", input=photos, embeddings=True, **settings)
    assert ([len(line["embedding"]) for line in predicted["predictions"]], gpus) == ([3] * 3, {0, 1})


@pytest.mark.slow
def test_a_transformer_adds_no_wait_and_its_attention_is_cudnns(two_small, tmp_path):
    settings = TINY | SMALL_VIT | {"model_option": SMALL_VIT["model_option"] | {"depth": 1}, "stochastic_depth": 0.1}
    found = two_small(on_gpus.train, model_dir=tmp_path, **settings | {"train_for": 1, "val_fraction": 0})
    assert found["result"] == ("finished", 1)
    assert_never_waits(found["calls"], 2 * found["buffers"])
    # On two cards: the patches' convolution and the attention, each forward and back.
    assert found["calls"]["cudnnBackendExecute"] == STEPS * 2 * 2 * 2, found["calls"]


@pytest.mark.slow
def test_finetune_on_the_flowers_on_four_gpus(four, shared_data, tmp_path):
    flowers = shared_data / "flower_photos"
    settings = {"recipe": "finetune", "train_data": flowers / "train", "val_data": flowers / "val"}
    settings |= {"model": "small_cnn", "init_from": "", "image_size": 32, "canvas": 40, "cache": "memory", "warmup": 1}
    found = four(on_gpus.train, model_dir=tmp_path, batch_size=256, accum_steps=2, train_for=3, **settings)
    assert (found["result"], found["split"]) == (("finished", 3), Split(256, 4, 2))
    assert found["staged"]
    assert_never_waits(found["calls"], 4)
    used = json.loads((tmp_path / "config.json").read_text())["environment"]
    assert (used["devices"], used["precision"], used["xla"]) == ("4 × Pretend GPU", "mixed_bfloat16", "on")


def test_a_cache_on_the_devices_sends_no_image_and_augmenting_there_adds_no_wait(two_small, tmp_path):
    settings = TINY | {"image_size": 32, "accum_steps": 2, "train_for": 1, "val_fraction": 0}
    images = 16 * 32 * 32 * 3
    sent = two_small(on_gpus.train, True, model_dir=tmp_path / "sent", cache="memory", augment="crop", **settings)
    kept = two_small(
        on_gpus.train, True, model_dir=tmp_path / "kept", cache="device", augment="randaugment", **settings
    )
    assert sent["staged"] and sent["copied"]["copy_to_device"] > 0.8 * images
    # An example's random numbers, its row and its label.
    assert kept["copied"]["copy_to_device"] < 1.2 * 16 * (4 * DRAWS + 16) < 0.1 * images
    assert kept["copied"]["copy_within_device"] < sent["copied"]["copy_within_device"] + images
    for found in (sent, kept):
        assert_never_waits(found["calls"], 2)


def test_the_cifar10_recipe_keeps_its_images_on_the_devices_and_never_waits(two_small, tmp_path):
    settings = {"image_size": 16, "batch_size": 16, "norm_size": 4, "train_for": 1, "val_fraction": 0}
    found = two_small(on_gpus.train, True, recipe="cifar10", model_dir=tmp_path, **settings)
    assert found["copied"]["copy_to_device"] < 1.2 * 16 * (4 * DRAWS + 16)
    assert_never_waits(found["calls"], 2)


@pytest.mark.slow
def test_a_cache_that_is_too_large_for_the_devices_is_explained(two_small, tmp_path):
    settings = TINY | {"augment": "resized_crop", "canvas": 4096, "val_fraction": 0, "cache": "device"}
    with pytest.raises(UsageError, match=r"1\.1 GiB, does not fit on a device\. Pass --cache=memory"):
        two_small(
            on_gpus.train,
            model_dir=tmp_path / "run",
            **settings | {"train_data": runs.class_folders(tmp_path / "photos")},
        )


@pytest.mark.slow
def test_detection_is_evaluated_with_one_trace_on_four_gpus(four, code, shared_data, tmp_path):
    faces = shared_data / "wider_face" / "wider_face_split" / "wider_face_val_bbx_gt.txt"
    settings = {"task": "detection", "model": f"{code}:detector", "image_size": 128, "batch_size": 8, "train_for": 1}
    settings["norm_size"] = 2
    found = four(on_gpus.train, model_dir=tmp_path, train_data=faces, val_fraction=0.04, **settings)
    assert found["evaluation_traces"] == [1]


@pytest.mark.slow
def test_deterministic_trains_without_xla_and_says_what_xla_refuses(two_small, code, tmp_path):
    settings = TINY | {"model": f"{code}:pooled", "deterministic": True, "accum_steps": 2}
    settings |= {"augment": "randaugment", "cache": "memory"}
    found = two_small(on_gpus.train, model_dir=tmp_path / "auto", **settings)
    assert found["result"] == ("finished", 6) and found["staged"]
    assert (found["calls"]["ncclAllReduce"], found["calls"]["copy_to_peer"]) == (2 * STEPS, 0)
    assert json.loads((tmp_path / "auto" / "config.json").read_text())["resolved"]["xla"] == "off"
    with pytest.raises(UsageError, match=r"^XLA cannot compile \S*MaxPoolGrad \(GPU MaxPool .*\)\. Pass --xla=off\.$"):
        two_small(on_gpus.train, model_dir=tmp_path / "on", xla="on", **settings)


def test_an_op_that_xla_lacks_is_named(two_small, code, tmp_path):
    with pytest.raises(UsageError, match=r"^XLA cannot compile AsString\. Pass --xla=off\.$"):
        two_small(on_gpus.train, model_dir=tmp_path, task=f"{code}:Textual", **TINY)


@pytest.mark.slow
def test_running_out_of_memory_is_explained_and_auto_recovers(two_small, code, tmp_path):
    settings = TINY | {"model": f"{code}:wide", "image_size": 64, "batch_size": 128, "train_for": 2, "val_fraction": 0}
    with pytest.raises(tapewright.TapewrightError, match=r"ran out of memory.*--accum_steps=auto"):
        two_small(on_gpus.train, model_dir=tmp_path, **settings)
    found = two_small(on_gpus.train, model_dir=tmp_path, accum_steps="auto", **settings)
    assert found["result"] == ("finished", 2) and 1 < found["split"].accum_steps < 64


@pytest.mark.slow
def test_a_cpus_run_continues_on_gpus_and_is_exported_on_the_cpu(four, tmp_path):
    runs.train(tmp_path / "run", stop_after=2, norm_size=8)
    found = four(on_gpus.train, may_idle=True, model_dir=tmp_path / "run", trust_code=True)
    assert (found["result"], found["split"], found["idle"].sizes) == (("finished", 6), Split(16, 2, 1), [32])
    assert_never_waits(found["calls"], 2)
    runs.train(tmp_path / "whole")
    assert four(on_gpus.launches_in_export, model_dir=tmp_path / "whole", trust_code=True) == []
    assert Path(tmp_path, "whole/export/saved_model").is_dir()


def test_a_teacher_answers_before_the_steps_and_adds_no_wait(two_small, tmp_path):
    photos = runs.class_folders(tmp_path / "photos", (("blue", 2), ("red", 2)))
    runs.train(tmp_path / "teacher", train_data=photos, train_for=0, val_fraction=0, batch_size=2)
    settings = TINY | {"train_data": photos, "teacher": tmp_path / "teacher", "val_fraction": 0, "train_for": 1}
    settings |= {"unlabelled": runs.class_folders(tmp_path / "val"), "mixup": 0.2, "cache": "device"}
    found = two_small(on_gpus.train, model_dir=tmp_path / "run", **settings)
    assert found["result"] == ("finished", 1) and found["staged"]
    assert_never_waits(found["calls"], 2 * found["buffers"])
