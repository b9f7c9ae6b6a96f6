import json

import pytest

from tapewright import UsageError
from tapewright.config.commands import TuneOptions
from tapewright.config.search import Range, axes_of, settings_at


def axes(*search):
    parsed = TuneOptions(search=search[0] if isinstance(search[0], dict) else search).search
    assert TuneOptions(search=json.loads(json.dumps(parsed))).search == parsed  # As it is stored.
    return axes_of(parsed)


@pytest.mark.parametrize(
    ("text", "span"),
    [
        ("learning_rate=1e-4..1e-2", Range(1e-4, 1e-2, False, True)),
        ("learning_rate=0.003..0.03", Range(0.003, 0.03, False, True)),
        ("learning_rate=1e-4..1e-2:linear", Range(1e-4, 1e-2, False, False)),
        ("mixup=0..1", Range(0, 1, False, False)),
        ("batch_size=16..64:log", Range(16, 64, True, True)),
        ("image_size=96..128", Range(96, 128, True, False)),
        ("train_for=100..5000", Range(100, 5000, True, True)),
        ("warmup=0..1.5ep", Range(0, 1.5, False, False, "ep")),
        ("model_option=depth=2..4", Range(2, 4, True, False)),
        ("task_option.margin=0.0..2", Range(0, 2, False, False)),
    ],
)
def test_a_range_has_its_settings_kind_of_number_and_a_log_scale_from_tenfold(text, span):
    [axis] = axes(text)
    assert axis.range == span


@pytest.mark.parametrize(
    ("search", "values"),
    [
        (["mixup=0,0.2, 0.20", "mixup=1"], [0, 0.2, 1]),
        (["train_for=2ep,500"], ["2ep", "500"]),
        (["freeze=,backbone"], ["", "backbone"]),
        (["freeze_bn=true,false"], [True, False]),
        (["image_size=8,8x16"], [(8, 8), (8, 16)]),
        (["lr_boundaries=1,2;3,4"], [("1", "2"), ("3", "4")]),
        (["init_from=/a/1/../2,imagenet,"], ["/a/2", "imagenet", None]),
        (["optimizer_option=beta_2=0.9,0.99"], [{"beta_2": 0.9}, {"beta_2": 0.99}]),
        (["optimizer_option=beta_2=0.9,beta_2=0.99"], [{"beta_2": 0.9}, {"beta_2": 0.99}]),
        (["optimizer_option=amsgrad=true,epsilon=0.1"], [{"amsgrad": True}, {"epsilon": 0.1}]),
        (["task_option=sizes=[1,2];[3]"], [{"sizes": [1, 2]}, {"sizes": [3]}]),
        ([{"batch_size": [8, "16"]}], [8, 16]),
    ],
)
def test_choices_are_parsed_as_their_flag_is(search, values):
    [axis] = axes(*search)
    assert [settings_at([axis], {axis.name: point})[axis.setting] for point in axis.landmarks()] == values


def test_points_become_short_settings_and_the_keys_of_an_option_join():
    found = axes("optimizer_option=beta_1=0.8,0.9", "optimizer_option=beta_2=0.99..0.999", "train_for=1ep..3ep")
    points = {found[0].name: 1, found[1].name: found[1].range.rounded(0.99512345), "train_for": 2.5}
    assert settings_at(found, points) == {"optimizer_option": {"beta_1": 0.9, "beta_2": 0.99512}, "train_for": "2.5ep"}
    assert Range(1e-5, 1, False, True).rounded(0.000123456) == 0.000123


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lr=1,2", "Did you mean learning_rate"),
        ("mixup", "write NAME=A,B,C"),
        ("mixup=0.1,much", "--mixup=much: give a number"),
        ("mixup=1..0", "from a lower number"),
        ("mixup=0..1:log", "must begin above 0"),
        ("mixup=0...1x", "is no range"),
        ("label_smoothing=0..1", "below 1"),
        ("batch_size=1.5..8", "whole number"),
        ("channels=1..3", "--channels=2"),
        ("train_for=1..3ep", "one unit"),
        ("optimizer=1..3", "has no range"),
        ("mixup.key=1,2", "takes no KEY=VALUE"),
        ("devices=cpu,gpu", "cannot differ"),
        ("trust_code=true,false", "cannot differ"),
        ("split_seed=1,2", "would not compare"),
        ("best_metric=loss,auc", "would not compare"),
    ],
)
def test_a_search_that_cannot_work_is_refused(text, cause):
    with pytest.raises(UsageError, match=cause):
        TuneOptions(search=text)
