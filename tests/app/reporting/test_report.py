import base64
import io
import json
import logging
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder, fromstring

import matplotlib
import numpy as np
import pytest
import runs
from PIL import Image

import tapewright
from tapewright import Config, UsageError, cli, reporting
from tapewright.config.recipes import RECIPES
from tapewright.reporting import charts
from tapewright.reporting.charts import BOTTOM, LEFT, RIGHT, TOP
from tapewright.reporting.series import Series
from tapewright.run.folder import RunFolder
from tapewright.run.stored import StoredRun

MARKUP = "\"'></title></style></svg><script>alert(1)</script><img src=//example.invalid onerror=x>"


class Page(HTMLParser):
    """A report as a tree. Parsing fails if an element is left open."""

    def __init__(self, path):
        super().__init__()
        self.source, self._builder, self._open = path.read_text(encoding="utf-8"), TreeBuilder(), []
        self.feed(self.source)
        assert not self._open
        self.root = self._builder.close()
        self.text = text_of(self.root.find("body"))

    def handle_starttag(self, name, attributes):
        self._builder.start(name, dict(attributes))
        self._open.append(name)
        if name in ("img", "meta"):
            self.handle_endtag(name)

    def handle_endtag(self, name):
        assert self._open.pop() == name
        self._builder.end(name)

    def handle_data(self, text):
        if self._open:
            self._builder.data(text)

    def card(self, title):
        return next(figure for figure in self.root.iter("figure") if text_of(figure.find("figcaption")) == title)

    def section(self, title):
        return next(section for section in self.root.iter("section") if section.findtext("h2") == title)

    def tiles(self):
        return {tile.findtext("span"): tile.findtext("b") for tiles in styled(self.root, "tiles") for tile in tiles}

    def command(self):
        return shlex.split("".join(self.root.find(".//pre").itertext()))


def text_of(element):
    return " ".join(element.itertext())


def styled(element, classes):
    return [child for child in element.iter() if set(classes.split()) <= set(child.get("class", "").split())]


def rows_of(element):
    return [[text_of(cell) for cell in row] for row in element.iter("tr")]


def points_of(path):
    return np.array(re.findall(r"[ML]([\d.]+) ([\d.]+)", path.get("d")), float)


def report(*folders, **options):
    return Page(folders[0].parent / tapewright.report(*folders, **options).output)


def train_row(step, **values):
    speed = {"learning_rate": 0.1, "images_per_second": 500.0, "input_wait": 0.02, "skipped_steps": 0}
    return {"step": step, "split": "train", "loss": 2 - step / 1e6, "penalty": 0.0, **speed, **values}


def val_row(step, accuracy):
    return {"step": step, "split": "val", "loss": 1.5, "accuracy": accuracy}


def started(step=0):
    return {"event": "start", "step": step, "resumed": step > 0, "parameters": 1234}


def ended(step=100, status="finished", best=(50, 0.75)):
    best = best and {"step": best[0], "metric": "accuracy", "value": best[1]}
    seconds = {"compile": 10.0, "train": 150.0, "evaluate": 40.0}
    return {"event": "end", "status": status, "step": step, "best": best, "seconds": seconds}


def mistake(caption="cat, taken for dog", where="/photos/cat/1.jpg"):
    jpeg = io.BytesIO()
    Image.new("RGB", (160, 160), "teal").save(jpeg, "JPEG")
    return {"where": where, "caption": caption, "jpeg": base64.b64encode(jpeg.getvalue()).decode()}


def found(worst=(), **kept):
    return {"step": 50, "examples": 20, "charts": kept, "worst": list(worst)}


ROWS = (*map(train_row, range(10, 101, 10)), val_row(25, 0.5), val_row(50, 0.75), val_row(100, 0.625))


def write_run(path, rows=ROWS, history=None, findings=None, names=("cat", "dog"), val="a", resolved=(), **asked):
    config, folder = Config(**asked), RunFolder(path)
    worked_out = config.remembered() | {"best_metric": "accuracy", "model": config.model or "small_cnn"}
    worked_out |= {"decay_for": config.decay_for or config.train_for, **dict(resolved)}
    data = {"train": {"examples": 80}} | ({"val": {"examples": 20, "digest": val}} if val else {})
    path.mkdir(parents=True)
    folder.store(StoredRun(config.asked, config.remembered(), worked_out, names, names, data, {}, {}, 100))
    history = [started(), ended()] if history is None else history
    for file, lines in ((folder.metrics_file, rows), (folder.history_file, history)):
        file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    if findings:
        folder.findings_file.write_text(json.dumps(findings))
    return path


