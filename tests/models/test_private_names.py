"""Keras's private names stay in one file, so that a new Keras is checked in one place."""

import ast
import inspect
import re
from pathlib import Path

import keras

ROOT = Path(__file__).parents[2]
HOME = ROOT / "models" / "surgery" / "graph.py"


def private_names_of_keras():
    """Those that its layers, models, operations, variables and symbolic tensors define or assign."""
    kinds = (keras.Sequential, keras.Function, keras.Variable, keras.KerasTensor, keras.optimizers.Optimizer)
    modules = {inspect.getmodule(base) for kind in kinds for base in kind.__mro__}
    code = "".join(inspect.getsource(module) for module in modules if module.__name__.startswith("keras."))
    return {"_keras_history", *re.findall(r"(?:self\.|def )(_[a-z]\w*)", code)}


def uses(file, private):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom | ast.Attribute) and re.search(
            r"keras(\.| import )src", ast.unparse(node)
        ):
            yield f"{file}:{node.lineno} keras.src"
        elif isinstance(node, ast.Attribute) and node.attr in private and ast.unparse(node.value) != "self":
            yield f"{file}:{node.lineno} {node.attr}"
        elif isinstance(node, ast.Constant) and node.value in private:  # As in a call of `getattr`.
            yield f"{file}:{node.lineno} {node.value}"


def test_only_one_file_of_the_models_and_the_app_uses_private_names_of_keras():
    private = private_names_of_keras()
    files = [file for folder in ("models", "app") for file in (ROOT / folder).rglob("*.py") if file != HOME]
    assert [use for file in files for use in uses(file, private)] == []
    assert {use.split()[-1] for use in uses(HOME, private)} >= {"keras.src", "_flatten_layers", "_inbound_nodes"}
