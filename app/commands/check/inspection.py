"""What `check` finds out about a run's data."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...assembly.datasets import reading
from ...assembly.datasets.job_data import split_problems
from ...assembly.inputs.memory import refuse_impossible_batch
from ...assembly.inputs.streams import transform_of
from ...assembly.job import Job, prepare_job
from ...config import Config
from ...console import progress
from ...data import survey
from ...data.classes import class_counts
from ...data.errors import DataError, Problem
from ...data.formats.listing.groups import groups_of
from ...data.images import blank
from ...data.images.pillow import Conversion
from ...data.images.scan import available_cores
from ...data.label_matrix import VALUES, matrix_kind
from ...data.pipeline import order
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...errors import UsageError
from ...tasks import BETTER_RECIPES, Task, find_task, task_for
from ...tasks.drawing import CELL, sheet

log = logging.getLogger(__name__)

IMBALANCE = 10
SAMPLES = 30
CHOOSE_THE_SIZE = {"image_size", "model", "recipe", "model_dir"}


def inspect(config: Config, output: Path | None) -> tuple[dict[str, dict[str, Any]], list[Problem], bool]:
    """Facts by split, every problem, and whether training would stop.

    What stops the data from being read at all is one more problem.
    """
    problems: list[Problem] = []
    bad_shares: list[float] = []

    def collect(source: Source, _: Config) -> None:
        problems.extend(source.problems)
        missing = sum(problem.fatal for problem in source.problems)
        bad_shares.append(missing / max(1, missing + len(source)))

    try:
        source = reading.read(find_task(config.task)(config), "train", collect)
        if not {"task", "recipe", "model_dir"} & config.asked.keys():
            suited = task_for(source)
            if suited != config.task:
                what = f"its labels suit --task={suited}, and it is checked as that; training needs the flag"
                what += f", or --recipe={BETTER_RECIPES[suited]}" if suited in BETTER_RECIPES else ""
                problems.append(Problem("the data", what, fatal=False))
            config = config.with_values(task=suited)
        job = prepare_job(config, validate=collect, source=source)
    except (DataError, UsageError) as error:
        if not problems:
            raise
        return {}, [*_as_refusals(problems, config), Problem("the data", str(error))], True
    splits = job.data.splits
    images = {name: _one_for_each_image(source) for name, source in splits.items()}
    seen, conversion = {}, reading.conversion_of(job.config)
    for name, source in images.items():
        with progress(f"Reading {name}") as tick:
            seen[name] = survey.survey(source, config.data_threads or available_cores(), tick, conversion)
        problems += _blank_images(source, seen[name], conversion)
        bad_shares.append(float(np.mean(~seen[name].readable)))
        problems += seen[name].problems + survey.duplicates(source, seen[name])
    if "val" in splits:
        problems += survey.leaks(images["train"], seen["train"], images["val"], seen["val"])
        problems += split_problems(job.task, job.data) + _unchecked_groups(splits["train"], splits["val"])
    facts = {name: _facts(job, source, seen[name]) for name, source in splits.items()}
    if output:
        good = np.isin(job.data.train.image_ids, images["train"].image_ids[seen["train"].readable])
        _draw_samples(
            _large_enough(job, facts["train"]["sizes"].get("median", [0])),
            job.data.train.take(np.flatnonzero(good)),
            output,
        )
    tolerated = config.max_bad_fraction if config.on_bad_example == "skip" else 0
    problems = _as_refusals(list(dict.fromkeys(problems + _class_problems(facts, job.task))), config)
    return (
        facts | {"images": job.task.image_facts()},
        problems,
        max(bad_shares) > tolerated or any(problem.fatal and problem.check for problem in problems),
    )


def _as_refusals(problems: list[Problem], config: Config) -> list[Problem]:
    """Marks as fatal the doubts that --accept does not name."""
    return [
        replace(problem, what=f"{problem.what}. If it is right as it is, pass --accept={problem.check}", fatal=True)
        if problem.check and problem.check not in config.accept
        else problem
        for problem in problems
    ]


def _one_for_each_image(source: Source) -> Source:
    """Windows that a task cut from one image are not duplicates of each other."""
    if source.labels is None or source.boxes is None:
        return source
    return replace(source.take(np.unique(source.image_ids, return_index=True)[1]), labels=None)


def _unchecked_groups(train: Source, val: Source) -> list[Problem]:
    if groups_of(train) is None or groups_of(val) is not None:
        return []
    what = "the validation data has no column of groups, so whether a group is on both sides is not known"
    return [Problem("the split", what, fatal=False)]


def _blank_images(source: Source, seen: survey.Survey, conversion: Conversion) -> list[Problem]:
    assert seen.levels is not None
    readable = source.take(np.flatnonzero(seen.readable))
    return blank.question(readable, np.arange(len(readable)), seen.levels[seen.readable], conversion)


def _facts(job: Job, source: Source, seen: survey.Survey) -> dict[str, Any]:
    names, sizes = job.task.class_names, seen.sizes[seen.readable]
    by_area = sizes[np.argsort(sizes.prod(axis=1), kind="stable")].tolist()
    ranges = _ranges(names, source.targets[VALUES]) if matrix_kind(source) == VALUES else {}
    return {
        "examples": len(source),
        "classes": dict(zip(names, class_counts(source).tolist(), strict=True)) if names and not ranges else {},
        **({"values": ranges} if ranges else {}),
        "unreadable": len(seen.problems),
        "sizes": {"smallest": by_area[0], "median": by_area[len(sizes) // 2], "largest": by_area[-1]}
        if by_area
        else {},
    }


def _ranges(names: tuple[str, ...], values: np.ndarray) -> dict[str, dict[str, float]]:
    rows = np.quantile(values, [0, 0.5, 1], axis=0).T.tolist()
    return {name: dict(zip(("min", "median", "max"), row, strict=True)) for name, row in zip(names, rows, strict=True)}


def _class_problems(facts: dict[str, dict[str, Any]], task: Task) -> list[Problem]:
    problems = [
        Problem(f"class {name}", f"has no examples in {split}", fatal=False)
        for split, found in facts.items()
        for name, count in found["classes"].items()
        if not count
    ]
    counts = {name: count for name, count in facts["train"]["classes"].items() if count}
    if counts and max(counts.values()) >= IMBALANCE * min(counts.values()):
        rare, common = (pick(counts, key=counts.__getitem__) for pick in (min, max))
        what = f"imbalance: it has {counts[rare]:,} examples, and {common} has {counts[common]:,}"
        what += "; consider --balance=loss" if "balance" in task.aids and task.config.balance == "none" else ""
        problems.append(Problem(f"class {rare}", what, fatal=False))
    return problems


def _large_enough(job: Job, usual_size: list[int]) -> Job:
    """The default model's images are too small to judge a label by. A size that the user chose is shown as it is."""
    config, side = job.config, min(CELL, *usual_size)
    if CHOOSE_THE_SIZE & config.asked.keys() or side <= max(config.size):
        return job
    log.info(
        "The samples are drawn at %d×%d. %s would see %d×%d; give --image_size to see that.",
        *(side, side, config.model, *config.size),
    )
    task = type(job.task)(config.with_values(image_size=(side, side)), job.task.classes, job.task.class_names)
    return replace(job, task=task)


def _draw_samples(job: Job, source: Source, file: Path) -> None:
    if len(source):
        refuse_impossible_batch(SAMPLES, job.config)
        seed = job.config.seed
        stream = Stream(
            source, transform_of(job.task, source, training=True), order.shuffled(len(source), seed), seed=seed
        )
        examples = [stream.example(place) for place in range(SAMPLES)]
        file.parent.mkdir(parents=True, exist_ok=True)
        sheet([(example["image"], job.task.marks(example)) for example in examples]).save(file)
