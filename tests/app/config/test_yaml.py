"""--config=FILE.yaml gives what the same words would give as flags."""

import re

import pytest

from tapewright import Config, UsageError

TEXT = """\
# A comment, with café.
train_data:
  - /data/a
  - /data/2024-01-02
learning_rate: 1e-3
mirror: off
freeze_bn: yes
freeze: no
cache: no
seed: 010
label_column: 1:30
image_column: 2024-01-02
classes: [007, no, on, 1.10, null, café]
image_size: 24x32
init_from:
optimizer_option:
  epsilon: 1e-8
  beta_1: .5
  amsgrad: no
  name: "no"
"""
MEANT = {
    "train_data": ("/data/a", "/data/2024-01-02"),
    "learning_rate": 0.001,
    "mirror": "off",
    "freeze_bn": True,
    "freeze": "",
    "cache": "none",
    "seed": 10,
    "label_column": "1:30",
    "image_column": "2024-01-02",
    "classes": ("007", "no", "on", "1.10", "null", "café"),
    "image_size": (24, 32),
    "init_from": None,
    "optimizer_option": {"epsilon": 1e-8, "beta_1": 0.5, "amsgrad": False, "name": "no"},
}


@pytest.mark.parametrize(
    "content",
    [
        *(TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("  ", "\t").replace(": ", ":\t").replace("\n", "\t\n").encode(),
        f"---\n{TEXT}seed: 010  # Again.\n...\n".encode(),
    ],
    ids=range(7),
)
def test_each_value_is_what_was_typed(content, tmp_path):
    (tmp_path / "c.YML").write_bytes(content)
    assert Config(config=tmp_path / "c.YML").asked == MEANT | {"config": str(tmp_path / "c.YML")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("stop_after: 1:30", "stop_after=1:30: give steps"),
        ("lr: 0.1", "Did you mean learning_rate"),
        ("seed:1", "a space after its colon"),
        ("", "a setting a line"),
        ("seed: 1\n  l2: 2", "line 2"),
        ("seed: 1\n---\nseed: 2", "line 2: expected a single document"),
        ("model: !!python/object/apply:print [a]", "line 1: the tag python/object/apply:print is not read"),
        ("classes: &all [*all]", "a single value belongs here"),
        ("train:\n  data:\n    root: a", "line 3: settings have no sections"),
        ("classes: " + "[" * 2000, "nested too deeply"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_file_is_named_with_the_cause(content, message, tmp_path):
    (tmp_path / "c.yaml").write_text(content)
    with pytest.raises(UsageError, match=rf"c\.yaml.*{re.escape(message)}"):
        Config(config=tmp_path / "c.yaml")
