"""One look at the labels that were read, whatever their format, for those that are no classes."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...errors import Problem, doubt
from ...io.files import has_image_extension
from ...labels import some
from ...source import Source
from ..numbers import as_number
from ..parsed import JSON_OBJECT, SEPARATORS
from .segmentation import segmentation_error
from .spelling import first_examples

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


def question_labels(source: Source, where: str, chosen: Sequence[str] = ()) -> list[Problem]:
    """For a task whose labels are classes. Labels that are masks are refused. `chosen` are those of --classes."""
    labels = source.labels if source.boxes is None else source.boxes.labels
    if labels is None or not len(labels):
        return []
    totals = np.bincount(labels, minlength=len(source.label_names)).tolist()
    counts = {name: count for name, count in zip(source.label_names, totals, strict=True) if count}
    if chosen and set(chosen) <= set(counts):
        counts = {name: counts[name] for name in chosen}
    names = list(counts)
    if len(names) > 1 and all(map(has_image_extension, names)) and source.format != "folders":
        raise segmentation_error(where, f"its labels are images, such as {names[0]!r}")
    found = _measurements(counts, source.label_title) or _combinations(names) or _coordinates(counts)
    doubts = (found or _structures(names) or _unique(counts), _placeholders(names), _listed_twice(source))
    return [doubt("classes", _place_of(what, source, names, where), what) for what in doubts if what]


def _place_of(what: str, source: Source, names: list[str], where: str) -> str:
    """Returns the first example with the label that the message quotes, or `where` if it quotes none."""
    quoted = [(place, name) for name in names if (place := what.find(repr(name))) >= 0]
    return source.where(first_examples(source)[min(quoted)[1]]) if quoted else where


def _mostly_unique(counts: dict[str, int]) -> bool:
    return len(counts) >= _UNIQUE_SHARE * sum(counts.values())


def _measurements(counts: dict[str, int], title: str) -> str | None:
    numbers = _numbers(list(counts))
    if len(numbers) < max(3, 0.9 * len(counts)):
        return None
    many, low, high = len(numbers) >= _MANY_VALUES, min(numbers), max(numbers)
    titled = len(numbers) > _MANY_VALUES / 2 and _names_a_measure(title)
    if all(map(float.is_integer, numbers)):
        # Class numbers count up from 0 or 1, or are a choice among many; measurements thin out towards their ends.
        thin_ends = min(counts.values()) <= 3 and max(counts.values()) >= 5 * min(counts.values())
        spread = _mostly_unique(counts) or (thin_ends and high - low < 2 * len(numbers))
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
    """The labels that are bare numbers, or else those that share the commonest unit, as in `1.2 kg` or `$5`."""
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
            return (
                f"labels such as {some(of_others or joined, 3)} combine several labels, yet each combination becomes a "
                f"class. To learn them as tags, pass --task=multilabel{_separator_option(of_others or joined, spaced)}"
            )
    return None


def _separator_option(joined: Sequence[str], spaced: bool) -> str:
    """For the separators that the reader of tags may not find by itself."""
    marks = Counter(mark.strip() for name in joined for mark in _LIST_MARKS.findall(name))
    mark = "space" if spaced else marks.most_common(1)[0][0]
    return "" if mark in SEPARATORS else f" --task_option=separator={shlex.quote(mark)}"


def _parts(name: str, spaced: bool) -> list[str]:
    name = name.strip("[](){}") or name
    return [part.strip("'\"") for part in (name.split() if spaced else _LIST_MARKS.split(name)) if part]


def _coordinates(counts: dict[str, int]) -> str | None:
    varied = len(counts) > _MANY_VALUES or 2 * len(counts) > sum(counts.values())

    def holds_coordinates(name: str) -> bool:
        fields = re.findall(r"""[^\s,;:|()\[\]{}'"]+""", name)
        numbers = sum(as_number(field) is not None for field in fields)
        return as_number(name) is None and (numbers >= 4 or (varied and numbers == len(fields) > 1))

    found = list(filter(holds_coordinates, counts))
    if len(found) <= len(counts) / 2:
        return None
    return (
        f"labels such as {found[0][:60]!r} look like coordinates, yet each becomes a class. Boxes need a row each, "
        "with the columns xmin, ymin, xmax and ymax, and --task=detection; points need a column for each number, and "
        "--task=regression"
    )


def _structures(names: Sequence[str]) -> str | None:
    if not (found := [name for name in names if JSON_OBJECT.match(name)]):
        return None
    return (
        f"labels such as {found[0][:60]!r} are JSON, as a labelling tool writes several choices or a shape, yet each "
        "becomes a class. For tags, pass --task=multilabel; export boxes as COCO, YOLO or Pascal VOC"
    )


def _placeholders(names: Sequence[str]) -> str | None:
    found = [name for name in names if _NO_CLASS.fullmatch(name)]
    if sum(len(name) == 1 for name in names) < len(names) / 2 and "+" not in names:  # Else they are symbols.
        found += [name for name in names if name in ("?", "-")]
    found += ["-1"] if {"-1", "0", "1", "2"} <= set(names) and "-2" not in names else []
    if not found:
        return None
    return f"the label {found[0]!r} usually marks an image without one, yet becomes a class. Remove those images"


def _unique(counts: dict[str, int]) -> str | None:
    examples = sum(counts.values())
    numbered = all(map(str.isdecimal, counts))  # A short list of many numbered classes has few repeats too.
    if examples < _LEAST_EXAMPLES or len(counts) < (_UNIQUE_NUMBERS if numbered else _UNIQUE_SHARE) * examples:
        return None
    return (
        f"its labels are nearly all unique ({len(counts):,} among {examples:,}, such as {next(iter(counts))[:60]!r}), "
        "as ids, captions and the values of a regression are, and a class cannot be learned from one example. If "
        "another column holds the classes, name it with --label_column; for numbers, pass --task=regression"
    )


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
