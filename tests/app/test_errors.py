"""The engine gives the cause, and the app a remedy in its own flags."""

import ast
from pathlib import Path
from types import SimpleNamespace

import pytest

from tapewright import UsageError, engine
from tapewright.engine import Goal, Schedule, SetupError, Split, open_hardware
from tapewright.engine.devices.cluster import resolve_cluster
from tapewright.engine.step import hlo, memory
from tapewright.errors import REMEDIES, explained


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: Split(32, 3, 4), r"^A batch of 32 does not .*step\(s\)\. Use --batch_size=24 or --batch_size=36\.$"),
        (lambda: Split.of_part_size(8, 2, 10), r"device\(s\)\. Use --batch_size=20\.$"),
        (lambda: Goal("dice").improves({"loss": 1}, None), r"^`dice` .*: loss\. Give one of them as --best_metric\.$"),
        (lambda: open_hardware("tpu"), r"^`tpu` is not one of .* Correct --devices"),
        (lambda: resolve_cluster("tf_config", 0), r"TF_CONFIG looks like \{.*--cluster=none\.$"),
        (lambda: memory.largest_split(4, open_hardware("cpu"), 1, lambda _: False), r"in memory\. Lower --image_size"),
        (lambda: Schedule("piecewise", boundaries=(2,), values=(1,)), r"\(1 given\)\. Correct --lr_values"),
        (lambda: hlo._lower(SimpleNamespace(_jit_compile=False), (), [], None), r"StableHLO\. Use --xla=on\.$"),
        (lambda: Schedule("wavy"), r"^Unknown schedule 'wavy'\. Choose from"),
    ],
)
def test_an_error_of_the_engine_gets_the_flag_that_fixes_it(fail, message):
    with pytest.raises(SetupError, match=r"^(?!.*--)"):
        fail()
    with pytest.raises(UsageError, match=message), explained():
        fail()


def test_the_remedies_are_those_of_the_engines_topics():
    nodes = [n for file in Path(engine.__file__).parent.rglob("*.py") for n in ast.walk(ast.parse(file.read_bytes()))]
    assert {node.value.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "topic"} == {*REMEDIES}
