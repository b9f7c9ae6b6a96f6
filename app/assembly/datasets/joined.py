"""Several --train_data as one data set, and the validation data that comes with them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import compress
from operator import attrgetter

import numpy as np

from ...data.errors import DataError, Problem, refusal
from ...data.formats.discovery import read_source
from ...data.formats.joining.agreement import NAME_THEM, Part
from ...data.formats.joining.data_sets import Reader, Request, has_validation, join_parts, read_parts
from ...data.formats.parsed import with_findings
from ...data.look.class_likeness import class_means, plainly_agree
from ...data.look.traits import named_groups
from ...data.source import Source
from ...data.split import held_out
from ...tasks import Task

USUAL_SHARE = 0.1


def joined_training(requests: Sequence[Request], read: Reader = read_source) -> Source:
    """Returns the training parts of these data sets as one."""
    parts, options = _with_examples(read_parts(requests, read)), requests[0][1]
    whole = join_parts(parts, options)
    checks = {problem.check for problem in whole.problems}
    has_classes = options.needs_labels and not options.angles and whole.target.has_classes
    # One part holds all, with the same labels.
    is_repeated = len(whole) == max(len(part.source) for part in parts) and "conflicts" not in checks
    is_doubted = has_classes and not ("join" in checks or is_repeated)
    return with_findings(whole, problems=_doubtful_numbers(parts)) if is_doubted else whole


def _doubtful_numbers(parts: Sequence[Part]) -> Iterator[Problem]:
    """Yields a refusal for each part that shares classes' numbers with a larger one, unless their images agree."""
    numbered = sorted((part for part in parts if part.has_only_numbers()), key=lambda part: -len(part.source))
    means, names = cache(lambda at: class_means(numbered[at].source)), [set(part.used_names()) for part in numbered]
    for at, part in enumerate(numbered):
        firsts = {next(first for first, theirs in enumerate(names) if name in theirs) for name in names[at]} - {at}
        if doubted := [numbered[first].spec for first in sorted(firsts) if not plainly_agree(means(first), means(at))]:
            what = f"its classes have only numbers, and nothing shows that they mean what they do in {doubted[0]}"
            yield refusal("join", part.spec, f"{what}. {NAME_THEM}")


def joined_validation(task: Task, training: Sequence[Request], val: Sequence[Request], *, spares: bool) -> Source:
    """Returns the validation splits of the data sets that have one, or their test splits if those are asked for.

    If it `spares`, the first also have a share of each data set that has none, so that all classes are scored.
    """
    parts, options = _with_examples(read_parts(training)), val[0][1]
    tested = [options.prefers_test and has_test(part.source, own) for part, own in zip(parts, val, strict=True)]
    validated, any_split = ([has(part.source) for part in parts] for has in (has_validation, attrgetter("val_part")))
    # As for one data set, either split stands in for the other.
    if not (has_split := next(filter(any, (tested, validated, any_split)), None)):
        raise DataError(f"none of {', '.join(part.spec for part in parts)} has a {options.purpose} split")
    found = _with_examples(read_parts(list(compress(val, has_split))))
    if spares and not any(tested) and (in_val := spared(task, train := join_parts(parts, training[0][1]))).any():
        share = replace(train.take(np.flatnonzero(in_val)), notes=(), problems=(), val_part="")
        found.append(Part("a tenth of the data that has no such split", share))
    return join_parts(found, options)


def has_test(train: Source, request: Request) -> bool:
    """Returns whether the data has a test split. Asked for one that it lacks, a reader gives its validation split."""
    if not has_validation(train):
        return train.val_is_test
    spec, options = request
    test, val = (read_source(spec, replace(options, prefers_test=prefers)) for prefers in (True, False))
    return list(map(test.where, range(len(test)))) != list(map(val.where, range(len(val))))


def spared(task: Task, train: Source) -> np.ndarray:
    """Marks the share that validates of those data sets which have no validation split, where others have one."""
    in_val = np.zeros(len(train), bool)
    if train.undivided is not None and len(rows := np.flatnonzero(train.undivided)):
        own = train.take(rows)
        groups, strata = named_groups(own, task.config.group_pattern, trains=False), task.strata(own)
        with suppress(DataError):  # Too few to give any up. The other data sets still validate.
            in_val[rows] = held_out(
                own, USUAL_SHARE, task.config.split_seed, groups, False if strata is None else strata
            )
    return in_val


def without_spared(task: Task, train: Source) -> Source:
    """Returns the examples that train, when the data's own validation splits serve."""
    return train if train.undivided is None else train.take(np.flatnonzero(~spared(task, train)))


def _with_examples(parts: list[Part]) -> list[Part]:
    for spec, source in parts:
        if not len(source):
            cause = next((f": {problem.where}: {problem.what}" for problem in source.problems if problem.fatal), "")
            raise DataError(
                f"{spec} holds no examples that can be used{cause}. Give its own --data_root, if it needs one"
            )
    return parts
