"""An output replaces only an earlier output of its kind, as it was written."""

import contextlib
import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from matplotlib.figure import Figure
from PIL import Image
from workplace import own_model, snapshot, store

import tapewright
from tapewright import TapewrightError, UsageError
from tapewright.commands import predict
from tapewright.commands.bench import measure
from tapewright.commands.find_lr import range_test
from tapewright.config.commands import PredictOptions
from tapewright.data.errors import DataError
from tapewright.data.formats.discovery import read_source
from tapewright.safety.guard import Guard
from tapewright.safety.outputs import Kind

# For each output: the command, its settings, and one of the files that it writes.
OUTPUTS = {
    "table": ("predict", {"input": "new", "output": "out/a.csv"}, "out/a.csv"),
    "lines": ("predict", {"input": "new", "output": "out/a.jsonl"}, "out/a.jsonl"),
    "drawing": ("predict", {"input": "new", "draw": "out"}, "out/01.jpg"),
    "report": ("report", {"output": "out/a.html"}, "out/a.html"),
    "model": ("export", {"output": "out/m.keras"}, "out/m.keras"),
    "manifest": ("export", {"output": "out/m.keras"}, "out/m.keras.json"),
    "saved_model": ("export", {"output": "out"}, "out/saved_model.pb"),
    "sheet": ("check", {"output": "out"}, "out/samples.png"),
    "png": ("find_lr", {"output": "out/a.png"}, "out/a.png"),
    "svg": ("find_lr", {"output": "out/a.svg"}, "out/a.svg"),
    "pack": ("pack", {"output": "out"}, "out/shard-00000-of-00001.tfrecord"),
}
SLOW = ("drawing", "manifest", "saved_model", "sheet", "svg")


def write(name, **more):
    command, settings, _ = OUTPUTS[name]
    return getattr(tapewright, command)(own_model(), **settings | more)


def refused(name, match, **more):
    before = snapshot(".")
    with pytest.raises(UsageError, match=match):
        write(name, **more)
    assert snapshot(".") == before


def forget():
    """As in a copy without hidden files, and in what the first release wrote."""
    for record in Path("out").glob(".*.tapewright"):
        record.unlink()


def visible(folder):
    return sorted(name for name in os.listdir(folder) if not name.endswith(".tapewright"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in OUTPUTS]
)
def test_a_users_file_stays_until_overwrite_and_an_earlier_output_goes_until_it_is_changed(home, monkeypatch, name):
    monkeypatch.setattr(range_test, "sweep", lambda *_: ([0.001, 0.01, 0.1, 1.0], [2.0, 1.5, 1.0, 3.0]))
    file = Path(OUTPUTS[name][2])
    file.parent.mkdir()
    if file.suffix in (".png", ".svg", ".jpg"):
        Figure(figsize=(7, 4)).savefig(file, dpi=120)
    else:
        file.write_text("file,label\nnew/blue/00.jpg,checked by hand\n")
    mine = file.read_bytes()
    refused(name, f"(would replace|holds) {home / file}, which is not known as an earlier .*--overwrite")
    write(name, overwrite=True)
    assert file.read_bytes() != mine
    forget()
    write(name)
    holds_paths = any(bytes(home.parent) in (content or b"") for content in snapshot("out").values())
    assert holds_paths == (name in ("table", "lines"))
    file.write_bytes(file.read_bytes() + b"\n")
    refused(name, "was changed after it was written")


def test_a_dump_keeps_off_another_manifest(home, monkeypatch):
    monkeypatch.delattr(measure, "open_job")
    Path("manifest.json").write_text('{"name": "my app"}')
    with pytest.raises(UsageError, match=r"manifest\.json, which is not known as an earlier dump"):
        tapewright.bench(own_model(), dump_hlo=".")


@pytest.mark.slow
def test_predictions_without_a_record_go_only_if_they_come_out_the_same(home):
    write("table")
    write("table", input="photos")
    forget()
    file = Path("out/a.csv")
    file.write_bytes(file.read_bytes().replace(b".jpg,", b".jpg,not ", 1))
    refused("table", "not known as an earlier prediction", input="photos")
    file.write_text("")
    forget()
    assert write("table").images == 2


def test_overwrite_spares_inputs_and_neighbours_and_counts_only_from_the_user(home):
    shutil.copy("train.csv", "m.keras.json")
    store(train_data="m.keras.json")
    refused("model", "would overwrite the run's --train_data", output="m.keras", overwrite=True)
    store(train_data="loader.py:load")
    refused("drawing", "an image that the run's loader reads", draw="photos/red", overwrite=True)
    store(train_data="photos")
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    Path("theirs.json").write_text('{"overwrite": true}')
    refused("pack", r"holds .*notes\.txt", config="theirs.json")
    write("pack", overwrite=True)
    assert Path("out/notes.txt").read_text() == "mine"


