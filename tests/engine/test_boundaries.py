"""What the engine may know of Keras, and what it may not do to a process."""

import ast
import re
from pathlib import Path

ENGINE = Path(__file__).parents[2] / "engine"
# The other private names are Python's and TensorFlow's.
NOT_OF_KERAS = {
    "devices/tracing.py": r"_get_function",
    "feed/prefetch.py": r"_flat_structure|_variant_tensor",
    "loop/signals.py": r"_getframe|_exit",
    "optimizers/selects.py": r"_get_function|_add_function_recursive",
    "step/hlo.py": r"_jit_compile",
    "trainer/dataset_copy.py": r"\w+",  # It reads the insides of data sets, and never holds an object of Keras's.
}


def nodes():
    files = sorted(ENGINE.rglob("*.py"))
    assert files
    return [(file.relative_to(ENGINE).as_posix(), n) for file in files for n in ast.walk(ast.parse(file.read_bytes()))]


def name_in_another_object(node):
    if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
        return node.attr
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr"):
        return str(getattr(node.args[1], "value", ""))
    return ""


def test_the_private_names_of_keras_are_in_one_file():
    names = {(file, name) for file, node in nodes() if re.match(r"_[a-z]", name := name_in_another_object(node))}
    assert {file for file, name in names if not re.fullmatch(NOT_OF_KERAS.get(file, ""), name)} == {"keras_private.py"}


def test_nothing_reaches_into_the_source_of_keras_or_patches():
    lines = {ast.unparse(node) for _, node in nodes() if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute)}
    assert [line for line in lines if re.search(r"keras\.src|\bmock\b", line)] == []
