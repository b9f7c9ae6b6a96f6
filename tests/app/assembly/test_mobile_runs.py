"""MobileNetV3 and EfficientNet, through the commands."""

import numpy as np
import pytest
import runs

import tapewright

pytestmark = [pytest.mark.usefixtures("no_report"), pytest.mark.slow]
QUICK = {"image_size": 32, "batch_size": 8, "train_for": 2, "val_fraction": 0}


def test_a_frozen_grey_mobilenet_is_exported_with_tflites_own_hard_swish(tmp_path):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter")
    pytest.importorskip("tf2onnx")
    runs.train(tmp_path, **QUICK, model="mobilenet_v3_small", channels=1, freeze="backbone")
    for kind in ("onnx", "tflite"):
        assert tapewright.export(model_dir=tmp_path, format=kind).max_difference < 1e-4
    (file,) = tmp_path.rglob("*.tflite")
    kinds = [op["op_name"] for op in interpreter.Interpreter(str(file))._get_ops_details()]
    assert kinds.count("HARD_SWISH") == 19


def test_an_efficientnet_trains_in_bfloat16_under_xla(tmp_path):
    small = {"model": "efficientnet_b0", "model_option": {"width": 0.25, "depth": 0.3}}
    runs.train(tmp_path, **QUICK | small, precision="mixed_bfloat16", xla="on", layer_decay=0.8, stochastic_depth=0.2)
    saved = runs.saved(tmp_path)
    assert saved.step == 2 and all(np.isfinite(array).all() for array in saved.evaluated_weights)
