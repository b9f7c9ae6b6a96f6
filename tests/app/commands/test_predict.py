import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from trained_runs import FORMULA, blotches, predict, trained_run

import tapewright
from tapewright import cli
from tapewright.data.transforms import geometry
from tapewright.errors import UsageError
from tapewright.tasks import Classification
from tapewright.tasks.drawing import class_colour

pytestmark = pytest.mark.xdist_group("trained_runs")

RED, GREEN = (255, 50, 50), (40, 220, 80)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return lambda name: trained_run(name, tmp_path_factory.getbasetemp())


def lines_of(*arguments, **settings):
    return list(predict(*arguments, **settings).predictions)


def table(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_the_validation_folder_gives_the_confusion_of_evaluate(run):
    folder = run("classification")
    scored = tapewright.evaluate(model_dir=folder, trust_code=True)
    lines = lines_of(folder, folder.parent / "val", scores="all")
    truths, confusion = [line["file"].split("/")[-2] for line in lines], np.zeros((3, 3), int)
    for truth, line in zip(truths, lines, strict=True):
        confusion[scored.classes.index(truth), scored.classes.index(line["label"])] += 1
    assert confusion.tolist() == scored.confusion
    assert 0 < scored.accuracy == np.trace(confusion) / 21 < 1
    own = [line["probabilities"][truth] for truth, line in zip(truths, lines, strict=True)]
    assert -np.mean(np.log(own)) == pytest.approx(scored.loss, rel=1e-5)
    for line in lines:
        ranked = sorted(line["probabilities"].items(), key=lambda pair: -pair[1])
        assert [(entry["label"], entry["score"]) for entry in line["top"]] == ranked
        assert (line["label"], line["score"]) == ranked[0]


def test_unreadable_files_are_named_and_the_rest_keep_their_order_on_any_split(run, tmp_path, capsys):
    good = blotches(tmp_path, [(20 + i, 30) for i in range(7)])
    (tmp_path / "cut.png").write_bytes(good[0].read_bytes()[:200])
    (tmp_path / "empty.jpg").touch()
    names = [
        "cut.png",
        *(path.name for path in good[:2:-1]),
        "gone.png",
        *(path.name for path in good[:3]),
        "empty.jpg",
    ]
    (tmp_path / "list.txt").write_text("\n".join(names))
    alone = {line["file"]: line for line in lines_of(run("classification"), tmp_path / "0*.png", batch_size=1)}

    result = predict(run("classification"), tmp_path / "list.txt", batch_size=4, devices="cpu:2")
    assert [line["file"] for line in result.predictions] == [str(tmp_path / name) for name in names if name[0] == "0"]
    for line in result.predictions:
        assert line["score"] == pytest.approx(alone[line["file"]]["score"], abs=1e-5)
    bad, log = [str(tmp_path / name) for name in ("cut.png", "gone.png", "empty.jpg")], capsys.readouterr().err
    assert (result.images, [problem["where"] for problem in result.unreadable]) == (7, bad)
    assert all(path in log for path in bad)
    assert result.exit_status == 2 and "--on_bad_example=skip" in log
    assert predict(run("classification"), tmp_path / "list.txt", on_bad_example="skip").exit_status == 0


def test_images_are_read_only_a_little_ahead(run, tmp_path, monkeypatch):
    paths, line = blotches(tmp_path, [(8, 8)] * 200), Classification.line
    monkeypatch.setattr(Classification, "line", lambda *given: paths[40].unlink(missing_ok=True) or line(*given))
    result = predict(run("classification"), tmp_path, batch_size=4, data_threads=2)
    assert result.unreadable == [{"where": str(paths[40]), "what": "no such file"}]


def test_a_table_has_a_column_a_class_and_no_formula(run, tmp_path):
    folder = run("classification")
    predict(folder, folder.parent / "val", output=tmp_path / "all.csv", scores="all")
    predict(folder, folder.parent / "val", output=tmp_path / "top.csv")
    (header, *rows), (top_header, *top_rows) = table(tmp_path / "all.csv"), table(tmp_path / "top.csv")
    assert (header, top_header) == (["file", f"'{FORMULA}", "blue", "red"], ["file", "label", "score"])
    scores = np.array([row[1:] for row in rows], float)
    np.testing.assert_allclose(scores.sum(1), 1, atol=1e-6)
    assert [row[1] for row in top_rows] == [header[1 + best] for best in scores.argmax(1)]
    assert [float(row[2]) for row in top_rows] == scores.max(1).tolist()


def test_standard_output_is_lines_or_one_object(run, tmp_path, capsys):
    blotches(tmp_path, [(20, 20)] * 3)
    flags = ["predict", f"--model_dir={run('orientation')}", f"--input={tmp_path}", "--trust_code"]
    assert cli._main(flags) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert cli._main([*flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"] == lines
    assert [list(line) for line in lines] == [["file", "angle"]] * 3


def test_boxes_are_in_the_upright_images_own_pixels(run, tmp_path):
    large = Image.open(blotches(tmp_path, [(320, 480)])[0])
    Image.fromarray(geometry.shrink(tf.constant(np.asarray(large)), 160).numpy()).save(tmp_path / "1_shrunk.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "2_on_its_side.png", exif=exif)
    whole, shrunk, turned = lines_of(run("detection"), tmp_path, score_threshold=0)
    assert len(whole["boxes"]) == 7
    np.testing.assert_allclose(whole["boxes"], 2 * np.array(shrunk["boxes"]), atol=1e-3)
    assert turned | {"file": ""} == whole | {"file": ""}

    cut = np.mean(whole["scores"][2:4])
    predict(run("detection"), tmp_path / "000.png", score_threshold=cut, output=tmp_path / "out.csv")
    header, *rows = table(tmp_path / "out.csv")
    assert header == ["file", "label", "score", "xmin", "ymin", "xmax", "ymax"]
    assert [[row[1], *map(float, row[2:])] for row in rows] == [
        [whole["labels"][i], whole["scores"][i], *whole["boxes"][i]] for i in range(3)
    ]


def test_an_fddb_submission_names_images_as_the_fold_does(run, tmp_path):
    path = blotches(tmp_path / "2002" / "08" / "big", [(100, 150)])[0]
    (tmp_path / "FDDB-folds").mkdir()
    fold = tmp_path / "FDDB-folds" / "FDDB-fold-01-ellipseList.txt"
    fold.write_text("2002/08/big/000\n1\n30 20 1.5 60 50  1\n")
    predict(run("detection"), fold, output=tmp_path / "fold-01-out.txt")
    name, count, *rows = (tmp_path / "fold-01-out.txt").read_text().splitlines()
    [line] = lines_of(run("detection"), path, score_threshold=0.05, draw=tmp_path / "drawn")
    assert (name, count) == ("2002/08/big/000", "7")
    x, y, width, height = np.array([row.split()[:4] for row in rows], int).T
    np.testing.assert_allclose(np.stack([x, y, x + width, y + height], 1), line["boxes"], atol=0.5)
    assert [float(row.split()[4]) for row in rows] == line["scores"]
    left, _, right, bottom = line["boxes"][0]
    drawn = Image.open(tmp_path / "drawn" / "000.png").getpixel((int((left + right) / 2), int(bottom - 1)))
    assert drawn == class_colour(("disc", "square").index(line["labels"][0]))


def corrected(window, probabilities):
    """The recipe's inverse, of the mean of the patterns above the threshold."""
    shifts, scales = (-0.17, 0, 0.17), (0.83, 0.91, 1.0, 1.10, 1.21)
    chosen = [int(label) for label, probability in probabilities.items() if probability > 0.04]
    scale, dx, dy = np.mean([(scales[i % 5], shifts[i // 15], shifts[i // 5 % 3]) for i in chosen], 0)
    x, y, width, height = window
    return [x + dx * width, y + dy * height, x + (dx + scale) * width, y + (dy + scale) * height]


def test_patches_and_windows_on_photographs_are_corrected(run, tmp_path):
    photographs, windows = blotches(tmp_path, [(90, 120)] * 2), [(10, 20, 30, 40), (60, 5, 50, 44), (0, 0, 25, 25)]
    (tmp_path / "patches").mkdir()
    for index, (x, y, width, height) in enumerate(windows):
        Image.open(photographs[1]).crop((x, y, x + width, y + height)).save(tmp_path / "patches" / f"{index}.png")
    patches = lines_of(run("calibration"), tmp_path / "patches", scores="all")
    for window, patch in zip(windows, patches, strict=True):
        np.testing.assert_allclose(patch["boxes"], [corrected((0, 0, *window[2:]), patch["probabilities"])], atol=1e-4)

    faces = "\n".join(" ".join(map(str, window)) for window in windows)
    (tmp_path / "windows.txt").write_text(f"000.png\n0\n001.png\n3\n{faces}\n")
    bare, line = lines_of(run("calibration"), tmp_path / "windows.txt", batch_size=2, draw=tmp_path / "drawn")
    assert (bare["windows"], bare["boxes"]) == ([], [])
    np.testing.assert_allclose(line["windows"], [(x, y, x + w, y + h) for x, y, w, h in windows], atol=1e-4)
    wanted = [corrected(window, patch["probabilities"]) for window, patch in zip(windows, patches, strict=True)]
    np.testing.assert_allclose(line["boxes"], wanted, atol=1e-4)
    assert {RED, GREEN} <= {colour for _, colour in Image.open(tmp_path / "drawn" / "001.png").getcolors(2**20)}


def test_columns_that_may_be_windows_are_not_passed_over(run, tmp_path):
    blotches(tmp_path, [(90, 120)])
    (tmp_path / "faces.csv").write_text("file,a,b,c,d\n000.png,10,20,30,40\n")
    with pytest.raises(UsageError, match=r"(?s)--box_format.*--accept=windows"):
        predict(run("calibration"), tmp_path / "faces.csv")


def test_drawing_turns_an_image_back_by_its_angle(run, tmp_path):
    pixels = np.zeros((101, 101, 3), np.uint8)
    pixels[48:53, 88:93] = 255  # To the right of the centre.
    Image.fromarray(pixels).save(tmp_path / "dot.png")
    [line] = lines_of(run("orientation"), tmp_path / "dot.png", draw=tmp_path / "drawn")
    drawn = np.asarray(Image.open(tmp_path / "drawn" / "dot.png"))[..., 0]
    down, right = np.argwhere(drawn > 128).mean(0) - (np.array(drawn.shape) - 1) / 2
    assert 5 < abs(line["angle"]) < 175
    assert np.degrees(np.arctan2(down, right)) == pytest.approx(line["angle"], abs=1.5)


def test_drawn_images_overwrite_neither_each_other_nor_the_input(run, tmp_path):
    inputs = [*blotches(tmp_path / "in" / "a", [(200, 210)]), *blotches(tmp_path / "in" / "b", [(200, 220)])]
    Image.new("RGB", (230, 200), "white").save(tmp_path / "in" / "a" / "000.bmp")
    Image.new("RGB", (240, 200), "white").save(tmp_path / "in" / "a" / "000.bmp.png")
    before = [path.read_bytes() for path in inputs]
    predict(run("classification"), tmp_path / "in", draw=tmp_path / "out")
    assert sorted(Image.open(path).width for path in (tmp_path / "out").rglob("*.png")) == [210, 220, 230, 240]
    assert Image.open(tmp_path / "out" / "a" / "000.bmp.png").getpixel((0, 0)) == (0, 0, 0)  # The label's plate.

    (tmp_path / "link").symlink_to(tmp_path / "in")
    for given in (tmp_path / "in", tmp_path / "in" / "*" / "*.png"):
        with pytest.raises(UsageError, match="a folder of its own"):
            predict(run("classification"), given, draw=tmp_path / "link")
    assert [path.read_bytes() for path in inputs] == before


def test_a_users_task_gives_its_raw_outputs(run, tmp_path):
    folder = run("own")
    predict(folder, folder.parent / "val", output=tmp_path / "out.csv", draw=tmp_path / "drawn")
    header, *rows = table(tmp_path / "out.csv")
    assert header == ["file", "outputs_0", "outputs_1", "outputs_2"]
    logits, wanted = np.array([row[1:] for row in rows], float), np.repeat(np.eye(3), 7, 0)
    loss = (np.logaddexp(0, logits) - wanted * logits).sum(1).mean()
    assert loss == pytest.approx(tapewright.evaluate(model_dir=folder, trust_code=True).loss, rel=1e-5)
    assert len(list((tmp_path / "drawn").rglob("*.png"))) == 21


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": None}, "Give --input"),
        ({"output": "out.xlsx"}, "ends in .csv, .jsonl"),
        ({"input": "kept.csv", "output": "kept.csv"}, "would overwrite --input"),
        ({"output": "run/metrics.jsonl"}, "the run's own files"),
        ({"output": "out.txt"}, "this run gives none"),
        ({"output": "kept.csv", "scores": "all", "overwrite": True}, "one probability a class"),
        ({"output": "kept.csv", "input": "empty.png", "overwrite": True}, "empty.png: the file is empty"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(run, tmp_path, monkeypatch, settings, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run("orientation"), "run")
    blotches(tmp_path, [(20, 20)])
    (tmp_path / "kept.csv").write_text("file\n000.png\n")
    (tmp_path / "empty.png").touch()
    before = sorted(tmp_path.iterdir())
    with pytest.raises(UsageError, match=message):
        tapewright.predict(**{"model_dir": "run", "input": "000.png", "trust_code": True, **settings})
    assert (sorted(tmp_path.iterdir()), (tmp_path / "kept.csv").read_text()) == (before, "file\n000.png\n")