def write_long_run(path):
    """A million steps, with one spike and one loss that was not finite."""
    losses = 1 + np.exp(-np.arange(40_000) / 8000) + np.random.default_rng(0).normal(0, 0.03, 40_000)
    rows = [train_row(25 * (index + 1), loss=loss) for index, loss in enumerate(losses.tolist())]
    rows[10_000]["loss"], rows[30_000]["loss"] = 5.0, None
    rows += [val_row(step, step / 2e6) for step in range(1000, 1_000_001, 1000)]
    return write_run(path, rows, [started(), started(400_000), ended(1_000_000, best=(1_000_000, 0.5))])


def write_wide_run(path):
    """1,000 classes, of which 700 is most often taken for 3."""
    classes = tuple(f"n{number:04} a class with a rather long name, number {number}" for number in range(1000))
    wrong = np.unique(np.random.default_rng(0).integers(0, 500, (10_000, 2)) + np.array([0, 500]), axis=0)
    cells = [*([at, at, 40] for at in range(1000)), *([*pair, 1] for pair in wrong.tolist()), [700, 3, 60]]
    return write_run(path, findings=found([mistake()] * 12, confusion=cells), names=classes)


@pytest.fixture
def warnings():
    said, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("tapewright").addHandler(handler)
    yield said
    logging.getLogger("tapewright").removeHandler(handler)


@pytest.fixture
def no_charts(monkeypatch):
    """Saves the time of drawing curves, for tests of a page's other parts."""
    monkeypatch.setattr(reporting.curves, "line_chart", lambda *_: "")


# Real runs


def test_training_writes_its_report_and_the_command_in_it_repeats_the_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first = tmp_path / "first"
    shutil.copy(runs.TINY_MODEL.rpartition(":")[0], "net.py")
    runs.train(first, model="net.py:build", stop_after=3, log_every=1, eval_every=0, learning_rate=0.01)
    paused = Page(first / "report.html")
    assert "Paused" in paused.text and "No evaluation yet." in paused.text

    result = tapewright.train(model_dir=first, trust_code=True)
    page = Page(first / "report.html")
    assert float(page.tiles()["accuracy"]) == pytest.approx(result.best.value, abs=1e-4)
    said = f"chosen on the validation data; last evaluation: {result.val['accuracy']:.5g}."
    assert said in capsys.readouterr().err
    assert "Finished" in page.text and "resumed at 3" in page.text
    counts = [int(text.text) for text in styled(page.root, "count")]
    assert sum(counts) == RunFolder(first).require().data["val"]["examples"]
    assert len(page.root.findall(".//img")) == 12

    again = tapewright.train(cli.parse_flags("train", page.command()[2:])[0])
    assert again.resumed_from is None and again.model_dir != str(first)
    assert runs.difference(first, tmp_path / again.model_dir) == 0


def test_a_failure_to_draw_never_fails_a_run(tmp_path, monkeypatch, warnings):
    monkeypatch.setattr(reporting, "curves_section", lambda runs: 1 / 0)
    result = runs.train(tmp_path / "run", train_for=1)
    assert (result.status, result.exit_status) == ("finished", 0)
    assert any("Could not write the report" in warning for warning in warnings)
    assert not list((tmp_path / "run").glob("report*"))


# One run


def test_the_result_comes_first_and_is_that_of_the_best_step(tmp_path):
    page = report(write_run(tmp_path / "run"))
    assert list(page.tiles().items()) == [("accuracy", "0.7500"), ("loss", "1.500")]
    header = text_of(page.root.find("body/main")[0])
    assert "0.7500" in header and "best step, 50" in header and "chosen on these examples" in header
    assert "At the last evaluation, step 100, accuracy was 0.6250" in header


def test_the_best_step_and_each_resume_are_marked_where_they_were(tmp_path):
    history = [started(), ended(20, "paused", None), started(20), started(90), started(80), ended(), started(100)]
    page = report(write_run(tmp_path / "run", history=[*history, ended()]))
    for title in ("loss", "accuracy", "learning rate"):
        rules = {rule.findtext("title"): points_of(rule)[0, 0] for rule in styled(page.card(title), "rule")}
        steps = {label: round(100 * (x - LEFT) / (RIGHT - LEFT)) for label, x in rules.items()}
        assert steps == {"resumed at step 20": 20, "resumed at step 80": 80, "best at step 50": 50}
    ((ring,),), (line,) = (styled(page.card("accuracy"), kind) for kind in ("ring", "line"))
    assert [float(ring.get("cx")), float(ring.get("cy"))] == pytest.approx(points_of(line)[1], abs=0.1)


