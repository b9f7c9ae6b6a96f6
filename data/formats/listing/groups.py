"""Groups: the examples of one patient, video or the like. A source carries them as a target of text."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...errors import DataError, Problem, refusal
from ...labels import label_key, tidy_label
from ...source import TEXT, Source
from ..cell_text import NO_LABEL
from ..column_words import word
from ..options import ReadOptions
from ..parsed import with_findings

GROUP_PREFIX = "group/"  # The column's name follows, so that a pack knows what its groups are.
_FOUND_PREFIX = "may be group/"  # For the columns that a reader offers, until one is chosen.
# What a column may name, from the widest group to the narrowest.
_SUBJECTS = (
    *("patient", "participant", "donor", "subject", "person", "individual", "animal", "plant", "user", "actor"),
    *("driver", "writer", "speaker", "case", "study", "exam", "lesion", "specimen", "slide", "wsi", "scan", "series"),
    *("video", "recording", "sequence", "seq", "clip", "scene", "group"),
)
_ALWAYS_SUBJECTS = ("patient", "participant", "donor", "video", "clip", "recording")
_MAYBE_SUBJECTS = ("subject", "person", "case", "study", "lesion", "specimen", "slide", "series", "sequence", "seq")
_IDENTITIES = ("person", "individual", "animal", "plant", "user", "actor", "driver", "writer", "speaker", "scene")
_TITLE = re.compile(
    rf"(?:image|anon(?:ymi[sz]ed)?|source|src|orig(?:inal)?)?(?P<noun>{'|'.join(_SUBJECTS)})"
    r"(?:instance)?(?P<id>id|uid|uuid|identifier|no|nr|num|number|name|code|key|idx|index|file|path)?"
)
_SHORT_TITLES = {"pid": "personid", "mrn": "patientid", "subj": "subject", "subjid": "subjectid", "trackid": "sceneid"}
_MANY_GROUPS = 10


@lru_cache(4096)  # Every record has the same few features.
def subject_in(title: str) -> re.Match[str] | None:
    """Returns the title's `noun`, and its `id` if it ends as `lesion_id` does; None if it cannot hold groups."""
    match = _TITLE.fullmatch(_SHORT_TITLES.get(word(title), word(title)))
    return match if match and (match["id"] or match["noun"] in _ALWAYS_SUBJECTS + _MAYBE_SUBJECTS) else None


def may_hold_groups(title: str, options: ReadOptions) -> bool:
    """Returns whether a reader should keep this column, for `with_chosen_groups` to choose from."""
    if options.named_groups:
        own, named = subject_in(title), subject_in(options.named_groups)
        is_alike = options.split == "val" and own is not None and named is not None and own["noun"] == named["noun"]
        return is_alike or word(title) == word(options.named_groups)
    return options.group_column == "auto" and not options.pictures_only and subject_in(title) is not None


def is_no_label(title: str) -> bool:
    """Returns whether the title names a subject too plainly for a label. A `person_id` may be what is learned."""
    subject = subject_in(title)
    if subject is None or subject["noun"] in (*_IDENTITIES, "group"):
        return False
    return subject["noun"] in _ALWAYS_SUBJECTS or bool(subject["id"] and not word(title).endswith(("name", "code")))


def group_targets(columns: Mapping[str, Iterable[object]], prefix: str = _FOUND_PREFIX) -> dict[str, np.ndarray]:
    """Returns targets for `with_chosen_groups` to choose from. `7`, `007` and `7.0` are one group, and `NA` none."""
    targets = {}
    for title, cells in columns.items():
        texts = [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in cells]
        tidied = {text: tidy_label(text).encode(errors="replace").decode() for text in set(texts)}
        keys = {text: "" if tidy in NO_LABEL else label_key(tidy) for text, tidy in tidied.items()}
        targets[prefix + title] = np.array([keys[text] for text in texts], TEXT)
    return targets


def groups_of(source: Source) -> np.ndarray | None:
    """Returns each example's group as text of any length, "" for none, or None if the source has no groups."""
    return next(iter(_columns(source).values()), None)


def group_column_of(source: Source) -> str:
    """Returns the --group_column that gives the source's groups."""
    return next(iter(_columns(source)), "none")


