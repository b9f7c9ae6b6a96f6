"""train's flags in the user's own absl app."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from absl import flags
from runs import TINY

from tapewright import Config, UsageError, config_from_flags, define_flags
from tapewright.cli import parse_flags
from tapewright.config.fields import flag_words
from tapewright.config.recipes import RECIPES


def parsed(*words, **options):
    values = flags.FlagValues()
    define_flags(values, **options)
    values(["app", *words])
    return values


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--recipe=finetune", "--batch_size=64", "--init_from="],
        ["--recipe=faceboxes", "--learning_rate=0.1", "--task_option=a=1", "--task_option=b=x"],
        ["--recipe=orientation", "--nostaircase", "--image_size", "24x32", "--classes=b,a"],
        *(flag_words(Config(recipe=name).remembered()) for name in RECIPES),
    ],
)
def test_flags_mean_what_they_do_on_our_command_line(words):
    ours, theirs = Config(**parse_flags("train", words)[0]), config_from_flags(parsed(*words))
    assert (theirs, theirs.given) == (ours, ours.given)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--train_data=/a", "/a"),
        ("--train_data=/a,b --seed=1 --train_data /c", ("/a,b", "/c")),
        ("--train_data=/a --train_data= --train_data=/b", "/b"),
    ],
)
def test_training_data_is_one_text_or_several(words, expected):
    values = parsed(*words.split())
    assert values.train_data == config_from_flags(values).train_data == expected
    assert Config(**parse_flags("train", words.split())[0]).train_data == expected
    assert parsed(*values.flags_into_string().splitlines()).train_data == expected


def test_a_flag_that_is_not_given_is_left_to_the_file_the_recipe_and_the_stored_run(tmp_path):
    (tmp_path / "c.json").write_text('{"recipe": "finetune", "seed": 3}')
    values = parsed(f"--config={tmp_path / 'c.json'}", "--learning_rate=0.5")
    config = config_from_flags(values)
    assert (values.batch_size, values.learning_rate) == (64, 0.5)
    assert (config.batch_size, config.seed, config.learning_rate) == (32, 3, 0.5)
    resumed = config_from_flags(parsed("--train_for=9")).over(config.remembered(), config.asked)
    assert resumed.remembered() == config.remembered() | {"train_for": "9"}


def test_the_app_can_give_settings_and_flags_win_over_its_keywords():
    values = parsed("--seed=5", "--accum_steps=2")
    values.batch_size = 64
    values.set_default("l2", 0.25)
    config = config_from_flags(values, recipe="finetune", seed=1, part_size=4)
    assert (config.recipe, config.batch_size, config.l2) == ("finetune", 64, 0.25)
    assert (config.seed, config.accum_steps, config.part_size) == (5, 2, None)


def test_absl_can_write_the_flags_and_read_them_again():
    values = parsed("--image_size=24x32", "--lr_values=0.5,0.25", "--task_option=a=1", "--freeze_bn")
    again = parsed(*values.flags_into_string().splitlines())
    assert again.flag_values_dict() == values.flag_values_dict()


def test_a_clash_is_named_with_a_remedy_that_works():
    values = flags.FlagValues()
    flags.DEFINE_integer("batch_size", 8, "Mine", flag_values=values, module_name="mine")
    with pytest.raises(UsageError, match=r"--batch_size \(in mine\).*define_flags\(skip=\['batch_size'\]\)"):
        define_flags(values)
    assert list(values) == ["batch_size"]
    for _ in range(2):
        define_flags(values, skip=["batch_size"])
    values(["app", "--batch_size=4"])
    assert config_from_flags(values).given == {}
    assert config_from_flags(values, batch_size=values.batch_size).batch_size == 4
    with pytest.raises(flags.DuplicateFlagError, match="First from tapewright"):
        flags.DEFINE_integer("seed", 8, "Mine", flag_values=values)


def test_wrong_use_gets_a_message():
    values = flags.FlagValues()
    with pytest.raises(UsageError, match=r"Call tapewright\.define_flags"):
        config_from_flags(values)
    with pytest.raises(UsageError, match="Did you mean batch_size"):
        define_flags(values, skip=["batch_sise"])
    define_flags(values)
    with pytest.raises(UsageError, match="not parsed yet"):
        config_from_flags(values)
    with pytest.raises(flags.IllegalFlagValueError, match="--batch_size=many: give a whole number"):
        values(["app", "--batch_size=many"])


@pytest.mark.slow
def test_the_example_lists_its_flags_and_trains(tmp_path):
    def example(*words):
        script = Path(__file__).parents[3] / "examples" / "own_app.py"
        return subprocess.run([sys.executable, script, *words], cwd=tmp_path, capture_output=True, text=True)

    listed = example("--help").stdout
    assert "--min_accuracy: Fail if" in listed and "--batch_size: The whole batch" in listed
    done = example(*flag_words(TINY | {"train_for": 2, "min_accuracy": 1.5}))
    assert done.returncode == 1 and done.stdout.startswith("finished at step 2, accuracy 0."), done.stderr
    stored = json.loads((tmp_path / "runs" / "own_app" / "config.json").read_text())
    assert stored["asked"].keys() == TINY.keys()
