"""No output costs the user a file, whether by where it points or by a link inside a run."""

import os
import random
import shutil
import stat
from contextlib import suppress
from pathlib import Path

import pytest
from runs import curves
from workplace import SETTINGS, enter_copy, own_model, put_link, snapshot, store

import tapewright
from tapewright import UsageError, cli
from tapewright.data.io.files import glob_reaches
from tapewright.data.io.writing import atomic_write, write_whole

NEW_RUN = {"train_data": "photos", "model": "net.py:build", **SETTINGS}


def predict(**settings):
    return tapewright.predict(own_model(), **{"input": "new/blue", **settings})


def refused(command, *config, match, **settings):
    before = snapshot(".")
    with pytest.raises(UsageError, match=match):
        command(*config, **settings)
    assert snapshot(".") == before


# Outputs and inputs


@pytest.mark.parametrize(
    ("command", "settings"),
    [
        (tapewright.train, {"model_dir": "photos/run"}),
        (tapewright.train, {"model_dir": "other", "cache": "photos"}),
        (tapewright.train, {"model_dir": "run/checkpoints/more", "init_from": "run"}),
        (tapewright.bench, {"dump_hlo": "shortcut/hlo"}),
        (tapewright.pack, {"output": "photos/packed"}),
        (tapewright.check, {"train_data": "photos/*", "output": "photos/look"}),
        (tapewright.check, {"train_data": "loader.py:load", "output": "photos/red"}),
        (tapewright.check, {"train_data": "train.csv", "data_root": "photos", "output": "photos/look"}),
        (tapewright.find_lr, {"val_data": "new", "val_fraction": None, "output": "new/blue/plot.png"}),
    ],
)
def test_nothing_is_written_into_the_data(home, command, settings):
    put_link("shortcut", "photos")
    refused(command, **NEW_RUN | settings, match="would write into .*outside")


def test_the_remedy_names_the_whole_of_the_data(home):
    refused(predict, draw="photos/red", match=r"outside .*/photos\.$")


@pytest.mark.parametrize("data", ["train.csv", "photos/*/*.jpg", "links", "loader.py:load"])
def test_the_runs_images_are_not_drawn_over_however_it_names_them(home, data):
    for file in Path("photos").glob("*/*"):
        put_link(Path("links", *file.parts[1:]), file)
    store(train_data=data)
    refused(predict, draw="photos/red", match="would overwrite .*a folder of its own|an earlier drawing")


def test_earlier_drawings_are_replaced_though_the_runs_loader_is_not_run(home):
    store(train_data="loader.py:load")
    assert [predict(draw="drawn").images for _ in range(2)] == [2, 2]


def test_a_yolo_file_stands_for_its_folders(home):
    for split, folder in (("train", "photos/red"), ("val", "photos/blue")):
        shutil.copytree(folder, f"images/{split}")
        for file in Path(folder).iterdir():
            write_whole(Path("labels", split, f"{file.stem}.txt"), "0 .5 .5 .2 .2\n")
    Path("data.yaml").write_text("train: images/train\nval: images/val\nnames: [a]\n")
    store(train_data="data.yaml")
    refused(predict, draw="images/val/drawn", match="into the images of the run's --train_data")
    refused(predict, output="labels/val/00.txt", match="overwrite a file of the run's --train_data")


def test_files_that_a_command_or_its_run_reads_are_not_replaced(home, capsys):
    Path("weights.keras").write_text("mine")
    store(train_data="train.csv", init_from="weights.keras")
    put_link("labels.csv", "train.csv")
    refused(predict, output="labels.csv", match="overwrite the run's --train_data")
    refused(predict, output="names.txt", match="overwrite the run's --class_names")
    refused(predict, draw="run/checkpoints/best", match="the run's own files")
    refused(tapewright.export, own_model(), output="weights.keras", match="overwrite the run's --init_from")
    Path("manifest.json").write_text("{}")
    refused(tapewright.bench, config="manifest.json", dump_hlo=".", match="overwrite --config")
    Path("flags").write_text("--flagfile=inner.txt\n")
    Path("inner.txt").write_text("--model_dir=run\n--input=new\n")
    assert cli._main(["predict", "--flagfile", "flags", "--output=inner.txt"]) == 2
    assert "a file that the settings come from" in capsys.readouterr().err


