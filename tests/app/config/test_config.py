import json
import re
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tapewright import Config, UsageError
from tapewright.cli import parse_flags
from tapewright.config import parsers
from tapewright.config.fields import flag_words
from tapewright.config.files import MAX_CONFIG_BYTES
from tapewright.config.recipes import RECIPES
from tapewright.engine import Interval


def from_flags(*flags):
    return Config(**parse_flags("train", list(flags))[0])


def test_later_sources_win(tmp_path):
    (tmp_path / "c.json").write_text('{"recipe": "vgg_bn", "batch_size": 8, "seed": 3, "l2": 0.1}')
    (tmp_path / "flags").write_text("--seed=4\n# a comment\n--l2=0.2\n")
    config = from_flags(f"--config={tmp_path / 'c.json'}", f"--flagfile={tmp_path / 'flags'}", "--l2=0.3")
    assert (config.momentum, config.model, config.batch_size, config.seed, config.l2) == (0.9, "vgg_bn", 8, 4, 0.3)


def test_a_flag_replaces_its_alternative_and_rescales_piecewise_rates():
    config = from_flags("--recipe=finegrained", "--accum_steps=4", "--init_from=")
    assert (config.accum_steps, config.part_size, config.init_from) == (4, None, None)
    assert from_flags("--recipe=faceboxes", "--learning_rate=0.1").lr_values == pytest.approx((0.1, 0.01, 0.001))
    assert from_flags("--recipe=calibration48", "--optimizer=sgd").optimizer_option == {}
    with pytest.raises(UsageError, match="not both"):
        from_flags("--accum_steps=2", "--part_size=4")


def test_quickstart_is_the_recipe_only_without_data():
    assert (Config().recipe, Config().folder.parts[-2:]) == ("quickstart", ("runs", "quickstart"))
    assert Config(train_data="photos").recipe is None


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_survives_json_and_flags(name):
    settings = Config(recipe=name).remembered()
    assert Config(**json.loads(json.dumps(settings))).remembered() == settings
    assert from_flags(*flag_words(settings)).remembered() == settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_config_of_faceboxes(encoding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = {"model_dir": "m", "weight_decay": 1e-3, "max_boxes": 9, "lr_boundaries": [5], "lr_values": [0.2, 0.1]}
    pipeline = {"image_size": [512, 256], "batch_size": 4, "train_dataset": "t/", "val_dataset": "v/", "num_steps": 7}
    (tmp_path / "c.json").write_text(json.dumps({"model_params": model, "input_pipeline_params": pipeline}), encoding)
    config = Config(config="c.json", task_option="iou_threshold=0.5")
    assert (config.task, config.image_size, config.l2, config.train_for) == ("detection", (256, 512), 5e-4, "7")
    assert (config.folder, config.val_data) == (tmp_path / "m", str(tmp_path / "v"))
    assert config.task_option == {"max_boxes": 9, "iou_threshold": 0.5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"batch_sise": 3}', "batch_sise is not a setting. Did you mean batch_size"),
        ('{\n"seed": 1,\n}', "line 3"),
        ('{"seed": 1, "seed": 2}', "given twice"),
        ('{"seed": true}', "whole number"),
        ('{"learning_rate": NaN}', "give a number"),
        ("[]", "one JSON object"),
        ("[" * 100_000, "not JSON"),
        (" " * (MAX_CONFIG_BYTES + 1), "over the limit"),
        ('{"format": 3}', "Upgrade"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_config_file_is_named_with_the_cause(content, message, tmp_path):
    (tmp_path / "c.json").write_text(content)
    with pytest.raises(UsageError, match=rf"c\.json.*{re.escape(message)}"):
        Config(config=tmp_path / "c.json")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8), st.lists, max_leaves=4
)


@given(JSON)
def test_any_value_is_parsed_for_good_or_refused(value):
    for name in Config.declared():
        try:
            parsed = Config.parse({name: value})
        except UsageError as error:
            assert name in str(error)
        else:
            assert repr(Config.parse(parsed)) == repr(parsed)


@given(st.integers(1, 2000), st.integers(1, 10**6), st.integers(1, 512))
def test_epochs_end_where_their_examples_do(epochs, examples, batch):
    per_epoch = Fraction(examples + batch, batch)
    last = int(parsers.steps_in(f"{epochs}ep", per_epoch))
    assert last == epochs * (examples + batch) // batch
    assert Interval(per_epoch).due(last)
    assert Interval(per_epoch).next_after(last) == (epochs + 1) * (examples + batch) // batch


def test_times_are_intervals_but_not_lengths():
    assert [parsers.seconds_in(Config(save_every=text).save_every) for text in ("90s", "1.5m", "2h")] == [90, 90, 7200]
    for text in ("2h", "1.5", "-1", "3epochs"):
        with pytest.raises(UsageError, match="--train_for"):
            Config(train_for=text)


@pytest.mark.parametrize("url", ["gs://bucket/run", "s3://b/photos", "https://example.com/a.zip", Path("gs://b/run")])
@pytest.mark.parametrize("name", ["model_dir", "train_data", "val_data", "data_root", "cache", "init_from", "config"])
def test_a_url_is_refused_where_a_local_path_is_needed(name, url):
    with pytest.raises(UsageError, match=f"--{name}=.*only local paths"):
        Config(**{name: url})


def test_only_weights_come_from_the_hub_and_a_colon_is_no_scheme():
    assert Config(init_from="hf://timm/resnet18").init_from == "hf://timm/resnet18"
    assert Config(model_dir="runs/10:30").folder.name == "10:30"
    for settings in ({"train_data": "hf://datasets/beans"}, {"model": "gs://b/net.py:build"}):
        with pytest.raises(UsageError, match="only local paths"):
            Config(**settings)


def test_the_same_rate_again_changes_nothing_and_another_recipe_leaves_nothing_behind():
    first = Config(recipe="faceboxes", learning_rate=0.009, seed=3)
    assert first.over(first.remembered(), first.asked).remembered() == first.remembered()
    other = Config(recipe="finetune").over(first.remembered(), first.asked)
    assert (other.task, other.l2, other.seed, other.recipe) == ("classification", 0, 3, "finetune")
    assert Config(recipe="imagenet", lr_schedule="cosine").learning_rate == 0.1
