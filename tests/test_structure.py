import ast
import collections
import functools
import graphlib
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("structure")  # So that only one worker parses the source.

ROOT = Path(__file__).parents[1]
LAYERS = ("engine", "models", "data")
# Top first. A room, which is a file or a folder, imports only from the floors below its own.
FLOORS = {
    "app": """__init__ __main__ > api cli > help > commands > training > reporting > assembly > safety tasks > run
        > config > class_scores errors metric_names results > runtime > console > display nvidia""",
    "data": """__init__ pack survey > pipeline > split synthetic > classes look transforms > formats
        > images > source > targets > labels store > io > fingerprint limits > errors > checks""",
    "models": """__init__ pretrained > catalog > weights > networks user > detection spec > layers families > surgery
        > errors""",
    "engine": """__init__ > trainer > loop > step > optimizers network > feed > devices objective
        > errors keras_private""",
}


@functools.cache
def nodes(folder):
    files = sorted((ROOT / folder).rglob("*.py"))
    assert files
    return [(file.relative_to(ROOT), node) for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))]


def rooms_that_import(folder):
    """Maps each folder of the source to a graph of its files and folders, with an edge for each import."""
    graphs = collections.defaultdict(lambda: collections.defaultdict(set))
    for file, node in nodes(folder):
        if isinstance(node, ast.ImportFrom) and node.level:
            here, base = file.with_suffix("").parts, file.parts[: -node.level]
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                room, other = here[len(base)], name.split(".")[0]
                if other not in (room, *LAYERS) or (len(base) > 1 and other != room):
                    graphs[base][room].add(other)
    return graphs


@pytest.mark.parametrize("folder", [*LAYERS, "app"])
def test_no_folder_has_a_cycle_of_imports(folder):
    graphs = rooms_that_import(folder)
    assert len(graphs) > 3
    for graph in graphs.values():
        graphlib.TopologicalSorter(graph).prepare()  # Raises CycleError, which names the cycle.


@pytest.mark.parametrize("folder", [*LAYERS, "app"])
def test_no_folder_is_crowded(folder):
    files = collections.Counter(file.parent for file in (ROOT / folder).rglob("*.py") if file.stem != "__init__")
    assert {room: count for room, count in files.items() if count > 15} == {}


@pytest.mark.parametrize("folder", LAYERS)
def test_only_the_app_imports_across_folders(folder):
    for file, node in nodes(folder):
        if isinstance(node, ast.ImportFrom):
            assert node.level < len(file.parts), file
        if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            assert not {module.split(".")[0] for module in modules} & {"tapewright", "app", *LAYERS}, file


def floor_of_each_room(folder):
    return {room: floor for floor, rooms in enumerate(FLOORS[folder].split(">")) for room in rooms.split()}


@pytest.mark.parametrize("folder", FLOORS)
def test_each_room_has_its_floor(folder):
    assert {Path(file.parts[1]).stem for file, _ in nodes(folder)} | {"__init__"} == set(floor_of_each_room(folder))


@pytest.mark.parametrize("folder", FLOORS)
def test_a_room_imports_only_from_those_below_it(folder):
    floors, imports = floor_of_each_room(folder), []
    for file, node in nodes(folder):
        if isinstance(node, ast.ImportFrom) and node.level == len(file.parts) - 1:  # Relative to the folder itself.
            rooms = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
            imports += [(Path(file.parts[1]).stem, room, f"{file}:{node.lineno}") for room in rooms]
        elif isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
            assert not re.match(r"(from|import) tapewright\b", ast.unparse(node)), f"{file}: import it relatively"
    between = [(room, other, where) for room, other, where in imports if other != room and other not in LAYERS]
    assert between
    assert [f"{where} imports {other}" for room, other, where in between if floors.get(other, 0) <= floors[room]] == []


def test_the_engine_names_no_flag_and_no_command():
    texts = [(file, node) for file, node in nodes("engine") if isinstance(node, ast.Constant)]
    assert [
        f"{file}:{node.lineno}" for file, node in texts if re.search(r"(^|\W)--([a-z]|$)|tapewright ", str(node.value))
    ] == []


@pytest.mark.parametrize("folder", [*LAYERS, "app"])
def test_nothing_outside_the_tasks_branches_on_one(folder):
    from tapewright.tasks import TASKS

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