def test_it_says_how_fast_the_run_was_and_where_the_time_went(tmp_path):
    page = report(write_run(tmp_path / "run"))
    assert "500 images/s" in page.text and styled(page.card("images per second"), "line")
    assert rows_of(page.card("where the time went 3 min 20 s")) == [
        ["training", "", "2 min 30 s", "75%"],
        ["evaluating", "", "40 s", "20%"],
        ["compiling", "", "10 s", "5%"],
    ]


def test_whatever_a_task_logs_and_keeps_is_drawn(tmp_path):
    rows = [train_row(step, depth_error=1 / step) for step in (1, 2)]
    spread = {"title": "Depth error", "edges": [0, 1, 2, 3], "counts": [10, 0, 5]}
    findings = found(precision_recall=[[0.25, 1], [1, 0.5]], spread=spread, unheard_of=[1])
    page = report(write_run(tmp_path / "run", rows, findings=findings, task="depth.py:Depth"))
    (dots,) = styled(page.card("depth error"), "dot")
    assert [dot.findtext("title") for dot in dots] == ["training: 1.000 at step 1", "training: 0.5000 at step 2"]
    curve = points_of(styled(page.card("precision by recall"), "line")[0])
    assert ((curve - [LEFT, BOTTOM]) / [RIGHT - LEFT, TOP - BOTTOM]).tolist() == [[0.25, 1], [1, 0.5]]
    bars = {bar.findtext("title"): np.ptp(points_of(bar)[:, 1]) for bar in styled(page.root, "bar")}
    assert bars == {"0 to 1: 10": BOTTOM - TOP, "2 to 3: 5": (BOTTOM - TOP) / 2}


def test_the_matrix_has_true_classes_in_rows_and_the_mistakes_are_images(tmp_path):
    worst = mistake()
    page = report(write_run(tmp_path / "run", findings=found([worst], confusion=[[0, 0, 6], [0, 1, 4], [1, 1, 10]])))
    (wrong,) = styled(page.root, "wrong")
    assert wrong.findtext("title") == "cat taken for dog: 4 (40%)"
    assert float(wrong.get("x")) > float(wrong.get("y")) == 0
    assert page.root.find(".//img").get("src") == "data:image/jpeg;base64," + worst["jpeg"]
    assert "cat, taken for dog cat/1.jpg" in page.text


FAILED = {"event": "end", "status": "failed", "step": 30, "message": "Training diverged: no more."}
STATES = {
    "just begun": ({"rows": [], "history": []}, ["Still training, or killed", "Nothing has been logged yet."]),
    "not evaluated": ({"rows": ROWS[:2], "history": [started()]}, ["step 20 of 100", "No evaluation yet."]),
    "killed": ({"history": [started()], "findings": found()}, ["Still training, or killed", "best step, 50"]),
    "killed without findings": ({"history": [started()]}, ["0.6250", "Validation at step 100."]),
    "resumed and training": (
        {"history": [started(), ended(30, "paused", (25, 0.5)), started(30)], "findings": found()},
        ["Still training, or killed", "best step, 50", "3 min 20 s to step 30"],
    ),
    "rewound to before its best": (
        {"rows": ROWS[:2], "history": [started(), started(10)], "findings": found()},
        ["step 20 of 100", "examples at step 50"],
    ),
    "stopped early": ({"history": [started(), ended(status="stopped_early")]}, ["Stopped early"]),
    "no validation": (
        {"rows": ROWS[:10], "history": [started(), ended(best=None)], "val": None},
        ["2.000 training loss", "This run has no validation data."],
    ),
    "diverged": (
        {"rows": [train_row(10, loss=1e38), train_row(20, loss=None, skipped_steps=9)], "history": [started(), FAILED]},
        ["Failed", "Training diverged: no more.", "not finite training loss", "was not finite: 9."],
    ),
    "never finite": ({"rows": [train_row(10, loss=None)], "history": [started(), FAILED]}, ["training: not finite"]),
}


