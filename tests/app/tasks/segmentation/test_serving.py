"""Segmentation after training: `predict`'s masks, the exports and the report."""

import base64
import csv
import functools
import io
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image
from runs import TINY_MODEL
from sklearn import metrics

import tapewright
from tapewright import UsageError
from tapewright.commands.export import FORMATS
from tapewright.tasks.segmentation import serving, tiles
from tapewright.tasks.segmentation.serving import MaskServing, masks_of

pytestmark = pytest.mark.xdist_group("mask_serving")

IDS, VOID = np.array([0, 3, 7]), 255
COLOURS = np.uint8([(10, 20, 200), (200, 30, 30), (250, 250, 0)])
CODINGS = {"ids": IDS.astype(np.uint8), "tiles": np.uint16([0, 3, 300]), "colours": COLOURS}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def write_pairs(folder, count, coding, seed):
    """Images of several sizes, each with two rectangles that are brighter in one channel."""
    rng = np.random.default_rng(seed)
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for number in range(count):
        classes = np.zeros((37 + number % 3, 50 - number % 4), int)
        for label in (1, 2):
            top, left = rng.integers(0, 24, 2)
            classes[top : top + 14, left : left + 20] = label
        pixels = 150 * np.eye(3)[classes] + rng.integers(0, 100, (*classes.shape, 3))
        mask = coding[classes]
        if coding is CODINGS["ids"]:
            mask[:, : 1 + number % 5] = VOID
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / f"{number:02}.png")
        Image.fromarray(mask).save(folder / "masks" / f"{number:02}.png")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    @functools.cache
    def trained(name):
        home = tmp_path_factory.mktemp(name)
        write_pairs(home / "train", 16, CODINGS[name], 0)
        tapewright.train(
            task="segmentation",
            model=TINY_MODEL,
            model_dir=home / "run",
            train_data=home / "train" / "images",
            masks=home / "train" / "masks",
            val_data=write_pairs(home / "val", 5, CODINGS[name], 1) / "images",  # Its masks are found beside it.
            image_size="16x24",
            task_option={"tiles": name == "tiles", "width": 8, "stride": 2},
            batch_size=8,
            train_for=60,
            learning_rate=0.02,
            eval_every=0,
        )
        return home / "run"

    return lambda name="ids": trained(name)


def val(run, name="images"):
    return run.parent / "val" / name


def read_all(folder):
    return [np.asarray(Image.open(path)) for path in sorted(folder.glob("*.png"))]


def predicted(run, folder, **settings):
    tapewright.predict(**{"model_dir": run, "input": val(run), "output": folder, "trust_code": True, **settings})
    return read_all(folder)


@pytest.mark.parametrize(("name", "tta"), [("ids", "none"), slow("ids", "flip"), slow("tiles", "none")])
def test_scikit_learn_on_predicts_masks_gives_evaluates_numbers(run, tmp_path, name, tta):
    masks, truth = predicted(run(name), tmp_path, tta=tta), read_all(val(run(name), "masks"))
    assert [mask.shape for mask in masks] == [mask.shape for mask in truth]
    found, true = (np.concatenate([mask.ravel() for mask in group]) for group in (masks, truth))
    found, true = found[true != VOID], true[true != VOID]
    scores = tapewright.evaluate(model_dir=run(name), tta=tta, trust_code=True)
    assert np.unique(found).tolist() == CODINGS[name].tolist()
    assert scores.miou == pytest.approx(metrics.jaccard_score(true, found, average="macro"), abs=1e-9)
    assert scores.dice == pytest.approx(metrics.f1_score(true, found, average="macro"), abs=1e-9)
    assert scores.pixel_accuracy == pytest.approx(metrics.accuracy_score(true, found), abs=1e-9)
    assert scores.miou > 0.6


