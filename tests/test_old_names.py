"""What a script could use in the first release still works under the name that it had.

first_release_names.txt has a line for each module of that release, with its names, and one for its settings. Signatures
are as in Python, with `=` for any default. Never take anything out of it.
"""

import importlib
import inspect
import operator
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import tapewright
from tapewright import Config
from tapewright.moved import MOVED

LINES = map(str.split, Path(__file__).with_name("first_release_names.txt").read_text().splitlines())
RELEASED = {module: names for module, *names in LINES}
SETTINGS = RELEASED.pop("settings")


def check_calls(function, arguments, is_method):
    """Raises a TypeError unless the longest and the shortest calls of that release mean what they did."""
    signature, words = inspect.signature(function), ["self", "/"] * is_method + arguments
    last_slash = max((at for at, word in enumerate(words) if word == "/"), default=0)
    nameless, named = ([word for word in part if word not in "/*"] for part in (words[:last_slash], words[last_slash:]))
    signature.bind(*nameless, **{word.rstrip("="): None for word in named})
    signature.bind(*[word for word in nameless if "=" not in word], **{word: None for word in named if "=" not in word})
    in_order = [word.rstrip("=") for word in words[: [*words, "*"].index("*")] if word != "/"]
    signature.bind_partial(*in_order)
    if list(signature.parameters)[len(nameless) : len(in_order)] != in_order[len(nameless) :]:
        raise TypeError(f"the arguments are now {', '.join(signature.parameters)}")


def what_broke(module, entry):
    path, called, arguments = entry.rstrip(")").partition("(")
    owner, _, member = path.rpartition(".")
    try:
        found = operator.attrgetter(path)(module)
        if called:
            is_method = bool(owner) and inspect.isfunction(inspect.getattr_static(getattr(module, owner), member))
            check_calls(found, arguments.split(",") if arguments else [], is_method)
    except (AttributeError, TypeError) as error:
        return f"{entry}: {error}"
    return None


def test_every_name_and_argument_of_the_first_release_is_still_there():
    modules = {name: importlib.import_module(name) for name in RELEASED}
    found = [(name, what_broke(module, entry)) for name, module in modules.items() for entry in RELEASED[name]]
    assert len(found) > 1300
    assert not (broken := [f"{name}.{problem}" for name, problem in found if problem]), "\n".join(broken)


@pytest.mark.parametrize("entry", ["gone", "f(b,a,c)", "f(a,b=,c=,d=)", "f(a=,b=)", "f(a,b=,c=)"])
def test_a_break_would_be_noticed(entry):
    class Module:
        @staticmethod
        def f(a, b=0, *, c=0): ...

    assert what_broke(Module, entry) and not what_broke(Module, "f(a,b=,*,c=)")


def test_every_setting_of_the_first_release_is_still_there():
    config = Config()
    assert len(SETTINGS) == 76 and [name for name in SETTINGS if not hasattr(config, name)] == []


def test_an_old_path_gives_the_very_module_that_took_its_place():
    for old, new in MOVED.items():
        module = importlib.import_module(f"tapewright.{old}")
        assert module is importlib.import_module(f"tapewright.{new}"), old
        assert module.__name__ == module.__spec__.name == f"tapewright.{new}"


def test_a_module_can_be_taken_from_its_old_package():
    """`from package import name` would give a function of that name, if the package had imported one."""
    for name in RELEASED.keys() - {"tapewright"}:
        package, _, child = name.rpartition(".")
        module = importlib.import_module(name)
        assert getattr(importlib.import_module(package), child) is module, name


def test_importing_the_package_alone_gives_the_modules_that_it_gave():
    """In a process of its own, because any earlier import of an old path sets the attribute."""
    script = (
        "import tapewright as t; t.recipes.RECIPES, t.options.PackOptions, t.settings.Settings, t.values.boolean\n"
        "t.config_file.FORMAT, t.data.errors.DataError, t.models.errors.ModelError; assert not hasattr(t, 'nothing')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tasks_is_imported_on_first_use(monkeypatch):
    tasks = importlib.import_module("tapewright.tasks")
    monkeypatch.delattr(tapewright, "tasks")
    assert tapewright.tasks is tasks


def test_a_config_that_the_first_release_pickled_gets_the_newer_settings():
    today, old = Config(recipe="finetune", batch_size=8), Config.__new__(Config)
    vars(old).update({name: getattr(today, name) for name in (*SETTINGS, "given", "asked", "ever_asked")})
    loaded = pickle.loads(pickle.dumps(old))
    assert loaded == today and loaded.remembered() == today.remembered()