def test_a_pack_replaces_a_whole_earlier_one_of_the_same_split(home):
    assert write("pack", shard_megabytes=0.001).shards > 2
    write("pack")
    assert visible("out") == ["shard-00000-of-00001.tfrecord", "tapewright-pack.json"]
    refused("pack", "earlier validation pack", split="val", val_data="new")
    write("pack", split="val", val_data="new", output="val")
    refused("pack", "earlier training pack", output="val")


def test_training_leaves_a_page_that_is_not_its_own(home, capsys):
    Path("run/report.html").write_text("<h1>My notes</h1>")
    assert tapewright.train(own_model()).status == "finished"
    assert Path("run/report.html").read_text() == "<h1>My notes</h1>" and "--overwrite" in capsys.readouterr().err


def test_the_first_drawings_appear_while_the_rest_are_made(home, monkeypatch):
    seen, save = [], Image.Image.save
    monkeypatch.setattr(predict, "FIRST_DRAWINGS", 2)
    monkeypatch.setattr(
        Image.Image, "save", lambda *a, **k: seen.append(len([*Path().glob("out/*.jpg")])) or save(*a, **k)
    )
    write("drawing", input="photos/red")
    assert seen == [0, 0, 2, 2]


@contextlib.contextmanager
def copied_at_each_change(monkeypatch):
    """Gives a list of copies of `out`, as a kill before each rename or removal would leave it."""
    copies = []

    def before(change):
        def changed(*arguments, **keywords):
            copies.append(shutil.copytree("out", f"killed{len(copies)}"))
            return change(*arguments, **keywords)

        return changed

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(os, name, before(getattr(os, name)))
        yield copies


def pair(folder, text):
    """Writes a file and its companion, of a kind that only the record can tell."""
    path, kind = Path(folder, "a").absolute(), Kind("pair", lambda file: False)
    with Guard(PredictOptions()).output_file("output", path, kind, ".json").drafting() as draft:
        draft.write_text(text)
        draft.with_suffix(".json").write_text(text)


def test_after_a_kill_at_any_moment_no_files_are_mixed_and_the_command_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pair("out", "old")
    with copied_at_each_change(monkeypatch) as copies:
        pair("out", "new")
    states = [[file.read_text() for file in sorted(Path(copy).glob("a*"))] for copy in copies]
    assert [state for state, _ in itertools.groupby(states)] == [["old", "old"], ["old"], ["new"], ["new", "new"]]
    for copy in copies:
        pair(copy, "again")
        assert visible(copy) == ["a", "a.json"] and Path(copy, "a").read_text() == "again"


def test_a_killed_pack_is_whole_or_refused_and_can_be_made_again(home, monkeypatch):
    def images(folder):
        source = read_source(folder)
        return list(map(source.images.read, source.image_ids))

    write("pack", shard_megabytes=0.003, seed=1)
    forget()
    old, broken = images("out"), 0
    with copied_at_each_change(monkeypatch) as copies:
        write("pack", shard_megabytes=0.003, seed=2)
    assert old != (new := images("out"))
    for copy in copies:
        try:
            assert images(copy) in (old, new)
        except DataError:
            broken += 1
        write("pack", output=copy, shard_megabytes=0.003, seed=2)
        assert images(copy) == new and visible(copy) == visible("out")
    assert broken


def test_two_commands_do_not_write_one_output_together(tmp_path):
    output = Guard(PredictOptions()).output_file("output", tmp_path / "a", Kind("pair", bool))
    with output.drafting(), pytest.raises(UsageError, match="Another process"):
        pair(tmp_path, "second")


def test_a_full_disk_gives_one_message_and_keeps_the_earlier_export(home, monkeypatch):
    def fail(error):
        def failing(*_, **__):
            raise error

        return failing

    write("saved_model")
    before, full = snapshot("."), os.strerror(errno.ENOSPC)
    for owner, name, error, message in (
        (shutil, "copyfileobj", OSError(errno.ENOSPC, full), f"out cannot be written: {full}"),
        (tf.saved_model, "save", tf.errors.ResourceExhaustedError(None, None, f"a.pb; {full}"), f"{full}.*TMPDIR"),
    ):
        monkeypatch.setattr(owner, name, fail(error))
        with pytest.raises(TapewrightError, match=message) as failure:
            write("saved_model")
        assert (failure.value.exit_status, snapshot(".")) == (1, before)