@pytest.mark.slow
def test_a_large_turned_jpeg_is_scored_and_predicted_at_its_own_size(run, tmp_path):
    for name in ("images", "masks"):
        (tmp_path / name).mkdir()
    picture, truth = (
        Image.open(val(run(), name) / "00.png").resize((1003, 741), Image.NEAREST) for name in ("images", "masks")
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "images/large.jpg", exif=exif)
    truth.save(tmp_path / "masks/large.png")

    [found], true = predicted(run(), tmp_path / "out", input=tmp_path / "images"), np.asarray(truth)
    scores = tapewright.evaluate(model_dir=run(), val_data=tmp_path / "images", trust_code=True)

    assert found.shape == true.shape
    assert scores.pixel_accuracy == pytest.approx(np.mean((found == true)[true != VOID]), abs=1e-9)
    assert scores.pixel_accuracy > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ids", slow("tiles"), slow("colours")])
def test_a_loaded_model_gives_the_masks_as_arrays_on_two_devices(run, tmp_path, name):
    lines = tapewright.load(run(name), trust_code=True, devices="cpu:2").predict(read_all(val(run(name))))
    np.testing.assert_equal([line["mask"] for line in lines], predicted(run(name), tmp_path))


def test_masks_keep_their_paths_never_share_a_name_and_stand_upright(run, tmp_path):
    picture, exif = Image.open(val(run()) / "00.png"), Image.Exif()
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("a.png", "a.bmp", "a.bmp.png", "deep/a.png"):
        picture.save(tmp_path / "in" / name)
    exif[ExifTags.Base.Orientation] = 6
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "in/turned.png", exif=exif)

    predicted(run(), out := tmp_path / "out", input=tmp_path / "in", draw=tmp_path / "drawn")

    masks = {path.relative_to(out).as_posix(): np.asarray(Image.open(path)) for path in out.rglob("*.png")}
    assert sorted(masks) == ["a.bmp.png", "a.bmp.png.png", "a.png.png", "deep/a.png", "turned.png"]
    assert all(np.array_equal(mask, masks["turned.png"]) for mask in masks.values())
    tint = np.asarray(Image.open(tmp_path / "drawn/a.png")) - 0.5 * np.asarray(picture)
    tints = [tint[masks["a.png.png"] == value] for value in IDS]
    assert max(np.ptp(one, axis=0).max() for one in tints) <= 2
    assert np.abs(tints[1][0] - tints[2][0]).max() > 20


def test_only_its_own_unchanged_masks_are_replaced(run, tmp_path):
    first = predicted(run(), tmp_path / "out", input=val(run()).parent)  # The masks there are no inputs.
    assert len(first) == 5
    Image.fromarray(0 * first[1]).save(tmp_path / "out/01.png")
    with pytest.raises(UsageError, match=r"01\.png, which was changed"):
        predicted(run(), tmp_path / "out")
    for masks in (run().parent / "train/masks", val(run(), "masks")):
        with pytest.raises(UsageError, match="Nothing was changed"):
            predicted(run(), masks, overwrite=True)


@pytest.mark.parametrize("settings", [{}, {"task": "segmentation"}])
def test_checks_sheet_is_kept_out_of_masks_that_lie_beside_the_images(tmp_path, settings):
    write_pairs(tmp_path, 6, CODINGS["ids"], 0)
    with pytest.raises(UsageError, match="Nothing was changed"):
        tapewright.check(train_data=tmp_path / "images", output=tmp_path / "masks", **settings)


@pytest.mark.slow
def test_find_lr_sweeps_where_features_cannot_be_cached(tmp_path):
    data = write_pairs(tmp_path / "data", 8, CODINGS["ids"], 0)
    settings = {"task": "segmentation", "model": TINY_MODEL, "image_size": 16, "batch_size": 4}
    swept = tapewright.find_lr(**settings, train_data=data, sweep_steps=10, output=tmp_path / "plot.png")
    assert len(swept.losses) >= 3
    assert np.isfinite(swept.losses[:3]).all()


