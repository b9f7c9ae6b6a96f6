"""Runs that begin from a TensorFlow 1 checkpoint."""

import json
import shutil

import numpy as np
import pytest
from runs import TINY_MODEL, class_folders, saved, train
from tf1_checkpoints import save

import tapewright
from tapewright import Config
from tapewright.assembly.job import prepare_job
from tapewright.assembly.resolve import kept_values
from tapewright.run.folder import RunFolder

SHAPES = {"conv/weights": (3, 3, 3, 8), "fc/weights": (200, 2), "fc/biases": (2,)}
SHAPES |= {f"conv/BatchNorm/{name}": (8,) for name in ("beta", "moving_mean", "moving_variance")}


@pytest.mark.slow
def test_the_original_faceboxes_gives_its_own_boxes_and_score(shared_data, tmp_path):
    old, faces = shared_data / "faceboxes_tf1", shared_data / "wider_face"
    listing = faces / "wider_face_split" / "wider_face_val_bbx_gt.txt"
    result = tapewright.train(
        recipe="faceboxes", init_from=old, val_data=listing, train_for=0, model_dir=tmp_path / "run"
    )
    assert (result.step, round(result.val["ap50"], 3)) == (0, 0.729)

    expected = [json.loads(line) for line in (old / "expected.jsonl").read_text().splitlines()]
    (tmp_path / "images.txt").write_text("\n".join(line["file"] for line in expected))
    images = {"input": tmp_path / "images.txt", "data_root": faces / "WIDER_val" / "images"}
    found = tapewright.predict(model_dir=tmp_path / "run", score_threshold=0.5, **images).predictions
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours["boxes"], theirs["boxes"], rtol=0, atol=0.1)
        np.testing.assert_allclose(ours["scores"], theirs["scores"], atol=1e-3)


def test_a_run_of_no_steps_holds_the_weights_and_can_be_extended(tmp_path, capsys):
    old = {name: np.random.default_rng(0).random(shape, np.float32) for name, shape in SHAPES.items()}
    folder = save(tmp_path / "old" / "model.ckpt-5", old).parent
    (folder / "config.json").write_text('{"model_params": {}}')
    (tmp_path / "map.json").write_text(json.dumps({"^conv/BatchNorm": "norm", "^fc": "head"}))
    settings = {
        "train_data": class_folders(tmp_path / "photos"),
        "init_from": folder,
        "init_map": tmp_path / "map.json",
    }
    run = tmp_path / "run"
    assert train(run, train_for=0, val_fraction=0, **settings).step == 0
    assert "Warning" not in capsys.readouterr().err
    np.testing.assert_array_equal(saved(run).groups["model"][-2], old["fc/weights"])
    assert tapewright.evaluate(model_dir=run, val_data=tmp_path / "photos", trust_code=True).examples == 24

    three = class_folders(tmp_path / "three", (("a", 1), ("b", 1), ("c", 1)))
    other = {"model_dir": tmp_path / "other", "model": TINY_MODEL, "image_size": 12, "val_data": three}
    tapewright.train(**other, train_for=0, init_from=folder, init_map=settings["init_map"])
    assert "The head is random" in capsys.readouterr().err
    with pytest.raises(tapewright.UsageError, match="only validation data"):
        tapewright.train(**other, train_for=1)
    with pytest.raises(tapewright.UsageError, match="Give --init_from that run's folder"):
        train(tmp_path / "third", init_from=run / "checkpoints" / "latest")
    shutil.rmtree(folder)
    extended = train(run, train_for=2, **settings)
    assert (extended.resumed_from, extended.step) == (0, 2) and "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("asked", [{}, {"recipe": "finegrained"}])
def test_slims_weights_bring_slims_network_and_the_run_keeps_it(tmp_path, asked):
    prefix = save(tmp_path / "resnet_v2_50.ckpt", {"resnet_v2_50/conv1/biases": np.zeros(64, "float32")})
    config = Config(**asked, train_data="synthetic", init_from=prefix, image_size=8)
    resolved = prepare_job(config).config.with_values(part_size=32)
    assert resolved.model == "resnet50_v2_slim"

    layers = {"asked": {}, "settings": config.remembered(), "resolved": resolved.remembered()}
    facts = {"classes": [], "class_names": [], "data": {}, "environment": {}, "versions": {}, "train_steps": 1}
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "config.json").write_text(json.dumps({"format": 1, **layers, **facts}))
    assert kept_values(config, RunFolder(tmp_path / "run").require())["model"] == "resnet50_v2_slim"
    later = Config(model="resnet50_v2", train_data="synthetic", init_from=tmp_path / "run", image_size=8)
    assert prepare_job(later).config.model == "resnet50_v2_slim"
