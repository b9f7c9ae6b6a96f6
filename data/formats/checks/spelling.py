"""Questions labels that are two spellings of one name, or that were decoded in the wrong code page."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from ...errors import Problem, doubt
from ...io.text import Decoding
from ...label_matrix import TAGS, VALUES, matrix_kind
from ...labels import label_key, some
from ...source import Source

_SYLLABLE = 3  # Letters. Words this short often differ by an accent alone.
_UNDECODED = re.compile("[\x80-\x9f\ufffd]")
# In Windows-1252, Western words have their accents among plain letters. Other alphabets come out as one of these.
_NOT_WESTERN = re.compile(
    r"""[^\0-\x7f°“”«»…]{3}                          # A run of accents and symbols.
    | (?<![!-~]) [^\0-\x7f]{2} (?![!-~])             # A word without a plain letter.
    | [a-z] [À-ÖØ-ÞŒŠŽŸ]                             # An accented capital within a word.
    | [\u201aƒ\u02c6†‡‰¤¦¨¬¯¶\u00b8]                 # A symbol that names never have,
    | [³¹¼¾£¥] [^\W\d] | [a-z] [¿¡±¹] | ^[”•™] \w    # or one where a letter should be.
    """,
    re.VERBOSE,
)


def question_spelling(source: Source, known: Sequence[str], encodings: Decoding) -> list[Problem]:
    """Returns the doubts about the labels in use. `known` are training's, if this is validation data."""
    firsts = first_examples(source)

    def where(name: str) -> str:
        return source.where(firsts[name])

    problems = question_decoding(list(firsts), where, encodings)
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys([*known, *firsts]) if matrix_kind(source) != VALUES else ():
        alike.setdefault(_folded(name), []).append(name)
    for group in (group for group in alike.values() if len(group) > 1 and group[-1] not in known):
        what = f"the labels {some(group)} look alike, yet count as separate classes. Give them one spelling"
        problems.append(doubt("spelling", where(group[-1]), what))
    return problems


def _folded(name: str) -> str:
    """Returns what all the spellings of a name share."""
    if len(name) < 2:  # Letters of an alphabet do differ by case.
        return name
    text = label_key(unicodedata.normalize("NFKC", name).casefold().strip(".,;*'\"") or name)
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    text = plain if plain.isascii() and len(plain) > _SYLLABLE else text
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])", "", text)


def question_decoding(names: Sequence[str], where: Callable[[str], str], encodings: Decoding) -> list[Problem]:
    """Returns a doubt if any of the names looks like text that was decoded in the wrong code page."""
    assumed = encodings.assumed
    garbled = [name for name in names if not name.isascii() and _is_garbled(name, assumed)]
    if not garbled:
        return []
    remedy = "Name the file's code page, as in --encoding=cp1251, shift_jis or gbk, or save it as UTF-8"
    remedy = remedy if assumed else "Check --encoding, or write them again from their original"
    return [doubt("spelling", where(garbled[0]), f"labels such as {some(garbled, 3)} look wrongly decoded. {remedy}")]


def _is_garbled(name: str, assumed: bool) -> bool:
    with suppress(UnicodeError):
        if re.search("[ÂÃÄÅÐÑà-ï]", name) and name.encode("cp1252").decode("utf-8"):  # As `cafÃ©` is.
            return True
    return bool(_UNDECODED.search(name) or (assumed and _NOT_WESTERN.search(name)))


def first_examples(source: Source) -> dict[str, int]:
    """Returns the first example of each label that has any."""
    names, kind = source.label_names, matrix_kind(source)
    if kind == VALUES:
        used, firsts = np.arange(len(names)), np.zeros(len(names), np.int64)
    elif kind == TAGS:
        used = np.flatnonzero(source.targets[TAGS].any(0))
        firsts = source.targets[TAGS].argmax(0)[used]
    elif source.boxes is not None:
        used, rows = np.unique(source.boxes.labels, return_index=True)
        firsts = np.searchsorted(source.boxes.offsets, rows, "right") - 1
    else:
        used, firsts = np.unique([] if source.labels is None else source.labels, return_index=True)
    return {names[label]: first for label, first in zip(used.tolist(), firsts.tolist(), strict=True)}
