"""Reads JSON, XML and YAML files, with errors that say where they are wrong."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from ..errors import DataError
from ..io.text import place, read_text
from ..limits import MAX_ANNOTATION_BYTES, MAX_NESTING, MAX_XML_BYTES, MAX_YAML_VALUES

# The text is already decoded, and its declaration may no longer be true. Its line ends stay, for the line numbers.
_XML_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>]*\?>")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")


def read_json(path: Path, unused_keys: frozenset[str] = frozenset()) -> Any:
    """Returns the file's content. `unused_keys` are dropped while reading, which saves their memory."""
    text = read_text(path, MAX_ANNOTATION_BYTES)
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k not in unused_keys})
    except json.JSONDecodeError as error:
        raise DataError(f"{place(path, error.lineno)}: not valid JSON at column {error.colno}: {error.msg}") from None
    except RecursionError:
        raise DataError(f"{path}: its values are nested over the limit of {sys.getrecursionlimit():,} deep") from None
    except ValueError as error:
        raise DataError(f"{path}: not readable as JSON: {error}") from None


def read_xml(path: Path) -> ElementTree.Element:
    """Returns the root element, with all tags in lower case and without their namespaces."""
    text = _XML_DECLARATION.sub(r"\1", read_text(path, MAX_XML_BYTES))
    if "<!ENTITY" in text:
        raise DataError(f"{path}: XML entities are not read, since they can expand without bound; write them out")
    try:
        root = ElementTree.fromstring(text if "<![CDATA[" in text else _BARE_AMPERSAND.sub("&amp;", text))
    except ElementTree.ParseError as error:
        raise DataError(f"{path}: not valid XML: {error}") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def read_yaml(path: Path) -> Any:
    """Returns the file's content. Every scalar stays text, so that a class named `no` is not `False`."""
    text = read_text(path, MAX_XML_BYTES)
    try:
        _check_expanded_size(yaml.parse(text, yaml.BaseLoader), path)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = place(path, mark.line + 1) if mark else path
        raise DataError(f"{where}: not valid YAML: {getattr(error, 'problem', None) or error}") from None


def _check_expanded_size(events: Iterable[yaml.Event], path: Path) -> None:
    """Refuses YAML that is too deep or too large once expanded: a few aliases can stand for billions of values."""
    values = characters = 0
    sizes: dict[str | None, tuple[int, int]] = {}
    unclosed: list[tuple[str | None, int, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values, characters))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, characters_before = unclosed.pop()
            sizes[anchor] = (values - values_before, characters - characters_before)
        elif isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            if isinstance(event, yaml.ScalarEvent):
                sizes[event.anchor] = (1, len(event.value))
            more_values, more_characters = sizes.get(event.anchor, (1, 0))
            values, characters = values + more_values, characters + more_characters
        if len(unclosed) > MAX_NESTING:
            raise DataError(f"{path}: its values are nested over the limit of {MAX_NESTING} deep")
        if values > MAX_YAML_VALUES or characters > MAX_XML_BYTES:
            raise DataError(
                f"{path}: with its aliases written out, it is over the limit of {MAX_YAML_VALUES:,} values or "
                f"{MAX_XML_BYTES:,} characters"
            )