@pytest.mark.parametrize(("files", "phrases"), STATES.values(), ids=STATES)
def test_a_run_in_any_state_has_a_report_that_says_so(tmp_path, files, phrases):
    folder = write_run(tmp_path / "run", **files)
    for name in ("metrics.jsonl", "history.jsonl"):
        with (folder / name).open("a") as file:
            file.write('{"step": 110, "spl')
    page = report(folder)
    assert [phrase for phrase in phrases if phrase not in page.text] == []
    compared = report(folder, write_run(tmp_path / "other"), output=tmp_path)
    assert len(rows_of(compared.root.find(".//header"))) == 3
    assert not re.search(r"\b(nan|inf)\b", page.source + compared.source)


def drawn(values):
    """The labels of the vertical axis, and the height of each point."""
    values = np.array(values, float)
    line = charts.Line("a", Series(np.arange(len(values)), values), "a")
    chart = fromstring(charts.line_chart("", "", charts.Scale(0, 3), charts.Scale.of_curves(values), [line]))
    return [label.text for label in styled(chart, "tick end")], points_of(styled(chart, "line")[0])[:, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [
        [0],
        [1],
        [-3, -3],
        [1, 1 + 1e-12],
        [5e-324, 0],
        [5e-324, 1e-320, 1e99],
        [1e-270, 1e-270, 1e99],
        [-1e99, 1e99],
        [0.3, 0.3, 2.5],
        [7, 9],
    ],
    ids=str,
)
def test_an_axis_has_distinct_ticks_and_room_for_any_values(values):
    labels, heights = drawn(values)
    assert 1 <= len(set(labels)) == len(labels) <= 8
    assert len(heights) == len(values) and TOP - 0.1 <= min(heights) <= max(heights) <= BOTTOM + 0.1


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0.31, 0.78], "0.3 0.4 0.5 0.6 0.7 0.8"),
        ([-0.55, 0.3], "-0.6 -0.4 -0.2 0 0.2 0.4"),
        ([1500, 1500], "0 500 1k 1.5k"),
        ([0.2, 0.2, 4], "0.2 0.5 1 2"),
        ([1e-3, 1e-3, 50], "0.001 0.01 0.1 1 10"),
    ],
)
def test_ticks_are_round_numbers(values, labels):
    assert drawn(values)[0] == labels.split()


@pytest.mark.filterwarnings("error")
def test_matplotlib_reads_neither_a_users_text_nor_a_users_settings(tmp_path):
    title = r"$\oops{ 猫 قطة $"
    folder = write_run(tmp_path / "run", findings=found(spread={"title": title, "edges": [0, 1], "counts": [1]}))
    plain = report(folder)
    assert title in [text.text for text in plain.root.iter("text")]
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight", "font.size": 30}):
        assert report(folder).source == plain.source and matplotlib.rcParams["font.size"] == 30


def test_tiles_name_the_metrics_as_the_docs_do(tmp_path):
    keys = ["map", "map50", "map_small", "ap50", "top5_accuracy", "macro_f1", "rmse", "r2", "iou_after", "own_score"]
    page = report(write_run(tmp_path / "run", [val_row(50, 0.75) | dict.fromkeys(keys, 0.5)]))
    names = ["mAP", "mAP50", "mAP small", "AP50", "top-5 accuracy", "macro F1", "RMSE", "R²", "IoU after", "own score"]
    assert list(page.tiles())[2:] == names


def test_the_style_sheet_knows_the_class_of_a_mistakes_card(tmp_path):
    page = report(write_run(tmp_path / "run", findings=found([mistake()])))
    (card,) = (figure for figure in page.root.iter("figure") if figure.find("img") is not None)
    assert f".{card.get('class').split()[-1]} img {{" in page.root.findtext("head/style")


# Large runs


def test_a_million_steps_make_a_small_page_that_hides_no_spike(tmp_path):
    page = report(write_long_run(tmp_path / "run"))
    assert len(page.source) < 100_000
    extremes = points_of(styled(page.card("loss"), "range colour0")[0])
    assert extremes[extremes[:, 1].argmin()] == pytest.approx([LEFT + 0.25 * (RIGHT - LEFT), TOP], abs=1)
    broken = points_of(styled(page.card("loss"), "broken")[0])
    assert broken[:, 0] == pytest.approx([LEFT + 0.75 * (RIGHT - LEFT)] * 2, abs=1)