@pytest.mark.parametrize("name", ["ids", slow("tiles")])
def test_an_image_for_which_the_model_gives_nan_is_left_out(run, tmp_path, monkeypatch, name):
    folder, find_mask = run(name), MaskServing.find_mask

    def nan_for_white(task, network, *more):
        def spoilt(inputs):  # At the end, since a fused ReLU turns NaN into 0.
            white = task.normalise(tf.constant(255, tf.uint8, [1, 1, 1, 3]))
            return network(inputs) + tf.where(tf.reduce_max(inputs - white) > -1e-4, np.nan, 0)

        return find_mask(task, spoilt, *more)

    monkeypatch.setattr(MaskServing, "find_mask", nan_for_white)
    pixels = np.array(Image.open(shutil.copytree(val(folder), tmp_path / "in") / "01.png"))
    pixels[:8, :8] = 255  # In the first tile only.
    Image.fromarray(pixels).save(tmp_path / "in/01.png")
    done = tapewright.predict(model_dir=folder, input=tmp_path / "in", output=tmp_path / "out", trust_code=True)
    assert done.unreadable == [{"where": str(tmp_path / "in/01.png"), "what": "the model gives NaN for it"}]
    assert done.exit_status == 2
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.png")) == ["00", "02", "03", "04"]


@pytest.mark.slow
def test_masks_are_written_again_and_a_strangers_are_kept(run, tmp_path):
    first = predicted(run(), tmp_path / "step0.5")
    np.testing.assert_equal(predicted(run(), tmp_path / "step0.5"), first)
    shutil.copytree(val(run(), "masks"), tmp_path / "theirs")
    with pytest.raises(UsageError, match="not known as an earlier mask"):
        predicted(run(), tmp_path / "theirs")
    np.testing.assert_equal(predicted(run(), tmp_path / "theirs", overwrite=True), first)


