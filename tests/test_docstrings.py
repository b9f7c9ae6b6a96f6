import inspect
import re
from pathlib import Path

import tapewright
from tapewright import engine, tasks
from tapewright.data import source, transforms
from tapewright.models.spec import ModelSpec

ROOT = Path(__file__).parents[1]


def lacks_one(thing):
    """Dataclasses and named tuples are given their signature as a docstring."""
    return not thing.__doc__ or thing.__doc__.startswith(f"{getattr(thing, '__name__', '')}(")


def test_every_public_class_and_function_has_a_docstring():
    public = [getattr(module, name) for module in (tapewright, engine, tasks, transforms) for name in module.__all__]
    public += [source.Source, source.Boxes, ModelSpec]
    assert [
        thing for thing in public if (inspect.isclass(thing) or inspect.isfunction(thing)) and lacks_one(thing)
    ] == []


def test_every_hook_has_a_docstring():
    hooks = {
        f"{kind.__name__}.{name}": member
        for kind in (*tasks.Task.__mro__[:-1], engine.Observer, transforms.Transform)
        for name, member in vars(kind).items()
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
    }
    assert len(hooks) > 40
    assert [name for name, hook in hooks.items() if lacks_one(hook)] == []


def test_the_source_files_that_the_docs_name_exist():
    pages = [ROOT / "BUILD_NOTES.md", ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    pattern = r"`((?:app|engine|models|data|tests|benchmarks|examples)/[\w/]+\.py)`"
    named = {path for page in pages for path in re.findall(pattern, page.read_text("utf-8"))}
    assert len(named) > 10
    assert [path for path in named if not (ROOT / path).exists()] == []
