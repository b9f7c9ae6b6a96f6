import importlib
import inspect
import re
from pathlib import Path

import pytest
from absl import app, flags

from tapewright import engine, tasks
from tapewright.commands import COMMANDS
from tapewright.data import transforms
from tapewright.help import GENERAL

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
CODE_BLOCK = re.compile(r"^```.*?^```", re.S | re.M)
# Flags that the pages name, but that are another program's or have been removed.
FOREIGN_FLAGS = {"logdir", "tf_xla_persistent_cache_directory", "reader_version"}


def read(page):
    return page.read_text("utf-8")


def public_names():
    """Returns the names in docs/python.md's table, by module."""
    listed = {}
    for path, cell in re.findall(r"^\| `(tapewright[\w.]*)` \|(.*)\|$", read(ROOT / "docs/python.md"), re.M):
        for name in re.findall(r"`(\w+)`", cell):
            command = re.sub(r"(?<=.)([A-Z])", r"_\1", name.removesuffix("Result")).lower()
            listed.setdefault(path.replace("NAME", command), []).append(name)
    return listed


def lacks_docstring(thing):
    """Dataclasses and named tuples are given their signature as a docstring."""
    return not thing.__doc__ or thing.__doc__.startswith(f"{getattr(thing, '__name__', '')}(")


def anchors_of(page):
    """Returns the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", read(page)), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("path", "names"), public_names().items())
def test_every_public_name_imports_and_has_a_docstring(path, names):
    things = [getattr(importlib.import_module(path), name) for name in names]
    documented = [thing for thing in things if inspect.isclass(thing) or inspect.isfunction(thing)]
    assert [thing for thing in documented if lacks_docstring(thing)] == []


@pytest.mark.parametrize("path", ["tapewright", "tapewright.engine", "tapewright.tasks", "tapewright.data.transforms"])
def test_a_package_exports_exactly_its_public_names(path):
    assert sorted(importlib.import_module(path).__all__) == sorted(public_names()[path])


def test_every_hook_has_a_docstring():
    hooks = {
        f"{kind.__name__}.{name}": member
        for kind in (*tasks.Task.__mro__[:-1], engine.Observer, transforms.Transform)
        for name, member in vars(kind).items()
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    }
    assert len(hooks) > 40
    assert [name for name, hook in hooks.items() if lacks_docstring(hook)] == []


def test_the_members_that_the_docs_give_a_task_exist():
    cells = re.findall(r"^\| (`.*?) \|", read(ROOT / "docs/own-task.md"), re.M)
    members = re.findall(r"`(\w+)`", " ".join(cells))
    assert len(members) > 30
    assert [name for name in members if not hasattr(tasks.Task, name)] == []


def test_every_link_and_anchor_resolves():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!\w+://)(\S+?)\)", read(page))]
    broken = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{page.name}: {link}")
    assert len(links) > 50
    assert broken == []


def test_the_files_that_the_docs_and_the_source_name_exist():
    sources = [file for room in ("app", "engine", "models", "data") for file in (ROOT / room).rglob("*.py")]
    pattern = r"`((?:app|engine|models|data|tests|benchmarks|examples)/[\w/]+\.py)`"
    named = {path for page in PAGES for path in re.findall(pattern, read(page))}
    named |= {path for file in sources for path in re.findall(r"docs/[\w/-]+\.md", read(file))}
    assert len(named) > 10
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_every_flag_that_the_docs_name_exists():
    known = {name for command in COMMANDS.values() for name in command.options.declared()}
    app.define_help_flags()
    known |= {*GENERAL, *flags.FLAGS, *FOREIGN_FLAGS}
    scripts = " ".join(map(read, (ROOT / "benchmarks").glob("*.py")))
    of_scripts = set(re.findall(r'"(?:--)?(\w+)"', scripts))
    named, unknown = set(), set()
    for page in PAGES:
        text = re.sub(r"^(#SBATCH|pip) .*|python benchmarks/.*|\]\(\S+?\)", "", read(page), flags=re.M)
        allowed = known | of_scripts if page.name == "benchmarks.md" else known
        for flag in re.findall(r"(?<![\w-])--([a-z]\w*)", text):
            named.add(flag)
            if flag not in allowed and flag.removeprefix("no") not in allowed:
                unknown.add(f"{page.name}: --{flag}")
    assert len(named) > 50
    assert unknown == set()
