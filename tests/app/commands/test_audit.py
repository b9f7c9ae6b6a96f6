import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

import tapewright
from tapewright import Config, UsageError
from tapewright.commands.check.audit import copies, features, labels, neighbours
from tapewright.commands.check.audit.alignment import SIDE, mismatch
from tapewright.models.catalog import build_model
from tapewright.models.errors import ModelError
from tapewright.models.families import hub

TINTS = {"=red": (1, 0.3, 0.3), "<b>green": (0.3, 1, 0.3), "blue": (0.3, 0.3, 1)}


def texture(rng, side=96):
    return Image.fromarray(rng.integers(0, 256, (12, 12), np.uint8)).resize((side, side), Image.Resampling.BICUBIC)


def thumbnails(images):
    return np.stack([np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)) for image in images])


def clusters(sizes, seed=0):
    rng, truth = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    rows = rng.normal(size=(len(sizes), 32))[truth] + 0.6 * rng.normal(size=(len(truth), 32))
    return neighbours.centred(rows.astype(np.float32)), truth


def listed(verdicts):
    return np.flatnonzero(verdicts.scores >= labels.LEAST_SCORE).tolist()


def test_edits_of_an_image_match_it_and_other_images_do_not():
    rng = np.random.default_rng(0)
    image = texture(rng)
    crops = [image.crop(window) for window in ((20, 5, 90, 80), (0, 14, 78, 96))]
    edits = [*crops, ImageOps.mirror(crops[0]), image.rotate(90), image.point(lambda value: value // 2 + 40)]
    edits.append(image.rotate(5, Image.Resampling.BICUBIC).crop((8, 8, 88, 88)))
    others = [*(texture(rng) for _ in range(6)), Image.new("L", (9, 9), 7)]
    pairs = np.array([(1, 2), *((0, other) for other in range(1, 14)), (13, 13)])
    found = mismatch(thumbnails([image, *edits, *others]), pairs)
    assert found[:7].max() < 0.03 and found[7:].min() > 0.3


def test_images_that_are_all_alike_are_no_copies_of_each_other():
    rng = np.random.default_rng(0)
    scene = np.asarray(texture(rng), float)
    images = [Image.fromarray((0.85 * scene + 0.15 * np.asarray(texture(rng))).astype(np.uint8)) for _ in range(12)]
    small = thumbnails([*images, ImageOps.mirror(images[3])])
    assert mismatch(small, np.array([[0, 1]]))[0] < copies.MOST_MISMATCH
    assert copies.near_copies(rng.normal(size=(13, 8)).astype(np.float32), small).tolist() == [*range(12), 3]


@pytest.mark.parametrize("most_exact", [1000, 100])
def test_the_neighbours_are_scikit_learns(monkeypatch, most_exact):
    monkeypatch.setattr(neighbours, "MOST_EXACT", most_exact)
    rows, _ = clusters([20] * 40)
    expected = NearestNeighbors(n_neighbors=5, metric="cosine").fit(rows).kneighbors(return_distance=False)
    np.testing.assert_array_equal(neighbours.nearest_others(rows, rows, np.arange(len(rows)), 5)[1], expected)


def test_the_probe_is_a_ridge_regression_without_the_examples_group(monkeypatch):
    monkeypatch.setattr(labels, "VOTE_WEIGHT", 0)
    (rows, _), rng, groups = clusters([15, 15]), np.random.default_rng(1), np.array([*range(28), 3, 3])
    targets, weights, inputs = rng.normal(size=(28, 2)), rng.uniform(0.5, 2, 28), np.c_[rows, np.ones(30)]
    estimates = labels.Jury(rows, groups).estimator(targets, weights)(np.arange(30))
    for example in (0, 3, 29):
        others = np.setdiff1d(np.arange(28), groups[example])
        ridge = Ridge(labels.PENALTY, fit_intercept=False).fit(inputs[others], targets[others], weights[others])
        np.testing.assert_allclose(estimates[example], ridge.predict(inputs[[example]])[0], atol=1e-4)


def test_copies_do_not_vouch_for_a_wrong_label_and_rare_classes_are_not_doubted():
    rows, truth = clusters([200, 40, 4, 1])
    rows, given = np.concatenate([rows, rows[[0] * 20]]), np.concatenate([truth, [1] * 20])
    given[0] = 1
    verdicts = labels.judge_classes(labels.Jury(rows, np.r_[:245, [0] * 20]), given, 5)
    assert listed(verdicts) == [0, *range(245, 265)] and not verdicts.suggested[listed(verdicts)].any()
    assert verdicts.unjudged.tolist() == [3, 4]


def test_features_that_say_nothing_of_the_labels_accuse_none():
    rows, truth = clusters([100] * 3)
    verdicts = labels.judge_classes(labels.Jury(rows, np.arange(300)), np.random.default_rng(0).permutation(truth), 3)
    assert not listed(verdicts) and abs(verdicts.agreement) < 0.1


def test_wrong_tags_and_numbers_are_found():
    rows, truth = clusters([50] * 3)
    jury, tags = labels.Jury(rows, np.arange(150)), np.column_stack([truth == 0, truth > 0, truth == 2, truth < 0])
    given = tags.copy()
    given[[5, 120], [2, 1]] ^= True
    verdicts = labels.judge_tags(jury, given, 4)
    assert (listed(verdicts), verdicts.unjudged.tolist()) == ([5, 120], [3])
    np.testing.assert_array_equal(verdicts.suggested[[5, 120]], tags[[5, 120]])
    values = np.column_stack([10 * truth + np.random.default_rng(0).normal(size=150), np.full(150, 3.0)])
    values[[7, 140], 0] = 20, 2e6
    verdicts = labels.judge_numbers(jury, values, 2)
    assert (listed(verdicts), verdicts.unjudged.tolist()) == ([7, 140], [1])
    np.testing.assert_allclose(verdicts.suggested[[7, 140]], [[0, 3], [20, 3]], atol=3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Random weights, whose features tell colours apart."""
    import keras

    keras.utils.set_random_seed(0)
    build_model("small_cnn", (32, 32, 3), 2, portable=True).save(file := tmp_path_factory.mktemp("model") / "m.keras")
    return {"model": "small_cnn", "init_from": file, "audit": True}


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 6), ("val", 2)):
        for name, tint in TINTS.items():
            (folder := tmp_path / "photos" / split / name).mkdir(parents=True)
            for number in range(count):
                Image.fromarray(np.uint8(np.asarray(texture(rng))[..., None] * tint)).save(folder / f"{number}.png")
    return tmp_path / "photos"


def test_the_audit_names_shows_and_lists_what_was_planted(photos, model, tmp_path, monkeypatch):
    wrong = (photos / "train/=red/0.png").rename(photos / "train/blue/wrong.png")
    Image.open(photos / "train/blue/1.png").crop((12, 4, 90, 84)).save(crop := photos / "val/blue/crop.jpg")
    shutil.copy(photos / "train/blue/2.png", same := photos / "val/blue/same.png")
    result = tapewright.check(train_data=photos, output=tmp_path / "out", **model)
    [suspect] = result.as_json()["suspect_labels"]
    assert suspect == {"file": str(wrong), "label": "blue", "suggested": "=red", "score": pytest.approx(1, abs=0.2)}
    assert result.near_copies == [
        [str(photos / f"train/blue/{n}.png"), str(copy)] for n, copy in ((1, crop), (2, same))
    ]
    assert result.exit_status == 0 and "labelled blue, looks like =red" in result.describe()
    assert "1 in both training and validation. `train` still scores" in result.describe()
    rows = list(csv.DictReader((table := Path(result.audit["table"])).read_text().splitlines()))
    assert [row["split"] for row in rows] == ["train", "train", "val", "train", "left_out"]
    assert (rows[0]["suggested"], [row["crosses_splits"] for row in rows[1::2]]) == ("'=red", ["yes", "no"])
    page = Path(result.audit["page"]).read_text()
    assert len(re.findall('<img src="data:', page)) == 11 and "<b>" not in page and str(tmp_path) not in page

    wrong.rename(photos / "train/=red/0.png")
    crop.rename(photos / "val/=red/crop.jpg")
    monkeypatch.delattr(features.Extractor, "_computed")
    table.write_text(table.read_text() + "my notes")
    with pytest.raises(UsageError, match=r"audit\.csv, which was changed"):
        tapewright.check(train_data=photos, output=tmp_path / "out", **model)
    again = tapewright.check(train_data=photos, **model)
    assert [Path(one["file"]).name for one in again.suspect_labels] == ["crop.jpg"]
    assert "1 with differing labels" in again.describe() and "Add --output=FOLDER" in again.describe()


def test_images_without_files_are_named_by_their_place(model, tmp_path):
    pixels = thumbnails(texture(np.random.default_rng(seed)) for seed in range(4))
    np.savez(tmp_path / "data.npz", images=np.concatenate([pixels, pixels[1:2, :, ::-1]]), labels=[0, 0, 1, 1, 0])
    result = tapewright.check(train_data=tmp_path / "data.npz", val_fraction=0, output=tmp_path / "out", **model)
    assert [[file[-3:] for file in group] for group in result.near_copies] == [["[1]", "[4]"]]
    assert result.suspect_labels == [] and "Not judged" in result.describe()


@pytest.mark.slow
def test_boxes_are_said_not_to_be_audited(model, tmp_path):
    from coco_scenes import write_scenes

    write_scenes(tmp_path, "train", 6)
    result = tapewright.check(train_data=tmp_path / "train.json", val_fraction=0, **model)
    assert result.suspect_labels == [] and "The boxes are not audited" in result.describe()


@pytest.mark.parametrize(
    ("settings", "repository"),
    [
        ({}, "dinov2-small"),
        ({"recipe": "detect"}, "dinov2-small"),
        ({"model": "small_cnn"}, "dinov2-small"),
        ({"model": "resnet18"}, "resnet18"),
    ],
)
def test_the_features_are_the_probes_unless_the_user_names_a_pretrained_model(monkeypatch, settings, repository):
    def offline(name, *_, **__):
        raise ModelError(f"Could not download {name}")

    monkeypatch.setattr(hub, "_fetch", offline)
    with pytest.raises(ModelError, match=repository):
        features.Extractor(Config(train_data="photos", **settings), 200)


@pytest.mark.slow
def test_a_run_gives_the_features_and_tags_are_listed_by_name(photos, tmp_path):
    tapewright.train(train_data=photos, model_dir=tmp_path / "run", train_for=2, batch_size=4, image_size=24)
    tags = {"=red": "warm bright", "<b>green": "bright", "blue": "cold"}
    files = sorted(photos.rglob("*.png"))
    rows = [f"{file},{'warm' if file == files[-1] else ''} {tags[file.parent.name]}" for file in files]
    (tmp_path / "tags.csv").write_text("\n".join(["file,tags", *rows]))
    result = tapewright.check(
        train_data=tmp_path / "tags.csv", task="multilabel", init_from=tmp_path / "run", audit=True
    )
    first = result.suspect_labels[0]
    assert (first["file"], first["label"], first["suggested"]) == (str(files[-1]), ["cold", "warm"], ["cold"])
    assert "small_cnn at 24×24" in result.describe()
