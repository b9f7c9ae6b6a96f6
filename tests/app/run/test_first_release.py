"""Runs of the first release keep their examples, classes and hold-out, even where it misread the data."""

import json
import shutil
from pathlib import Path

import pytest
from misread_data import MISREAD, write_misread

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import prepare_job
from tapewright.run.folder import RunFolder

FIXTURE = Path(__file__).parents[2] / "fixtures" / "run_format_1"
# From the config.json of runs that Tapewright 0.1.0 made: the class names, and the start of each split's digest.
STORED = {
    "splits as classes": (["test_set", "training_set"], "4e3196d71302", "2f13cf036d59"),
    "masks as a class": (["images", "masks"], "b702e2c09e84", "34619e93a545"),
    "labels passed over": (["im", "other"], "9c6da743d335", "00d0a5ed4c65"),
    "a split column": (["0", "1"], "30b3fa526c48", "deb7ed9deaa9"),
    "cp1251": (["\xb8æ", "êîøêà"], "be0de9a1c508", "efe8d8128fbd"),
    "names under a header": (["name", "cat"], "e111ebeccaaf", "67bd9043107f"),
    "moved paths skipped": (["0", "1"], "206a7e144aea", "b738a51fc843"),
    "yolo with val": (["a"], "0c713e8c5d6e", "ba28264dd088"),
    "yolo with tracks": (["b"], "dabcf424cc3e", "35f4a69c20ab"),
    "centres": (["face"], "f762954ecd9a", "1fec0647b515"),
    "groups": (["a"], "baf03d109438", "8e1f79aaab97"),
    "coco": (["crane", "owl"], "2d1bebebc37c", "d56f0c3c383d"),
}


def config_of_an_old_run(folder, settings):
    document = json.loads((FIXTURE / "run" / "config.json").read_text())
    document["settings"] |= {"model": None, "augment": None, "val_fraction": None, **settings}
    (folder / "config.json").write_text(json.dumps(document))
    return folder / "config.json"


def as_stored(config):
    job = prepare_job(config)
    return list(job.task.class_names), *(facts["digest"][:12] for facts in job.data.identities().values())


@pytest.mark.parametrize("name", MISREAD)
def test_an_old_run_gets_the_data_that_it_began_with(tmp_path, name):
    settings = write_misread(name, tmp_path / "data")
    file = config_of_an_old_run(tmp_path, settings)
    stored = RunFolder(tmp_path).require()
    assert as_stored(Config(**settings).over(stored.settings, stored.asked)) == STORED[name]
    assert as_stored(Config(config=file)) == STORED[name]
    try:
        corrected = as_stored(Config(config=file, reader_version=2, encoding="cp1251"))
    except ValueError as refusal:
        corrected = refusal
    assert corrected != STORED[name]


def test_an_old_run_scores_a_crowd_as_it_did(tmp_path):
    file = config_of_an_old_run(tmp_path, write_misread("coco", tmp_path))
    old, new = (prepare_job(Config(config=file, reader_version=version)).data.train.boxes for version in (1, 2))
    assert old.ignored.any() and not old.crowd.any() and new.crowd.any()


def test_the_old_value_outlasts_a_resume_and_a_change_of_recipe(tmp_path):
    folder = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    settings = {"model_dir": folder, "train_data": FIXTURE / "shapes.npz"}
    with pytest.raises(UsageError, match="--reader_version: 1 → 2"):
        tapewright.train(**settings, reader_version=2)
    tapewright.train(**settings, stop_after=1)
    written = json.loads((folder / "config.json").read_text())
    assert written["settings"]["reader_version"] == written["resolved"]["reader_version"] == 1
    assert Config(recipe="finetune").over(written["settings"], written["asked"]).reader_version == 1


def test_a_plain_config_file_is_no_old_run(tmp_path):
    (tmp_path / "c.json").write_text('{"seed": 1}')
    assert Config(config=tmp_path / "c.json").reader_version == 2
