"""Reads settings from YAML. A value reaches its setting's parser as the text that was typed, as a flag's does.

YAML's own types would make `no` false, `007` seven, `1:30` ninety and `1e-3` text.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..data.errors import DataError
from ..data.io.text import read_text
from ..errors import UsageError

STANDARD_TAG = "tag:yaml.org,2002:"
PLAIN_TYPES = ("null", "bool", "int", "float", "timestamp", "str", "seq", "map", "value", "merge")
# Indents, and the gaps around a value. PyYAML takes no tab there, nor the no-break space of a web page.
GAPS = re.compile(r"(?m)^[^\S\n]+|(?<=[:,-])[^\S\n]+|(?<![^\S\n])[^\S\n]+(?=#|$)")


def read_yaml_settings(path: str, limit: int) -> dict[str, Any]:
    """Returns the settings in a file of at most `limit` bytes, or raises `UsageError` with the cause and the line."""
    try:
        text = GAPS.sub(lambda gap: " " * len(gap[0].expandtabs()), read_text(Path(path), limit))
        top = yaml.compose(text, yaml.SafeLoader)  # It makes no objects, so it runs nothing.
        if not isinstance(top, yaml.MappingNode):
            raise UsageError(
                f"{path} must hold a setting a line, with a space after its colon, as in `batch_size: 32`."
            )
        return {name: _setting(node) for name, node in _entries(top).items()}
    except DataError as error:
        raise UsageError(f"{error}.") from None
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{place}: {', '.join(filter(None, (error.context, error.problem)))}.") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"{path} is not YAML: it has control characters, or is nested too deeply.") from None


def _fault(node: yaml.Node, what: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=what, problem_mark=node.start_mark)


def _type_of(node: yaml.Node) -> str:
    if (name := node.tag.removeprefix(STANDARD_TAG)) not in PLAIN_TYPES:
        raise _fault(node, f"the tag {name} is not read. Write a plain value")
    return name


def _entries(mapping: yaml.MappingNode) -> dict[str, yaml.Node]:
    entries: dict[str, yaml.Node] = {}
    for key, node in mapping.value:
        if _setting(entries.setdefault(name := _text(key), node)) != _setting(node):
            raise _fault(key, f"{name} is given twice. Keep one, or write a list, as in [a, b]")
    return entries


def _setting(node: yaml.Node) -> Any:
    """Returns None, text, a list of texts, or the KEY=VALUE options of a mapping."""
    if _type_of(node) == "null":
        return None
    if isinstance(node, yaml.MappingNode):
        if deeper := [value for _, value in node.value if isinstance(value, yaml.MappingNode)]:
            raise _fault(deeper[0], "settings have no sections. Write each at the start of its line")
        return {key: _option(value) for key, value in _entries(node).items()}
    return list(map(_text, node.value)) if isinstance(node, yaml.SequenceNode) else _text(node)


def _text(node: yaml.Node) -> str:
    _type_of(node)
    if not isinstance(node, yaml.ScalarNode):
        raise _fault(node, "a single value belongs here. If it has a colon or brackets, put it in quotes")
    return node.value.rstrip("\n") if node.style in ("|", ">") else node.value


def _option(node: yaml.Node) -> Any:
    """Returns an option's value. It has no parser of its own, so what is not in quotes may be a number or a switch."""
    return list(map(_typed, node.value)) if isinstance(node, yaml.SequenceNode) else _typed(node)


def _typed(node: Any) -> Any:
    text = _text(node)
    if node.style:
        return text
    if _type_of(node) in ("null", "bool"):
        return yaml.safe_load(text)
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return text