def test_a_thousand_classes_make_a_small_page_of_the_most_confused(tmp_path):
    page = report(write_wide_run(tmp_path / "run"))
    assert len(page.source) < 100_000 and "the 20 most confused of 1,000 classes" in page.text
    true, taken, times = rows_of(page.card("most often confused"))[1]
    assert (true[:5], taken[:5], times) == ("n0700", "n0003", "60")
    assert rows_of(page.card("weakest classes"))[1][1:] == ["40 of 100", "40%"]


# Several runs


def test_a_comparison_has_results_overlaid_curves_and_only_the_settings_that_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slow = write_run(tmp_path / "slow" / "run", seed=4, learning_rate=0.01)
    history = [started(), ended(best=(100, 0.625))]
    fast = write_run(tmp_path / "fast" / "run", history=history, seed=4, learning_rate=0.5, task_option="side=3")
    page = report(fast, slow)
    assert (tmp_path / "report.html").exists() and not (slow / "report.html").exists()
    assert [row[:6] for row in rows_of(page.root.find(".//header"))] == [
        ["run", "status", "accuracy", "loss", "best step", "last evaluation"],
        ["slow/run", "Finished", "0.7500", "1.500", "50", "0.6250"],
        ["fast/run", "Finished", "0.6250", "1.500", "100", "0.6250"],
    ]
    differences = rows_of(page.section("Settings that differ"))[1:]
    assert differences == [["learning_rate", "0.01", "0.5"], ["task_option side", "–", "3"]]
    for title in ("loss training", "loss validation", "accuracy validation"):
        lines = styled(page.card(title), "line")
        assert [line.findtext("title") for line in lines] == ["slow/run", "fast/run"]
        assert lines[0].get("class") != lines[1].get("class")
    assert "different validation data" not in page.text
    assert "different validation data" in report(slow, write_run(tmp_path / "other", val="b")).text


def write_scored(path, metric, scores, best=50, resumes=()):
    rows = [{"step": step, "split": "val", metric: value} for step, value in scores.items()]
    end = ended() | {"best": best and {"step": best, "metric": metric, "value": scores[best]}}
    return write_run(path, rows, [started(), *map(started, resumes), end], resolved={"best_metric": metric})


def ranking(*folders):
    header = report(*folders, output=folders[0].parent).root.find(".//header")
    return [row[0] for row in rows_of(header)[1:]], header.findtext("p")


@pytest.mark.parametrize(
    ("metric", "others", "order"),
    [
        ("accuracy", {}, "highest first."),
        ("rmse", {}, "lowest first."),
        ("own", {100: 9}, "lowest first."),
        ("own", {30: 9}, "lowest first."),
        ("own", {}, "highest first, though these runs do not show"),
        ("margin_error", {100: 0}, "highest first."),
        ("loss", {10: 0}, "lowest first."),  # From before the resume, when another metric may have decided.
    ],
)
def test_a_comparison_puts_the_best_run_first(tmp_path, no_charts, metric, others, order):
    scored = [write_scored(tmp_path / str(score), metric, {50: score, **others}, resumes=[20]) for score in (2, 3, 1)]
    names, said = ranking(write_run(tmp_path / "begun", [], [started()]), *scored)
    assert names == [*("321" if "highest" in order else "123"), "begun"] and f"the {order}" in said


def test_a_stored_direction_decides_the_order(tmp_path, no_charts):
    folders = [RunFolder(write_scored(tmp_path / str(score), "own", {50: score})) for score in (2, 3, 1)]
    for folder in folders:
        folder.store(replace(folder.require(), direction="min"))
    assert ranking(*(folder.path for folder in folders))[0] == list("123")


def test_runs_without_the_score_neither_choose_the_metric_nor_come_first(tmp_path, no_charts):
    blind = [write_run(tmp_path / name, ROWS[:10], [started(), ended(best=None)], val=None) for name in "abc"]
    broken = write_scored(tmp_path / "broken", "rmse", {50: None}, best=None)
    scored = [write_scored(tmp_path / name, "rmse", {50: score}) for name, score in (("poor", 9), ("good", 1))]
    names, said = ranking(*blind, broken, write_run(tmp_path / "other"), *scored)
    assert names == ["good", "poor", "a", "b", "c", "broken", "other"]
    assert said.startswith("Sorted by RMSE, the lowest first. Runs without that score come last.")
    assert ranking(*blind) == (["a", "b", "c"], "No run has been evaluated, so they are in the order given.")


