"""A run on joined data, and its model in memory, on two pretend cards."""

import numpy as np
import on_gpus
import pytest
import runs

import tapewright


@pytest.mark.slow
def test_joined_data_trains_and_its_run_predicts_from_memory(tmp_path):
    runs.class_folders(tmp_path / "old", (("blue", 8), ("red", 8)))
    images = np.random.default_rng(0).integers(0, 256, (16, 12, 12, 3), np.uint8)
    np.savez(tmp_path / "new.npz", images=images, labels=["red", "white"] * 8)
    data = {"train_data": [tmp_path / "old", tmp_path / "new.npz"], "model_dir": tmp_path / "run"}
    with on_gpus.machine(2) as call:
        trained = call(
            tapewright.train, model=runs.TINY_MODEL, image_size=8, batch_size=8, norm_size=2, train_for=2, **data
        )
        assert (trained.status, trained.step) == ("finished", 2)
        for settings in ({"devices": "gpu"}, {"devices": "gpu", "batch_size": 4, "xla": "on"}):
            lines = call(on_gpus.predict_in_memory, images[:5], tmp_path / "run", trust_code=True, **settings)
            assert [len(line["top"]) for line in lines] == [3] * 5
