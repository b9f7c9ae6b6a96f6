import contextlib
import fcntl
import json
import logging
import os
import pty
import re
import struct
import sys
import termios
import threading
from fractions import Fraction

import pytest
import runs
from hypothesis import given, settings
from hypothesis import strategies as st

import tapewright
from tapewright import console, display
from tapewright.assembly.inputs.intervals import StepIntervals
from tapewright.config import Config
from tapewright.run.folder import RunFolder
from tapewright.tasks.classification import Classification, idle_metrics
from tapewright.training.status import NUMBER_WIDTH, Length, Status, describe_row, number

SHORT = {"val_fraction": 1 / 3, "batch_size": 4, "train_for": "3ep", "learning_rate": 0.01}
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@contextlib.contextmanager
def terminal(columns=100):
    """Puts standard error on a terminal. The list that it gives holds all that was sent, once the block has ended."""
    screen, line = pty.openpty()
    fcntl.ioctl(line, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    chunks, sent = [], []

    def listen():
        with contextlib.suppress(OSError):  # It ends when the other side is closed.
            while chunk := os.read(screen, 4096):
                chunks.append(chunk)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    with pytest.MonkeyPatch.context() as patch, open(line, "w", encoding="utf-8") as stream:
        patch.setenv("TERM", "xterm")
        patch.setattr(sys, "stderr", stream)
        yield sent
    listener.join()
    os.close(screen)
    sent.append(b"".join(chunks).decode())


def left_on_screen(sent):
    """The lines that a terminal shows in the end."""
    lines, row, column = [""], 0, 0
    for piece in re.findall(r"\x1b\[[\d?]*\w|[^\x1b]", sent):
        if piece == "\r":
            column = 0
        elif piece in ("\n", "\x1b[1A"):
            row += 1 if piece == "\n" else -1
            lines += [""] * (row + 1 - len(lines))
        elif piece == "\x1b[2K":
            lines[row] = ""
        elif piece.startswith("\x1b"):
            assert piece in (HIDE_CURSOR, SHOW_CURSOR)
        else:
            lines[row], column = lines[row][:column] + piece + lines[row][column + 1 :], column + 1
    return [line for line in lines if line]


@pytest.fixture(scope="module")
def shown_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("shown")
    with terminal(300) as sent:
        runs.train(root / "run", train_data=runs.class_folders(root / "photos"), **SHORT)
    return root / "run", sent[0]


def test_a_run_names_each_activity_and_leaves_only_its_log(shown_run):
    folder, sent = shown_run
    titles = ["Starting", "Reading the data", "Building the model", "Compiling", "Training", "Evaluating", "Saving"]
    firsts = [sent.index(title) for title in [*titles, "Writing the report"]]
    assert firsts == sorted(firsts)
    assert re.search(r"epoch 3\.00/3  12/12.*\n *loss [\d.]{7}  accuracy [\d.]{7} .*images/s  best val accuracy", sent)
    logged = [line[20:] for line in (folder / "train.log").read_text().splitlines()]
    assert left_on_screen(sent) == [line for line in logged if " train loss" not in line]


def test_a_new_best_is_marked_and_top5_of_two_classes_is_only_in_the_json(shown_run):
    folder, sent = shown_run
    scores = [row for row in runs.curves(folder) if row["split"] == "val"]
    lines = [line for line in left_on_screen(sent) if " val " in line]
    assert [line.split()[3] for line in lines] == ["1.00", "2.00", "3.00"]
    marked = [int(line.split()[1]) for line in lines if line.endswith("* best")]
    assert marked[0] == 4 and marked[-1] == runs.saved(folder, "best").step
    assert "top5" not in sent and all(row["top5_accuracy"] == 1 for row in scores)
    assert [idle_metrics(Classification(Config(), "abcdef"[:count])) for count in (5, 6)] == [("top5_accuracy",), ()]
    result = tapewright.evaluate(model_dir=folder, trust_code=True)
    assert "top5" not in result.describe() and result.as_json()["top5_accuracy"] == 1
    assert "macro_f1" in result.describe() and "macro_f1" not in sent


def test_a_short_run_logs_every_step_and_an_older_one_keeps_its_interval(shown_run, tmp_path):
    folder = shown_run[0]
    assert [row["step"] for row in runs.curves(folder) if row["split"] == "train"] == list(range(1, 13))
    stored = RunFolder(folder).require()
    resumed = Config().over(stored.settings, stored.asked)
    assert StepIntervals(resumed, 16).log_every(stored) == "1"
    assert StepIntervals(resumed.with_values(train_for="5000"), 16).log_every(stored) == "50"
    assert StepIntervals(Config(log_every=50).over(stored.settings, stored.asked), 16).log_every(stored) == "50"

    document = json.loads((folder / "config.json").read_text())
    document["resolved"]["log_every"] = "50"  # As the first release stored it.
    (tmp_path / "config.json").write_text(json.dumps(document))
    assert StepIntervals(resumed, 16).log_every(RunFolder(tmp_path).require()) == "50"


def test_neither_the_log_interval_nor_a_narrow_terminal_changes_a_weight_or_hides_the_best(shown_run, tmp_path):
    folder = shown_run[0]
    with terminal(40) as sent:
        runs.train(tmp_path, train_data=folder.parent / "photos", **SHORT, log_every=50)
    assert [row["step"] for row in runs.curves(tmp_path) if row["split"] == "train"] == [12]
    assert runs.difference(folder, tmp_path) == 0
    assert re.search(r"step  4  accuracy [\d.]{7}  \* best", sent[0])


@pytest.mark.parametrize(
    ("asked", "interval"),
    [
        ({"train_for": 199}, "5"),
        ({"train_for": 999}, "20"),
        ({"train_for": 1000}, "50"),
        ({"train_for": 10, "log_every": "1m"}, "1m"),
        ({"train_for": 200, "recipe": "imagenet"}, "10"),
        ({"train_for": 2000, "recipe": "imagenet"}, "100"),
    ],
)
def test_the_log_interval_gives_twenty_points_unless_it_was_chosen(asked, interval):
    assert StepIntervals(Config(train_data="synthetic", **asked), 640).log_every() == interval


def test_the_last_step_of_an_epoch_reads_as_a_whole_one():
    length = Length(404, Fraction(2590, 64))
    assert [length.epoch(step) for step in (0, 20, 40, 41, 404)] == [" 0.00", " 0.49", " 1.00", " 1.01", "10.00"]
    for whole, shown in ((length, "epoch  0.00/10"), (Length(60, Fraction(40)), "epoch 0.00/1.50")):
        assert shown in [column.text for column in Status(whole, 0).lines()[0]]


def test_what_others_print_lands_above_the_drawing():
    with terminal(30) as sent, console.doing("Reading"), console.progress("A title that is too long to fit") as tick:
        tick(5, 10)
        print("whole", file=sys.stderr)
        for share in ("10%", "99%"):
            print(f"\r{share}", end="", file=sys.stderr)
            display.redraw()
        print(file=sys.stderr)
    assert left_on_screen(sent[0]) == ["whole", "99%"]
    assert "A title that is too long to\r" in sent[0]


def test_a_title_is_not_markup_and_the_cursor_stays_visible():
    title = "[red]猫[/oops] :cat: \x1b[31m"
    with terminal(60) as sent, console.doing(title):
        print("[/oops] :cat:", end="", file=sys.stderr, flush=True)
        print(file=sys.stderr)
    assert "[red]猫[/oops] :cat: \\x1b[31m  0:00" in sent[0] and left_on_screen(sent[0]) == ["[/oops] :cat:"]
    assert sent[0].rindex(HIDE_CURSOR) < sent[0].index(SHOW_CURSOR) < sent[0].index("[red]")
    assert display.fit([display.Column("猫猫猫"), display.Column("x", 1)], 7) == "猫猫猫"


def test_a_stream_that_was_taken_while_drawing_still_works_afterwards():
    with terminal() as sent:
        with console.doing("Loading"):
            taken = sys.stderr  # As a logging handler does.
        print("later", file=taken)
    assert left_on_screen(sent[0]) == ["later"]


def test_a_terminal_that_goes_away_ends_nothing(monkeypatch):
    screen, line = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with open(line, "w") as stream, contextlib.redirect_stderr(stream), console.progress("Packing") as tick:
        os.close(screen)
        tick(1, 2)
        display.redraw()


def test_quiet_draws_nothing():
    with terminal() as sent, console.showing(logging.WARNING), console.doing("Reading"):
        display.redraw()
    assert sent == [""]


def test_a_pipe_hears_only_of_slow_activities(monkeypatch, capsys):
    with console.transcript():
        with console.doing("Building the model"):
            pass
        monkeypatch.setattr(console, "SLOW_SECONDS", 0)
        with console.doing("Reading the data"):
            for timer in [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]:
                timer.join(5)
    assert capsys.readouterr().err == "Still reading the data.\n"


@quick
@given(st.floats())
def test_a_number_keeps_its_width_and_its_value(value):
    assert len(number(value)) == NUMBER_WIDTH
    if 1e-90 < abs(value) < 1e90:
        assert float(number(value)) == pytest.approx(value, rel=0.06 if value > 0 else 0.4)


@quick
@given(st.integers(1, 10**6), st.floats(), st.floats(0, 1), st.floats(1, 99_999), st.integers(5, 150))
def test_columns_stay_where_they_are_at_any_width(step, loss, accuracy, rate, width):
    length = Length(10**6, Fraction(1000, 3))

    def layout(step, loss, accuracy, rate):
        status = Status(length, 0)
        status.turn_to("train")
        status.tick(step, length.steps)
        status.means, status.images_per_second = {"loss": loss, "accuracy": accuracy}, rate
        row = {"step": step, "split": "train", **status.means, "images_per_second": rate, "input_wait": accuracy}
        lines = [display.fit(columns, width) for columns in status.lines()]
        assert all(len(line) <= width for line in lines)
        words = ("epoch", "/1,000,000", "left", "accuracy", "images/s", "input")
        return [[line.find(word) for word in words] for line in (*lines, describe_row(row, length))]

    assert layout(step, loss, accuracy, rate) == layout(1, 1.0, 0.5, 10.0)
