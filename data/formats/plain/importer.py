"""The one importer of users' code is in `models`, which `data` may not import. The package hands it down."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType

run_script: Callable[[str], AbstractContextManager[ModuleType]]
"""Runs the file of a `FILE.py:NAME`. It is set when `tapewright` is imported."""