def test_what_is_harmless_is_allowed(home):
    store(train_data="train.csv", data_root=".")
    for output in ("labels.csv", "labels.csv", "new/labels.csv", "photos/red/labels.csv"):
        assert predict(input="new", output=output).images == 2
    assert predict(input="new/blue/*.jpg", draw="new/blue/drawn").images == 2
    assert tapewright.check(train_data="train.csv", data_root=".", output=".", image_size=8).samples


@pytest.mark.slow
def test_a_run_that_already_lies_in_its_data_goes_on(home):
    store(cache="photos/cache")
    write_whole(Path("photos/cache/earlier.pixels"), "")
    folder = Path("run").rename("photos/run")
    assert tapewright.train(model_dir=folder, trust_code=True).status == "finished"
    assert tapewright.report(folder).output == str(home / folder / "report.html")


@pytest.mark.parametrize(
    ("pattern", "reached", "passed_over"),
    [
        ("", "a/b.jpg", ".a/b.jpg"),
        ("*.jpg", "a.jpg", "a/b.jpg"),
        ("*", "a/b.jpg", ""),
        ("**/x/*.jpg", "a/b/x/c.jpg", "a/b/c.jpg"),
        ("a/**/*.jpg", "a/b.jpg", "b/a/c.jpg"),
    ],
)
def test_what_a_glob_reaches(pattern, reached, passed_over):
    assert glob_reaches(pattern, Path(reached)) and not glob_reaches(pattern, Path(passed_over))


# Links


@pytest.mark.slow
def test_training_names_the_links_in_its_way_and_goes_on_once_they_are_copies(home):
    for name in ("metrics.jsonl", "checkpoints/latest"):
        put_link(f"run/{name}", shutil.move(f"run/{name}", Path(name).name))
    put_link("run/tensorboard/plugins", "nowhere")
    refused(tapewright.train, own_model(), match=r"(?s)3 link.*metrics\.jsonl.*plugins.*latest")
    shutil.copytree("run", "copied", ignore_dangling_symlinks=True)
    assert tapewright.train(own_model(), model_dir="copied").resumed_from == 3


@pytest.mark.slow
def test_a_copy_made_of_hard_links_trains_on_alone(home):
    shutil.copytree("run", "copied", copy_function=os.link)
    before = snapshot("run")
    tapewright.train(own_model(), model_dir="copied")
    assert snapshot("run") == before
    assert [row["step"] for row in curves(Path("copied")) if row["split"] == "train"] == [1, 2, 3, 4]


def test_only_a_link_that_the_user_names_is_followed(home):
    Path("kept").mkdir()
    for link, target in (("run/export", "kept"), ("run/cache", "kept"), ("run/labels.csv", "loader.py")):
        put_link(link, target)
    store(cache="run/cache")
    refused(tapewright.train, own_model(), match="run/cache, a link inside a run")
    refused(tapewright.export, own_model(), match="run/export, a link inside a run")
    refused(predict, output="run/labels.csv", match=r"labels\.csv, a link inside a run")

    links = {"latest": "run", "out.csv": "kept/a.csv", "drawn": "kept/drawn", "model.keras": "kept/v2"}
    for link, target in links.items():
        put_link(link, target)
    predict(model_dir="latest", output="out.csv", draw="drawn")
    tapewright.export(own_model(), output="model.keras")
    assert all(map(os.path.islink, links))
    assert sorted(entry.name for entry in Path("kept").glob("[!.]*")) == ["a.csv", "drawn", "v2", "v2.json"]


def test_a_pipe_or_a_device_is_never_replaced(home):
    os.mkfifo("pipe")
    put_link("out.csv", "pipe")
    refused(predict, output="out.csv", match="no ordinary file")


def test_a_whole_file_has_ordinary_permissions_and_leaves_nothing_when_it_fails(tmp_path):
    plain, file = tmp_path / "plain", tmp_path / "file"
    plain.touch()
    write_whole(file, "new")
    assert file.stat().st_mode == plain.stat().st_mode
    file.chmod(0o640)
    write_whole(file, "kept")
    with pytest.raises(KeyboardInterrupt), atomic_write(file) as draft:
        draft.write(b"half")
        raise KeyboardInterrupt
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode), len(os.listdir(tmp_path))) == ("kept", 0o640, 2)
    plain.chmod(0o777)
    put_link(file, plain)
    write_whole(file, "own")
    assert not (file.is_symlink() or file.stat().st_mode & 0o133 or plain.read_text())


# Both at once