# The command that repeats a run


def repeated(folder):
    program, command, *flags = report(folder).command()
    assert (program, command) == ("tapewright", "train")
    return Config(**cli.parse_flags(command, flags)[0])


@pytest.mark.parametrize(
    "asked",
    [
        {},
        *({"recipe": name, "learning_rate": 0.03} for name in RECIPES),
        {"train_data": "/my photos/it's $HOME/*.csv", "image_size": "24x32", "classes": "b,a", "freeze": r"conv\d|bn"},
        {"recipe": "orientation", "staircase": False, "deterministic": True, "task_option": ["a=1.5", "b=x", "c=True"]},
        {"recipe": "finetune", "init_from": ""},
        {"recipe": "vgg_bn", "classes": ""},
        {"recipe": "finegrained", "accum_steps": 4},
        {"classes": ["tench, Tinca tinca", "two\nlines"], "model": "net.py:build"},
        {"task_option": {"digits": "1", "words": ["a"], "none": None}},
    ],
    ids=str,
)
def test_the_pasted_command_gives_the_same_settings_in_a_new_folder(no_charts, tmp_path, monkeypatch, asked):
    monkeypatch.chdir(tmp_path)
    config = repeated(write_run(tmp_path / "run", **asked))
    assert config.remembered() == Config(**asked).remembered()
    assert config.folder not in (tmp_path / "run", Config(**asked).folder)
    assert "model" not in asked or config.given["model"] == config.model  # So it needs no --trust_code.


def test_the_command_is_no_longer_than_what_was_asked(tmp_path):
    page = report(write_run(tmp_path / "run", recipe="finetune", seed=3))
    assert page.command()[2:] == ["--model_dir=runs/run-again", "--recipe=finetune", "--seed=3"]


def test_the_command_keeps_the_schedule_of_an_extended_run_and_the_recipe_of_its_day(tmp_path, monkeypatch):
    folder = write_run(tmp_path / "run", recipe="finetune", train_for=100, resolved={"decay_for": "60"})
    monkeypatch.setitem(RECIPES["finetune"].settings, "label_smoothing", 0.5)
    config = repeated(folder)
    assert (config.train_for, config.decay_for) == ("100", "60") and config.label_smoothing != 0.5


# Names and damaged files


@pytest.mark.parametrize("here", ["/", "home", "home/alice", "home/alice/secret work", "elsewhere"])
def test_a_page_names_no_outer_folder_no_user_and_no_host(no_charts, tmp_path, monkeypatch, here):
    work = tmp_path / "home/alice/secret work"
    monkeypatch.setenv("HOME", str(work.parent))
    monkeypatch.setattr(socket, "gethostname", lambda: "bigbox.example.org")
    paths = {"train_data": f"{work}/photos", "model": f"{work}/net.py:build", "data_root": work.parent}
    paths |= {"cache": "/scratch/bigbox", "task_option": {"table": f"{work}/a.csv", "more": [f"{work}/b.csv"]}}
    history = [started(), {**FAILED, "message": f"1 image cannot be read:\n  {work}/photos/cat/2.jpg: it is empty"}]
    findings = found([mistake(where=f"{work}/photos/cat/1.jpg"), mistake(where=f"{work.parent}/3.jpg")])
    run = write_run(work / "run", history=history, findings=findings, folds=2, fold=0, **paths)
    other = write_run(tmp_path / "bigbox/run", folds=2, fold=0, train_data=f"{tmp_path}/bigbox/photos")
    (tmp_path / here).mkdir(exist_ok=True)
    monkeypatch.chdir(tmp_path / here)
    alone, compared = report(run), report(run, other, output=tmp_path)
    for page in (alone, compared):
        assert not re.search(f"{tmp_path.name}|{tmp_path.parent.name}|alice|bigbox|scratch", page.source)
    assert "cat/1.jpg" in alone.text and "2.jpg: it is empty" in alone.text and "net.py:build" in alone.text
    assert ("--train_data=photos" in alone.command()) == (here == "home/alice/secret work")


