"""--group_column and --folds, from the flags to a stored run and its report."""

import numpy as np
import pytest
from runs import class_folders, train

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.job import prepare_job

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Eight patients, each with three images. The files' numbers give the patient."""
    root = class_folders(tmp_path_factory.mktemp("patients"))
    rows = [f"{label}/{index:02}.jpg,{index % 8},{label}" for label in ("blue", "red") for index in range(12)]
    (root / "all.csv").write_text("\n".join(["file,patient,colour", *rows]))
    (root / "other.csv").write_text("\n".join(["file,patient,colour", "red/00.jpg,5.0,red", "blue/00.jpg,99,blue"]))
    return root / "all.csv"


def sides(table, **settings):
    data = prepare_job(Config(train_data=table, group_column="patient", **settings)).data
    return [[side.where(example) for example in range(len(side))] for side in (data.train, data.val)]


def patients(files):
    return {int(file[-6:-4]) % 8 for file in files}


def test_the_folds_cover_every_example_once_and_keep_patients_whole(table):
    folds = [sides(table, folds=3, fold=fold) for fold in range(3)]
    assert sorted(file for _, val in folds for file in val) == sorted(map(str, table.parent.glob("*/*.jpg")))
    for training, val in (*folds, sides(table), sides(table, val_fraction=0.4)):
        assert len(training) + len(val) == 24 and val and not patients(training) & patients(val)
    assert sides(table, folds=3, fold=0, seed=1) == folds[0] != sides(table, folds=3, fold=0, split_seed=1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 3}, "from 0 to 2"),
        ({"folds": 3, "fold": 3}, "from 0 to 2"),
        ({"fold": 0}, "needs --folds"),
        ({"folds": 3, "fold": 0, "val_fraction": 0.2}, "either --val_fraction or --folds"),
        ({"group_column": "patient"}, "Generated data has no columns"),
    ],
)
def test_settings_that_name_no_fold_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        prepare_job(Config(**settings))


def test_folds_get_their_own_folders_and_give_way_to_other_validation_data():
    folded = Config(train_data="a", folds=3, fold=1)
    assert folded.folder.name == "default-fold1"
    later = Config(train_data="a", val_data="b").over(folded.remembered(), folded.asked)
    assert (later.folds, later.fold) == (None, None)


def test_check_says_that_a_group_on_both_sides_is_not_scored(table):
    def said(val_data):
        found = tapewright.check(train_data=table, val_data=val_data, group_column="patient")
        return found.val["examples"], " ".join(problem["what"] for problem in found.problems)

    other = class_folders(table.parent / "more" / "val")
    (other / "two.csv").write_text("file,patient,colour\nred/00.jpg,5.0,red\nblue/00.jpg,99,blue")
    (scored, shared), (_, unknown) = said(other / "two.csv"), said(other / "*" / "*.jpg")
    assert scored == 1 and "1 of 2 validation images" in shared and "is not known" in unknown


@pytest.mark.slow
def test_the_part_that_the_folds_left_is_scored_with_the_runs_columns(table, tmp_path):
    header, *rows = table.read_text().splitlines()
    rows = [f"{row},{'test' if row.split(',')[1] == '7' else 'train'},other" for row in rows]
    (parted := table.with_name("parted.csv")).write_text("\n".join([f"{header},split,label", *rows]))
    train(tmp_path, train_data=parted, label_column="colour", folds=2, fold=0, train_for=0)
    scored = tapewright.evaluate(model_dir=tmp_path, val_data=parted, trust_code=True)
    assert {name: row["examples"] for name, row in scored.per_class.items()} == {"blue": 1, "red": 1}


def test_a_cross_validation_is_stored_scored_and_reported(table, tmp_path):
    settings = {"train_data": table, "group_column": "patient", "folds": 2, "batch_size": 4, "train_for": 1}
    runs = [tmp_path / f"fold{fold}" for fold in (0, 1)]
    results = [train(run, fold=fold, best_metric="auc", **settings) for fold, run in enumerate(runs)]
    scored = tapewright.evaluate(model_dir=runs[1], trust_code=True)
    assert scored.examples == len(sides(table, folds=2, fold=1)[1])
    assert (scored.auc, scored.loss) == pytest.approx((results[1].best.value, results[1].val["loss"]))
    with pytest.raises(UsageError, match="has trained on every example that these settings would hold out"):
        train(runs[1], fold=0, **settings)
    (found,) = tapewright.report(*runs, output=tmp_path).as_json()["cross_validations"]
    assert found["warnings"] == []
    assert found["best"]["loss"]["mean"] == pytest.approx(np.mean([result.val["loss"] for result in results]))