FILES_OF_A_RUN = (
    *(".lock", "train.log", "history.jsonl", "metrics.jsonl", "findings.json", "report.html", "config.json.partial"),
    *(".report.html.tapewright", "out/.drawing.tapewright", "export/.model.keras.tapewright"),
    *("checkpoints/latest/checkpoint", "checkpoints/latest/spare-3.index", "checkpoints/best/checkpoint"),
    *("tensorboard/val/events.out.tfevents.1.tapewright", "export/model.keras.json"),
)
FOLDERS_OF_A_RUN = (
    *("checkpoints/best", "checkpoints/latest/damaged", "checkpoints/latest/ckpt-4_temp", "tensorboard/train"),
    *("tensorboard", "out/.0.partial"),
)
PLACES = (
    *("out", "shortcut", "run/out", "run/checkpoints", "run/cache/out", "run/export/out"),
    *("photos", "photos/red", "photos/more", "new/blue"),
)
# A command's flag for an output, the output's name within the place, and its other settings. It is tried until it has
# succeeded so many times; a refusal costs little.
COMMANDS = {
    "train": ("cache", "", {}, 2),
    "predict": ("draw", "", {"input": "new/blue"}, 2),
    "export": ("output", "model.keras", {}, 1),
    "report": ("output", "page.html", {}, 20),
    "check": ("output", "", {}, 1),
    "pack": ("output", "", {}, 10),
    "find_lr": ("output", "", {"sweep_steps": 10}, 1),
    "bench": ("dump_hlo", "", {"seconds": 0.01}, 1),
}
FURTHER = ("check", "find_lr", "bench")  # They write through the same guard as the others.
MOST_TRIALS = 200


def plant_links(rng):
    write_whole(Path("mine/thesis.txt"), "mine")
    write_whole(Path("mine/ckpt-1.index"), "mine")
    put_link("shortcut", "elsewhere")
    for name in rng.sample(FILES_OF_A_RUN, 6):
        hard = rng.random() < 0.5
        targets = (
            ["mine/thesis.txt", "photos/red/00.jpg"] if hard else ["names.txt", "photos/red/01.jpg", "mine/absent"]
        )
        put_link(f"run/{name}", rng.choice(targets), hard=hard)
    for name in ("00.jpg", "samples.png", "find_lr.png", "manifest.json"):
        put_link(f"run/out/{name}", "mine/thesis.txt", hard=rng.random() < 0.5)
    folders = [name for name in ("export", "cache") if rng.random() < 0.6]
    for name in folders + rng.sample(FOLDERS_OF_A_RUN, rng.random() < 0.4):
        put_link(f"run/{name}", rng.choice(["mine", "mine/absent", "photos/red"]))


@pytest.mark.parametrize(
    "command", [pytest.param(name, marks=pytest.mark.slow) if name in FURTHER else name for name in COMMANDS]
)
def test_no_command_changes_a_byte_outside_its_output(command, tmp_path_factory, tmp_path, monkeypatch):
    flag, name, settings, successes = COMMANDS[command]
    rng = random.Random(command)
    for trial in range(MOST_TRIALS):
        home = enter_copy(tmp_path_factory.getbasetemp(), tmp_path / str(trial), monkeypatch)
        plant_links(rng)
        data = rng.choice(["photos", "photos/*", "train.csv"])
        store(train_data=data)
        place = rng.choice(PLACES) if trial else "run/out"
        by_default = command in ("train", "export", "report") and rng.random() < 0.5
        output = {} if by_default else {flag: Path(place, name)}
        allowed = [home / "run"] * (by_default or command == "train")
        allowed += [home / ("elsewhere" if place == "shortcut" else place)] * (not by_default)
        before = snapshot(home)
        with suppress(UsageError):
            getattr(tapewright, command)(own_model(), **settings, **output)
            successes -= 1
        after = snapshot(home)
        for path in (path for path in before.keys() | after.keys() if before.get(path, 0) != after.get(path, 0)):
            is_folder_above = path not in before and any(folder.is_relative_to(path) for folder in allowed)
            assert is_folder_above or any(map(path.is_relative_to, allowed)), (trial, path)
            assert path not in before or path.is_relative_to(home / "run"), (trial, path)
            assert data == "train.csv" or not path.is_relative_to(home / "photos"), (trial, path)
        if not successes:
            return
    pytest.fail("nearly every trial was refused, so little was shown")