def test_names_stay_text_and_the_page_needs_nothing_else(tmp_path):
    def pages(name, folder_name):
        rows = [*ROWS, {**val_row(60, 0.5), name: 1}, {**val_row(70, 0.5), name: 2}]
        history = [started(), {**ended(30, "paused"), "seconds": {name: 1}}, started(30), {**FAILED, "message": name}]
        spread = {"title": name, "edges": [0, 1], "counts": [1]}
        findings = found([mistake(name, name)], confusion=[[0, 1, 3]], spread=spread)
        files = {"rows": rows, "history": history, "findings": findings, "names": (name, f"{name}\udcff\x1b")}
        folder = write_run(tmp_path / folder_name, **files, freeze=name, task_option={name.replace("=", ""): 1})
        return report(folder), report(folder, other, output=tmp_path)

    other = write_run(tmp_path / "other")
    for page, plain in zip(pages(MARKUP, "<b a=\"'>&lt;"), pages("x" * len(MARKUP), "plain"), strict=True):
        assert MARKUP in page.text and "<b a=\"'>&lt;" in page.text and "\x1b" not in page.source
        shapes = [[(element.tag, *element.attrib) for element in each.root.iter()] for each in (page, plain)]
        assert shapes[0] == shapes[1]
        assert not re.search(r"<script|<link|href=|url\(|@import", page.source)
        assert all(image.get("src").startswith("data:") for image in page.root.iter("img"))


@pytest.mark.parametrize(
    "damage",
    [
        {"confusion": [[0, 2, 1]]},
        {"confusion": [[-1, 0, 1]]},
        {"confusion": [[0, 1, 10**30]]},
        {"confusion": MARKUP},
        {"precision_recall": [[0.5]]},
        {"spread": {"title": "", "edges": [0, None], "counts": [1]}},
        {"spread": []},
        {"worst": [{**mistake(), "jpeg": MARKUP}]},
        {"worst": [{**mistake(), "jpeg": base64.b64encode(b"<svg/>").decode()}]},
        {"worst": [3]},
    ],
)
def test_a_damaged_part_of_the_findings_is_named_and_costs_nothing_else(no_charts, tmp_path, warnings, damage):
    sound = {"precision_recall": [[0.5, 1]]} if "worst" in damage else {"worst": [mistake()]}
    page = report(write_run(tmp_path / "run", findings=found(**sound, **damage)))
    assert len(warnings) == 1 and f"`{next(iter(damage))}` is damaged" in warnings[0]
    assert len(list(page.section("Mistakes").iter("figure"))) == 1 and "alert(1)" not in page.source


@pytest.mark.parametrize("content", ['{"step": 5', "[]", '{"step": null}', "[" * 100_000], ids=lambda text: text[:12])
def test_unreadable_findings_and_stray_lines_cost_only_themselves(no_charts, tmp_path, warnings, content):
    strays = [{}, {"step": "x", "split": "val", "loss": 1}, {"step": 5, "split": []}, train_row(5, loss=10**400)]
    history = [{"event": "end"}, started(), {**ended(30), "best": 3, "seconds": {"a": None}}, started(30), ended()]
    folder = write_run(tmp_path / "run", [*strays, *ROWS], history)
    (folder / "findings.json").write_text(content)
    assert report(folder).tiles()["accuracy"] == "0.7500"
    assert len(warnings) == 1 and "findings.json cannot be read" in warnings[0]


# The command line


def test_the_command_prints_its_result_and_loads_no_tensorflow(tmp_path):
    folder = write_run(tmp_path / "run", findings=found([mistake()], confusion=[[0, 1, 1]]))
    arguments = [sys.executable, "-X", "importtime", "-m", "tapewright", "report", "run", "--json"]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    expected = {"output": str(folder / "report.html"), "runs": [str(folder)], "cross_validations": []}
    assert json.loads(process.stdout) == expected
    assert not re.search(r"\| +(tensorflow|keras|matplotlib\.pyplot)\b", process.stderr)
    assert "numpy" in process.stderr


def test_the_output_may_be_a_new_path_or_a_folder(tmp_path):
    folder = write_run(tmp_path / "run")
    assert tapewright.report(model_dir=folder, output=tmp_path / "new" / "a.html").runs == [str(folder)]
    assert tapewright.report(folder, folder, output=tmp_path / "new").runs == [str(folder)]
    assert sorted(page.name for page in tmp_path.glob("new/*.html")) == ["a.html", "report.html"]