@pytest.mark.parametrize(
    ("settings", "message"), [({"embeddings": True}, "one for each pixel"), ({"draw": "out"}, "the same place")]
)
def test_refusals(run, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        predicted(run(), Path("out"), **settings)


@pytest.mark.slow
def test_colour_masks_come_back_in_their_colours_and_a_table_has_the_shares(run, tmp_path):
    masks = predicted(run("colours"), tmp_path / "out")
    image = Image.open(tmp_path / "out/00.png")
    assert image.mode == "P"
    assert (np.asarray(image.convert("RGB")) == read_all(val(run("colours"), "masks"))[0]).all(2).mean() > 0.8
    predicted(run("colours"), tmp_path / "shares.csv")
    header, first, *_ = csv.reader((tmp_path / "shares.csv").read_text().splitlines())
    assert len(header) == 4
    assert list(map(float, first[1:])) == pytest.approx(np.bincount(masks[0].ravel()) / masks[0].size)


@pytest.mark.parametrize(
    ("name", "kind", "quantize", "tta"),
    [
        ("ids", "saved_model", None, "none"),
        slow("tiles", "saved_model", None, "flip"),
        *(slow(name, kind, None, "flip") for name in ("ids", "tiles") for kind in ("onnx", "keras", "tflite")),
        *(slow(name, "tflite", quantize, "none") for name in ("ids", "tiles") for quantize in ("float16", "int8")),
    ],
)
def test_an_export_gives_predicts_masks(run, tmp_path, name, kind, quantize, tta):
    for package in FORMATS[kind].needs:
        pytest.importorskip(package)
    path = tmp_path / f"model{FORMATS[kind].suffix}"
    done = tapewright.export(model_dir=run(name), output=path, quantize=quantize, tta=tta, trust_code=True)
    loaded = FORMATS[kind].code().load(path)
    for image, mask in zip(read_all(val(run(name))), predicted(run(name), tmp_path / "out", tta=tta), strict=True):
        exported = loaded(image[None])["mask"][0]
        assert exported.shape == mask.shape
        assert (exported != mask).mean() <= (0.03 if quantize else 0.001)
    manifest = json.loads(Path(done.manifest).read_text())
    assert manifest["class_ids"] == CODINGS[name].tolist() == list(map(int, manifest["class_names"]))
    assert bool(manifest["tiles"]) == (name == "tiles")


def test_the_exports_check_forgives_a_tie_and_notices_a_small_object_that_is_lost():
    mask = np.zeros((100, 100), np.uint8)
    mask[:10, :10] = 1
    tied = mask.copy()
    tied[10, 0] = 1
    gaps = [MaskServing.difference(None, {"mask": mask}, {"mask": other}) for other in (tied, 0 * mask)]
    assert gaps == [0, pytest.approx(0.495, abs=0.001)]


@pytest.mark.parametrize("size", [(50, 71), (3, 2)])
def test_bands_give_the_best_class_of_bilinear_logits(monkeypatch, size):
    monkeypatch.setattr(serving, "BAND", 2000)
    logits = tf.random.stateless_normal([2, 5, 7, 4], [1, 2])
    np.testing.assert_array_equal(masks_of(logits, *size), np.argmax(tf.image.resize(logits, size), -1))


@pytest.mark.parametrize("size", [(41, 60), (70, 101), (16, 24), (5, 25)])
def test_tiles_cover_an_image_and_no_pixel_comes_from_an_inner_edge(size):
    images, tile = np.random.default_rng(0).integers(1, 256, (2, *size, 3), np.uint8), (16, 24)
    middle = np.pad(np.ones((12, 18), np.uint8), [(2, 2), (3, 3)])

    def both_ways(mask_of_tiles):
        joined = tiles.join(mask_of_tiles(tiles.cut(tf.constant(images), tile)), images, tile)
        mask, _ = tiles.in_batches(lambda some: (mask_of_tiles(some), 0.0), tf.constant(images[1]), tile, "uint8")
        np.testing.assert_array_equal(mask, joined[1])
        return joined.numpy()

    np.testing.assert_array_equal(both_ways(lambda pixels: pixels[..., 1]), images[..., 1])
    assert both_ways(lambda pixels: 0 * pixels[..., 0] + middle)[:, 2:-2, 3:-3].all()


def test_a_class_that_the_data_lacks_takes_no_others_id():
    assert MaskServing.ids.fget(SimpleNamespace(_values=[5, -1, 0], _in_colour=False)).tolist() == [5, 1, 0]


def test_a_mirrored_views_logits_are_mirrored_back():
    logits = np.random.default_rng(0).normal(size=(1, 3, 4, 2)).astype(np.float32)
    merged = MaskServing.merge_views(None, tf.stack([logits, 3 * logits[:, :, ::-1]], 1))
    np.testing.assert_allclose(merged, 2 * logits, rtol=1e-6)


@pytest.mark.parametrize(("tiled", "shape"), [(True, (32, 48, 3)), (False, (667, 1000, 3))])
def test_an_export_is_checked_on_less_than_a_whole_scan(tiled, shape):
    task = SimpleNamespace(tiled=tiled, config=SimpleNamespace(size=(16, 24)))
    assert MaskServing.export_example(task, np.zeros((2000, 3000, 3), np.uint8)).shape == shape


def test_the_report_has_the_scores_by_class_and_the_truth_beside_the_prediction(run):
    page, found = (run() / "report.html").read_text(), json.loads((run() / "findings.json").read_text())
    assert all(f"<span>{title}</span>" in page for title in ("mIoU", "Dice", "pixel accuracy"))
    assert "<th>IoU</th>" in page
    assert sorted(found["charts"]["scores"]["rows"]) == ["0", "3", "7"]
    assert page.count("swatch patch") == 3
    shares = [float(mistake["caption"].partition("%")[0]) for mistake in found["worst"]]
    assert len(shares) == 5
    assert shares == sorted(shares, reverse=True)
    pair = Image.open(io.BytesIO(base64.b64decode(found["worst"][0]["jpeg"])))
    assert pair.width > 2 * pair.height
    assert len(page) < 400_000
