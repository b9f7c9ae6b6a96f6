"""Reads JSON, XML and YAML files, with errors that say where they are wrong."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from ..errors import DataError
from ..limits import MAX_ANNOTATION_BYTES, MAX_XML_BYTES
from ..text import place, read_text

# The text is already decoded, and its declaration may no longer be true. Its line ends stay, for the line numbers.
_XML_DECLARATION = re.compile(r"\A(\s*)<\?xml[^>]*\?>")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")


def read_json(path: Path, unused_keys: frozenset[str] = frozenset()) -> Any:
    """`unused_keys` are dropped while reading, which saves their memory."""
    text = read_text(path, MAX_ANNOTATION_BYTES)
    try:
        return json.loads(text, object_pairs_hook=lambda pairs: {k: v for k, v in pairs if k not in unused_keys})
    except json.JSONDecodeError as error:
        raise DataError(f"{place(path, error.lineno)}: not valid JSON at column {error.colno}: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: not readable as JSON: {error}") from None


def read_xml(path: Path) -> ElementTree.Element:
    """With its tags in lower case, and without their namespaces."""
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
    """Every scalar stays text, so that a class named `no` is not `False`."""
    try:
        return yaml.load(read_text(path, MAX_XML_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = place(path, mark.line + 1) if mark else path
        raise DataError(f"{where}: not valid YAML: {getattr(error, 'problem', None) or error}") from None