@pytest.mark.parametrize(
    ("names", "output", "message"),
    [
        ([], None, "Name the folder of a run"),
        (["run", "missing"], "new/a.html", "missing holds no run"),
        (["run"], "run/config.json", "ends in .html"),
        (["run"], "run/config.json/a.html", "cannot be written"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(tmp_path, monkeypatch, names, output, message):
    monkeypatch.chdir(tmp_path)
    write_run(tmp_path / "run")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with pytest.raises(UsageError, match=message):
        tapewright.report(*names, output=output)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_write_that_fails_leaves_the_old_page(tmp_path, monkeypatch):
    def fill_the_disk(descriptor):
        raise OSError(28, "No space left on device")

    folder = write_run(tmp_path / "run")
    (folder / "report.html").write_text("old")
    monkeypatch.setattr(os, "fsync", fill_the_disk)
    with pytest.raises(tapewright.TapewrightError, match=r"report\.html cannot be written: No space left"):
        tapewright.report(folder, overwrite=True)
    assert [(path.name, path.read_text()) for path in folder.glob("report*")] == [("report.html", "old")]


def write_fold(root, fold, best, name="fold", last=0.5, **asked):
    rows, history = [val_row(50, best), val_row(100, last)], [started(), ended(best=(50, best))]
    findings = found(confusion=[[0, 0, 3], [0, 1, fold + 1], [1, 1, 2]])
    return write_run(root / f"{name}{fold}", rows, history, findings, val=str(fold), folds=3, fold=fold, **asked)


def test_the_folds_of_a_cross_validation_get_a_mean_and_a_spread(tmp_path):
    scores = [0.6, 0.9, 0.75]
    ways = ["on", "off", "on"]  # `auto` goes by the fold's size.
    folders = [write_fold(tmp_path, at, scores[at], data_threads=at, cache_features=ways[at]) for at in (2, 0, 1)]
    assert tapewright.report(folders[0]).cross_validations == []
    result = tapewright.report(*folders, output=tmp_path)
    (summary,), page = result.as_json()["cross_validations"], Page(tmp_path / "report.html")
    accuracy = summary["best"]["accuracy"]
    assert (accuracy["mean"], accuracy["std"]) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)))
    assert (accuracy["values"], summary["last"]["accuracy"]["mean"]) == (scores, 0.5)
    assert summary["warnings"] == styled(page.root, "alert") == [] and "0.7500 ± 0.1500" in result.describe()
    assert "chosen on the fold that scores it" in result.describe()
    rows = rows_of(page.section("Cross-validation"))
    assert rows[1] == ["accuracy", "0.7500 ± 0.15", "0.5000 ± 0", "0.6000", "0.9000", "0.6000", "0.9000", "0.7500"]
    assert rows[-2:] == [["cat", "1.000", "0.600", "0.750", "15"], ["dog", "0.500", "1.000", "0.667", "6"]]


def test_missing_folds_and_other_differences_are_named(tmp_path):
    folders = [write_fold(tmp_path, 0, 0.6), write_fold(tmp_path, 2, 0.8, split_seed=1)]
    folders.append(write_run(tmp_path / "begun", [], [started()], folds=3, fold=1))
    (summary,) = tapewright.report(*folders, output=tmp_path).cross_validations
    assert (summary["missing_folds"], summary["differing_settings"]) == ([1], ["split_seed"])
    assert list(map(text_of, styled(Page(tmp_path / "report.html").root, "alert"))) == summary["warnings"]
    assert len(summary["warnings"]) == 2 and summary["best"]["accuracy"]["mean"] == pytest.approx(0.7)


def test_two_cross_validations_are_compared_and_not_mixed(tmp_path):
    folders = [write_fold(tmp_path, fold, l2, f"l2_{l2}_", l2=l2) for l2 in (0.25, 0.5) for fold in range(3)]
    summaries = tapewright.report(*folders, output=tmp_path).cross_validations
    assert [(one["best"]["accuracy"]["mean"], one["warnings"]) for one in summaries] == [(0.25, []), (0.5, [])]


def test_a_run_lists_each_class_or_the_weakest_of_many(tmp_path):
    run = write_run(tmp_path / "run", findings=found(confusion=[[0, 0, 3], [0, 1, 1]]), names=("cat", "dog", "emu"))
    zeros = ["0.000", "0.000", "0.000", "0"]
    expected = [["cat", "1.000", "0.750", "0.857", "4"], ["dog", *zeros], ["emu", *zeros]]
    assert rows_of(report(run).section("Classes"))[1:] == expected
    rows = rows_of(report(write_wide_run(tmp_path / "wide")).section("Classes"))
    assert len(rows) == 21 and rows[1][0].startswith("n0700")
