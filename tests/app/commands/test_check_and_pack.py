import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from runs import class_folders
from sample_files import encode, pictures, pixels, table, write_files

import tapewright
from tapewright import UsageError
from tapewright.assembly.job import prepare_job


def test_check_reports_every_kind_of_problem(tmp_path):
    train = class_folders(tmp_path / "train", (("blue", 30), ("red", 3)))
    val = class_folders(tmp_path / "val", (("blue", 2),), size=(20, 24))
    (train / "blue" / "01.jpg").write_bytes((train / "blue" / "01.jpg").read_bytes()[:-200])
    shutil.copy(train / "blue" / "02.jpg", train / "red" / "02.jpg")
    Image.open(train / "blue" / "03.jpg").save(val / "blue" / "again.png")
    result = tapewright.check(train_data=train, val_data=val, output=tmp_path / "look", augment="resized_crop")
    found = {problem["where"].removeprefix(f"{tmp_path}/"): problem["what"] for problem in result.problems}
    assert "cut short" in found["train/blue/01.jpg"]
    assert found["train/red/02.jpg"] == f"duplicate of {train}/blue/02.jpg, which has another label"
    assert f"not scored; this one goes with {train}/blue/03.jpg" in found["val/blue/again.png"]
    assert sum(problem["where"] == "class red" for problem in result.problems) == 2
    assert (len(result.problems), result.exit_status) == (5, 2)
    assert (result.train["classes"], result.val["sizes"]["smallest"]) == ({"blue": 30, "red": 3}, [20, 24])
    assert np.asarray(Image.open(result.samples)).std() > 20
    assert tapewright.check(train_data=train, val_data=val, on_bad_example="skip").exit_status == 0


def test_check_lists_all_missing_files(tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"gone/{index}.jpg {index % 2}\n" for index in range(30)))
    result = tapewright.check(train_data=tmp_path / "list.txt")
    assert result.exit_status == 2 and sum("gone/" in str(problem) for problem in result.problems) == 30


@pytest.mark.slow
def test_boxes_are_packed_and_drawn_without_naming_the_task(tmp_path):
    packed = tapewright.pack(task="detection", image_size=64, output=tmp_path / "pack", shard_megabytes=0.5)
    original = tapewright.check(task="detection", image_size=64)
    result = tapewright.check(train_data=tmp_path / "pack", val_fraction=0, image_size=64, output=tmp_path)
    assert packed.shards > 1 and result.train == original.train
    assert (np.asarray(Image.open(result.samples)) == (40, 220, 80)).all(-1).sum() > 3000


def test_a_pack_keeps_chosen_classes_and_names(tmp_path, capsys):
    photos = class_folders(tmp_path / "photos", (("1", 3), ("2", 4), ("3", 5)))
    (tmp_path / "names.txt").write_text("1 cat\n2 dog\n3 owl\n")
    settings = {"train_data": photos, "classes": "3,1", "class_names": tmp_path / "names.txt", "resize": 15}
    tapewright.pack(**settings, output=tmp_path / "pack")
    facts = tapewright.check(train_data=tmp_path / "pack", val_fraction=0).train
    assert (list(facts["classes"].items()), facts["sizes"]["largest"]) == ([("owl", 5), ("cat", 3)], [15, 20])
    assert "4 examples are not of --classes" in capsys.readouterr().err


@pytest.mark.slow
def test_check_finds_the_known_duplicates_among_the_flowers(shared_data):
    flowers = shared_data / "flower_photos"
    result = tapewright.check(train_data=flowers / "train", val_data=flowers / "val")
    assert (result.train["examples"], result.val["examples"], result.exit_status) == (2590, 543, 0)
    assert sorted(problem["what"].split()[0] for problem in result.problems) == ["3", "duplicate", "duplicate"]


def test_check_judges_each_split_alone_and_never_falls_back_on_generated_data(tmp_path):
    train, val = class_folders(tmp_path / "train"), class_folders(tmp_path / "val", (("blue", 3),), size=(9, 9))
    (val / "blue" / "00.jpg").write_bytes(b"")
    assert tapewright.check(train_data=train, val_data=val, on_bad_example="skip").would_stop
    with pytest.raises(UsageError, match="holds no run"):
        tapewright.check(model_dir=tmp_path / "mistyped")


def test_removing_a_file_hardly_changes_the_hold_out(tmp_path):
    def held_out():
        val = prepare_job(tapewright.Config(train_data=photos)).data.val
        return {val.where(example) for example in range(len(val))}

    photos = class_folders(tmp_path, (("blue", 100), ("red", 100)), size=(8, 8))
    before = held_out()
    (photos / "blue" / "07.jpg").unlink()
    assert len(before) == 20 and len(held_out() - before) <= 1


def test_check_and_train_question_labels_only_where_they_are_classes(tmp_path):
    names = pictures("im", count=30)
    path = (
        write_files(tmp_path, names | {"a.csv": table("file,y", zip(names, range(-90, 90, 6), strict=True))}) / "a.csv"
    )
    assert "regression" in tapewright.check(train_data=path).problems[0]["what"]
    with pytest.raises(UsageError, match="--task=regression"):
        tapewright.train(train_data=path, model_dir=tmp_path / "run")
    for task in ("orientation", "regression", f"{Path(__file__).parents[3]}/examples/own_task.py:Grading"):
        assert "regression" not in str(tapewright.check(train_data=path, task=task, val_fraction=0).problems)


def test_check_folds_like_notes_and_offers_only_remedies_that_the_task_takes(tmp_path):
    files = dict.fromkeys(pictures("photos/a", count=200) | pictures("photos/b"), encode(pixels()))
    lines = "".join(f"0 .{30 + at} .5 .2 .2\n" for at in range(20)) + "1 .5 .5 .2 .2\n"
    write_files(tmp_path, files | {"boxes/a.jpg": None, "boxes/a.txt": lines})
    result = tapewright.check(train_data=tmp_path / "photos", val_fraction=0)
    notes = [line for line in result.describe().splitlines() if line.startswith("Note")]
    assert (len(result.problems), len(notes)) == (203, 5)
    assert sum("198 more like it" in note for note in notes) == 1 and "--balance" in notes[-1]
    suited, *_, imbalance = tapewright.check(train_data=tmp_path / "boxes", val_fraction=0).problems
    assert "--task=detection" in suited["what"] and "--recipe=detect" in suited["what"]
    assert "imbalance" in imbalance["what"] and "--balance" not in imbalance["what"]


def test_the_remedy_for_bad_entries_works_when_followed(tmp_path):
    rows = [(f"im/{at}.jpg", at % 2) for at in range(6)]
    path = write_files(tmp_path, pictures("im", count=4) | {"a.csv": table("file,label", rows)}) / "a.csv"
    with pytest.raises(UsageError) as refusal:
        prepare_job(tapewright.Config(train_data=path))
    flags = dict(re.findall(r"--(\w+)=(\S*\w)", str(refusal.value)))
    assert len(prepare_job(tapewright.Config(train_data=path, val_fraction=0, **flags)).data.train) == 4
