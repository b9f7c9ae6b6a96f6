"""A study on four pretend cards."""

from pathlib import Path

import on_gpus
import psutil
import pytest
import runs


@pytest.mark.slow
def test_four_trials_run_at_once_each_on_its_own_card_and_the_parent_on_none(tmp_path):
    settings = runs.TINY | {"model_dir": tmp_path, "search": "learning_rate=1e-4..1e-2", "trials": 4, "xla": "off"}
    study = runs.start("tune", {"env": on_gpus.environment(4)}, **settings)
    parent = psutil.Process(study.pid)
    runs.wait_for(lambda: any(tmp_path.glob("*/config.json")), study)
    assert sorted(trial.environ()["CUDA_VISIBLE_DEVICES"] for trial in parent.children()) == list("0123")
    assert [region.path for region in parent.memory_maps() if "libcuda" in region.path] == []
    trials = runs.result_of(study)["trials"]
    assert [trial["status"] for trial in trials] == ["finished"] * 4
    assert all("Devices  1 × Pretend GPU" in Path(trial["run"], "train.log").read_text() for trial in trials)
