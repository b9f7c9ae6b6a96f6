"""Names for the functions that a script passes in place of `FILE.py:NAME`, so that a run can store them as text."""

import ast
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self


class FunctionName(str):
    """`FILE.py:NAME` or `module:NAME`, which also carries the function itself.

    One that cannot be imported, such as a lambda or a notebook's, has its setting in place of a file: `<model>:NAME`.
    """

    function: Callable[..., Any]
    setting: str

    def __new__(cls, function: Callable[..., Any], setting: str) -> Self:
        named = function.func if isinstance(function, functools.partial) else function
        name = getattr(named, "__name__", type(named).__name__).strip("<>")
        home = _home_of(function, name) or f"<{setting}>"
        self = super().__new__(cls, f"{home}:{name if name.isidentifier() else 'function'}")
        self.function, self.setting = function, setting
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionName, (self.function, self.setting)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def setting_without_file(reference: object) -> str | None:
    """Returns the setting that a function was given for if it cannot be imported, and else None."""
    match = re.fullmatch(r"<(\w+)>:\w+", str(reference))
    return match[1] if match else None


def _home_of(function: Callable[..., Any], name: str) -> str | None:
    """Returns the file or module from which another process would import this very function, or None."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None) or ""
    if module is None or getattr(module, name, None) is not function or not file.endswith(".py"):
        return None
    if not os.path.isfile(file) or (module.__name__ == "__main__" and not _is_safe_to_import(Path(file), name)):
        return None
    spec = module.__spec__
    return spec.name if spec and spec.parent else os.path.abspath(file)  # A package's files may import relatively.


def _is_safe_to_import(script: Path, name: str) -> bool:
    """Returns whether the script defines `name` and has a `__main__` guard, without which importing would rerun it."""
    try:
        statements = ast.parse(script.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return False
    guarded = any(isinstance(node, ast.If) and "__main__" in ast.unparse(node.test) for node in statements)
    return guarded and any(getattr(node, "name", None) == name for node in statements)
