"""A new kind of target is one file in data/targets, a reader and a task, so nothing else may ask for the kind."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
MAY_ASK = (
    *("data/targets/", "data/formats/", "app/tasks/"),
    *("data/source.py", "data/synthetic.py"),  # The public fields; and generated data, which is a reader's work.
    "data/transforms/boxes.py",  # FaceBoxes chooses its crops by the boxes.
    "app/assembly/datasets/format_1.py",  # It repeats an old digest, of the kinds that there were.
    "app/commands/predict/",  # Its boxes are windows to predict on, and no target.
    "app/commands/check/audit/findings.py",  # A kind that has no judge there is only searched for copies.
)
ASKS = re.compile(
    r"""(source|train|val)\.(boxes|annotations)\b | \.boxes\ is\b | target\.kind | matrix_kind
    | \b(TAGS|VALUES)\b | targets(\[|\.get\()"(tags|values)" | "(tags|values|boxes)"\ (not\ )?in\ (notes|\w+\.targets)
    | targets\.(boxes|classes|tags|numbers)\ import | (isinstance|type)\([\w.]*target\b""",
    re.VERBOSE,
)


@pytest.mark.parametrize("line", ["if source.boxes is None:", "kind = val.target.kind", 'source.targets["tags"]'])
def test_the_search_finds_a_branch(line):
    assert ASKS.search(line)


def test_nothing_else_branches_on_the_kind():
    files = [file.relative_to(ROOT).as_posix() for folder in ("app", "data") for file in (ROOT / folder).rglob("*.py")]
    assert [name for name in MAY_ASK if not any(file.startswith(name) for file in files)] == []
    assert [
        f"{file}:{number}"
        for file in files
        if not file.startswith(MAY_ASK)
        for number, line in enumerate((ROOT / file).read_text("utf-8").splitlines(), 1)
        if ASKS.search(line)
    ] == []