def with_chosen_groups(source: Source, spec: str, options: ReadOptions) -> Source:
    """Keeps one of the columns of groups that a reader found, and says which. Refuses a named one that is missing."""
    packed, flag = _columns(source), f"--group_column={options.group_column}"
    named = {title: column for title, column in packed.items() if may_hold_groups(title, options)}
    columns = (named if options.named_groups else packed) or _columns(source, _FOUND_PREFIX)
    prefixes = (GROUP_PREFIX, _FOUND_PREFIX)
    targets = {name: column for name, column in source.targets.items() if not name.startswith(prefixes)}
    if options.needs_groups and len(source) and not columns:
        raise DataError(
            f"{spec} is read as {source.format}, which has no columns for {flag}. List the images in a CSV file "
            "with their labels and groups, or pass --group_column=none"
        )
    is_wanted = options.group_column != "none" and not options.pictures_only
    cells = {title: column.tolist() for title, column in columns.items() if is_wanted}
    title = next(iter(cells), None) if options.named_groups or packed else _choose(cells, source, options)
    if title is None:
        return replace(source, targets=targets)
    groups = cells[title]
    count, blanks = len(set(groups) - {""}), groups.count("")
    if options.needs_groups and not count and len(source):
        raise DataError(f"{spec}: no example has a value for {flag}. Name another column")
    why = "" if options.named_groups or packed else ", which names a subject; --group_column=none ignores it"
    note, problems = f"{count:,} groups, by {title!r}{why}", []
    if blanks:
        where, what = source.where(groups.index("")), f"{blanks:,} example(s) have no {title!r}"
        if blanks > count > 1 and count + blanks == len(groups) and options.split == "train":
            what += ", and no value is there twice, as with merged cells. Fill them in, or pass --group_column=none"
            problems.append(refusal("incomplete", where, what))
        else:
            problems.append(Problem(where, f"{what}, and each is taken as a group of its own", fatal=False))
    targets[GROUP_PREFIX + title] = columns[title]
    return with_findings(replace(source, targets=targets), [note], problems)


def _columns(source: Source, prefix: str = GROUP_PREFIX) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): column for name, column in source.targets.items() if name.startswith(prefix)}


def _choose(cells: dict[str, list[str]], source: Source, options: ReadOptions) -> str | None:
    """Returns the column of the widest subject, or another whose many groups each hold whole ones of that."""

    def rank(title: str) -> tuple[bool, int]:
        subject = subject_in(title)
        says_little = 2 * cells[title].count("") > len(source) or len(set(cells[title])) == len(source)
        return says_little, _SUBJECTS.index(subject["noun"]) if subject else -1

    # Validation data may show a single patient, or each only once, and still share them with training.
    titles = [title for title in cells if options.split == "val" or _divides(title, cells[title], source)]
    if (chosen := min(titles, key=rank, default=None)) is None:
        return None
    for title in titles:
        wider = _MANY_GROUPS <= len(set(cells[title])) < len(set(cells[chosen])) and "" not in cells[title]
        chosen = title if wider and _lies_within(cells[chosen], cells[title]) else chosen
    return chosen


def _divides(title: str, cells: list[str], source: Source) -> bool:
    """Returns whether the cells are groups, and not row ids, a few categories, or the classes by another name."""
    subject, distinct = subject_in(title), set(cells) - {""}
    assert subject is not None
    if subject["id"] or subject["noun"] in _ALWAYS_SUBJECTS:
        least = 2 if subject["id"] else 3  # A plain `patient` may say yes or no.
    else:
        least = _MANY_GROUPS // 2 if all(re.search(r"\d", cell) for cell in distinct) else _MANY_GROUPS
    # A patient with one image here may have another in the validation data.
    if not least <= len(distinct) < len(cells) + (subject["noun"] == "patient"):
        return False
    return source.labels is None or len(source.label_names) < 2 or not _lies_within(source.labels.tolist(), cells)


def _lies_within(inner: Collection[object], outer: Collection[object]) -> bool:
    return len(set(zip(inner, outer, strict=True))) == len(set(inner))
