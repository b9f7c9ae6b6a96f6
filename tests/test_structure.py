import ast
import re
from pathlib import Path

import pytest

from tapewright.tasks import TASKS

ROOT = Path(__file__).parents[1]
LAYERS = ("engine", "models", "data")


def nodes(folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    return [(file.relative_to(ROOT), node) for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]


@pytest.mark.parametrize("folder", LAYERS)
def test_only_the_app_imports_across_folders(folder):
    for file, node in nodes(folder):
        if isinstance(node, ast.ImportFrom):
            assert node.level < len(file.parts), file
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            assert not {module.split(".")[0] for module in modules} & {"tapewright", "app", *LAYERS}, file


@pytest.mark.parametrize("folder", [*LAYERS, "app"])
def test_nothing_outside_the_tasks_branches_on_one(folder):
    names = {*map(repr, TASKS), *(task.__name__ for task in TASKS.values())}
    for file, node in nodes(folder):
        asks = isinstance(node, ast.Compare | ast.MatchValue) or (
            isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass")
        )
        # The detector's option `loss_to_use` has a value that is spelled like a task.
        if asks and file.parts[:2] != ("app", "tasks") and "loss_to_use" not in ast.unparse(node):
            words = {ast.unparse(part) for part in ast.walk(node)}
            assert not words & names, f"{file}:{node.lineno}"


@pytest.mark.parametrize("folder", [*LAYERS, "app"])
def test_nothing_trains_through_fit_or_uses_tf_keras(folder):
    for file, node in nodes(folder):
        if isinstance(node, ast.Attribute):
            assert not re.search(r"^tf\.keras$|(model|network)\.fit$", ast.unparse(node)), file
