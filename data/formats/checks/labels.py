"""Checks the labels that were read, whatever their format: they may be no classes, misspelt or wrongly decoded."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from statistics import mode

import numpy as np
from boltons.iterutils import bucketize, unique

from ...errors import Problem, refusal
from ...io.files import has_image_extension
from ...io.text import Decoding
from ...labels import label_key, some
from ...source import Source
from ..cell_text import JSON_OBJECT, SEPARATORS, as_number, is_number
from .segmentation import segmentation_error

_LEAST_EXAMPLES = 10  # Fewer say nothing by being unique.
_UNIQUE_SHARE, _UNIQUE_NUMBERS = 0.75, 0.95
_MANY_VALUES = 20
_MEASURES = re.compile(
    r"((bone)?age(years|months)?|year|price|cost|score|rating|weight|mass|height|length|size|area|volume|count|"
    r"amount|total|distance|speed|temperature|duration|bmi|calories|angle|degrees|percent)s?"
)
_CLASS_WORDS = {"class", "category", "group", "bin", "id", "index", "code"}  # As in `age_group`.
_WITH_UNIT = re.compile(r"([$€£¥]?) ?([-+]?[\d.,]*\d) ?(\D{0,8})")
_NO_CLASS = re.compile(r"_?(un|not[ _-]?)(label+ed|sorted|annotated)|tbd|todo|\?{2,}", re.IGNORECASE)
_LIST_MARKS = re.compile(rf"\s*[{''.join(SEPARATORS)}+/&]\s*")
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


def label_problems(source: Source, where: str, chosen: Sequence[str] = ()) -> list[Problem]:
    """Returns a refusal for each sign that the labels are no classes. `chosen` are those of --classes."""
    if source.target.by_column or source.target.kind == "masks" or not len(labels := source.target.occurrences()[1]):
        return []
    totals = np.bincount(labels, minlength=len(source.label_names)).tolist()
    counts = {name: count for name, count in zip(source.label_names, totals, strict=True) if count}
    if chosen and set(chosen) <= set(counts):
        counts = {name: counts[name] for name in chosen}
    names = list(counts)
    if len(names) > 1 and all(map(has_image_extension, names)) and source.format != "folders":
        raise segmentation_error(where, f"its labels are images, such as {names[0]!r}")
    found = _measurements(counts, source.label_title) or _combinations(names) or _other_data(counts)
    causes = (found, _placeholders(names), _listed_twice(source))
    return [refusal("classes", _place_of(what, source, names, where), what) for what in causes if what]


def _place_of(what: str, source: Source, names: list[str], where: str) -> str:
    """Returns the first example with the label that the message quotes, or `where` if it quotes none."""
    quoted = [(place, name) for name in names if (place := what.find(repr(name))) >= 0]
    return source.where(_first_examples(source)[min(quoted)[1]]) if quoted else where


# Each of the following returns the message for one way in which labels are no classes, or None.


def _measurements(counts: dict[str, int], title: str) -> str | None:
    numbers = _numbers(list(counts))
    if len(numbers) < max(3, 0.9 * len(counts)):
        return None
    many, low, high = len(numbers) >= _MANY_VALUES, min(numbers), max(numbers)
    titled = len(numbers) > _MANY_VALUES / 2 and _names_a_measure(title)
    if all(map(float.is_integer, numbers)):
        # Class numbers count up from 0 or 1, or are a choice among many; measurements thin out towards their ends.
        thin_ends = min(counts.values()) <= 3 and max(counts.values()) >= 5 * min(counts.values())
        spread = len(counts) >= _UNIQUE_SHARE * sum(counts.values()) or (thin_ends and high - low < 2 * len(numbers))
        measured = many and low not in (0, 1) and spread
    else:
        measured = many or sum(counts.values()) < 3 * len(numbers)
    if not (measured or titled):
        return None
    return (
        f"its labels look like measurements, from {low:g} to {high:g}, yet each of the {len(counts):,} values becomes "
        "a class. To estimate the number, pass --task=regression"
    )


def _numbers(names: Sequence[str]) -> list[float]:
    """Returns the numbers in the labels that share the commonest unit, as `1.2 kg` or `$5` has, or have none."""
    by_unit: dict[str, list[float]] = {}
    for name in names:
        match = _WITH_UNIT.fullmatch(name)
        unit, digits = (match[1] + match[3], match[2]) if match else ("", name)
        if (number := as_number(digits)) is not None:
            by_unit.setdefault(unit, []).append(number)
    return max(by_unit.values(), key=len, default=[])


def _names_a_measure(title: str) -> bool:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", title)]
    if _CLASS_WORDS.intersection(words):
        return False
    return any(map(_MEASURES.fullmatch, words)) or ("value" in words and "label" not in words)


def _combinations(names: Sequence[str]) -> str | None:
    for spaced in (False, True):
        parts = {name: _parts(name, spaced) for name in names}
        joined = [name for name in names if len(parts[name]) > 1]
        alone = {parts[name][0] for name in names if len(parts[name]) == 1}
        of_others = [name for name in joined if set(parts[name]) <= alone]
        uses = Counter(part for name in names for part in set(parts[name]))
        if spaced:
            # "hot dog" is one name. Tags come in any number, and make more labels than there are words.
            commonest_length = max(Counter(map(len, parts.values())).values())
            recurring = len(names) >= 1.5 * len(uses) and commonest_length < 0.8 * len(names)
            recurring = recurring and bool(of_others or max(map(len, parts.values())) > 2)  # Not "rotten apple".
        else:
            recurring = sum(count > 1 for count in uses.values()) > len(uses) / 2
            recurring = recurring and len({len(found) for found in parts.values()}) > 1
        # One class's name may hold a comma or a slash, but hardly a bar or a semicolon between two others.
        listed = any(re.search("[|;]", name) for name in of_others)
        if listed or (recurring and len(joined) > 1) or len(of_others) >= max(1 + spaced, 0.15 * len(names)):
            shown = of_others or joined
            mark = "space" if spaced else mode(mark.strip() for name in shown for mark in _LIST_MARKS.findall(name))
            option = "" if mark in SEPARATORS else f" --task_option=separator={shlex.quote(mark)}"
            return (
                f"labels such as {some(shown, 3)} combine several labels, yet each combination becomes a class. To "
                f"learn them as tags, pass --task=multilabel{option}"
            )
    return None


def _parts(name: str, spaced: bool) -> list[str]:
    name = name.strip("[](){}") or name
    return [part.strip("'\"") for part in (name.split() if spaced else _LIST_MARKS.split(name)) if part]


def _other_data(counts: dict[str, int]) -> str | None:
    names, examples = list(counts), sum(counts.values())
    varied = len(names) > _MANY_VALUES or 2 * len(names) > examples
    if len(found := [name for name in names if _holds_coordinates(name, varied)]) > len(names) / 2:
        return (
            f"labels such as {found[0][:60]!r} look like coordinates, yet each becomes a class. Boxes need a row each, "
            "with the columns xmin, ymin, xmax and ymax, and --task=detection; points need a column for each number, "
            "and --task=regression"
        )
    if found := list(filter(JSON_OBJECT.match, names)):
        return (
            f"labels such as {found[0][:60]!r} are JSON, as a labelling tool writes several choices or a shape, yet "
            "each becomes a class. For tags, pass --task=multilabel; export boxes as COCO, YOLO or Pascal VOC"
        )
    numbered = all(map(str.isdecimal, names))  # A short list of many numbered classes has few repeats too.
    if examples < _LEAST_EXAMPLES or len(names) < (_UNIQUE_NUMBERS if numbered else _UNIQUE_SHARE) * examples:
        return None
    return (
        f"its labels are nearly all unique ({len(names):,} among {examples:,}, such as {names[0][:60]!r}), "
        "as ids, captions and the values of a regression are, and a class cannot be learned from one example. If "
        "another column holds the classes, name it with --label_column; for numbers, pass --task=regression"
    )


def _holds_coordinates(name: str, varied: bool) -> bool:
    fields = re.findall(r"""[^\s,;:|()\[\]{}'"]+""", name)
    numbers = sum(map(is_number, fields))
    return not is_number(name) and (numbers >= 4 or (varied and numbers == len(fields) > 1))


def _placeholders(names: Sequence[str]) -> str | None:
    found = [name for name in names if _NO_CLASS.fullmatch(name)]
    if sum(len(name) == 1 for name in names) < len(names) / 2 and "+" not in names:  # Else they are symbols.
        found += [name for name in names if name in ("?", "-")]
    found += ["-1"] if {"-1", "0", "1", "2"} <= set(names) and "-2" not in names else []
    what = "usually marks an image without one, yet becomes a class. Remove those images"
    return f"the label {found[0]!r} {what}" if found else None


def _listed_twice(source: Source) -> str | None:
    if source.labels is None or len(np.unique(source.image_ids)) == len(source):
        return None
    pairs = np.unique(np.stack([source.image_ids, source.labels], 1), axis=0)
    ids, labels_each = np.unique(pairs[:, 0], return_counts=True)
    if (several := int(np.sum(labels_each > 1))) <= len(ids) / 20:
        return None
    first = source.images.where(int(ids[labels_each > 1][0]))
    return (
        f"{several:,} images, such as {first}, are listed with several labels, and count as an example of each. "
        "To learn them as tags, pass --task=multilabel"
    )


def spelling_problems(source: Source, known: Sequence[str], encodings: Decoding) -> list[Problem]:
    """Returns refusals for labels that look garbled or alike. `known` are training's, if this is validation data."""
    firsts = _first_examples(source)
    problems = decoding_problems(list(firsts), lambda name: source.where(firsts[name]), encodings)
    names = unique([*known, *firsts]) if source.target.kind != "values" else []
    for alike in bucketize(names, _folded).values():
        if len(alike) > 1 and alike[-1] not in known:
            what = f"the labels {some(alike)} look alike, yet count as separate classes. Give them one spelling"
            problems.append(refusal("spelling", source.where(firsts[alike[-1]]), what))
    return problems


def _folded(name: str) -> str:
    """Returns what all the spellings of a name share."""
    if len(name) < 2:  # Letters of an alphabet do differ by case.
        return name
    text = label_key(unicodedata.normalize("NFKC", name).casefold().strip(".,;*'\"") or name)
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))
    text = plain if plain.isascii() and len(plain) > _SYLLABLE else text
    return re.sub(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])", "", text)


def decoding_problems(names: Sequence[str], where: Callable[[str], str], encodings: Decoding) -> list[Problem]:
    """Returns a refusal if any of the names looks like text that was decoded in the wrong code page."""
    assumed = encodings.assumed
    garbled = [name for name in names if not name.isascii() and _is_garbled(name, assumed)]
    if not garbled:
        return []
    remedy = "Name the file's code page, as in --encoding=cp1251, shift_jis or gbk, or save it as UTF-8"
    remedy = remedy if assumed else "Check --encoding, or write them again from their original"
    return [refusal("spelling", where(garbled[0]), f"labels such as {some(garbled, 3)} look wrongly decoded. {remedy}")]


def _is_garbled(name: str, assumed: bool) -> bool:
    with suppress(UnicodeError):
        if re.search("[ÂÃÄÅÐÑà-ï]", name) and name.encode("cp1252").decode("utf-8"):  # As `cafÃ©` is.
            return True
    return bool(_UNDECODED.search(name) or (assumed and _NOT_WESTERN.search(name)))


def _first_examples(source: Source) -> dict[str, int]:
    """Returns the first example of each label that has any."""
    examples, labels = source.target.occurrences()
    used, firsts = np.unique(labels, return_index=True)
    return dict(zip((source.label_names[label] for label in used), examples[firsts].tolist(), strict=True))
