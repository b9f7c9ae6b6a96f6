"""What `check` finds out about a run's data."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...assembly.datasets import reading
from ...assembly.datasets.job_data import split_problems
from ...assembly.inputs.memory import refuse_impossible_batch
from ...assembly.inputs.streams import transform_of
from ...assembly.job import Job, prepare_job
from ...assembly.resolve import draft_task, variant
from ...config import Config
from ...console import progress
from ...data import survey
from ...data.errors import DataError, Problem
from ...data.formats.listing.groups import groups_of
from ...data.images import blank
from ...data.images.scan import available_cores
from ...data.pipeline import order
from ...data.pipeline.stream import Stream
from ...data.source import Source
from ...errors import UsageError
from ...tasks import BETTER_RECIPES, Task, task_for
from ...tasks.drawing import CELL, sheet
from ...tasks.serving.hooks import image_facts

if TYPE_CHECKING:
    from .audit.findings import Audit

log = logging.getLogger(__name__)

IMBALANCE = 10
SAMPLES = 30
CHOOSE_THE_SIZE = {"image_size", "model", "recipe", "model_dir"}


def inspect(
    config: Config, output: Path | None, *, any_task: bool, audit: bool = False
) -> tuple[dict[str, Any], list[Problem], bool]:
    """Returns facts by split and any `audit`, every problem, and whether training would stop.

    What stops the data from being read at all is one more problem.
    """
    problems: list[Problem] = []
    bad_shares: list[float] = []

    def collect(source: Source, _: Config) -> None:
        problems.extend(source.problems)
        missing = sum(problem.fatal for problem in source.problems)
        bad_shares.append(missing / max(1, missing + len(source)))

    try:
        source, suited = reading.read(draft_task(config), "train", collect, any_task=any_task), config.task
        if any_task and (suited := task_for(source)) != config.task:
            what = f"its labels suit --task={suited}, and it is checked as that; training needs the flag"
            what += f", or --recipe={BETTER_RECIPES[suited]}" if suited in BETTER_RECIPES else ""
            problems.append(Problem("the data", what, fatal=False))
        job = prepare_job(config, validate=collect, source=source, task=suited)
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
        good = np.flatnonzero(seen[name].readable)
        problems += blank.question(source.take(good), np.arange(len(good)), seen[name].levels[good], conversion)
        bad_shares.append(float(np.mean(~seen[name].readable)))
        problems += seen[name].problems + survey.duplicates(source, seen[name])
    if "val" in splits:
        problems += survey.leaks(images["train"], seen["train"], images["val"], seen["val"])
        problems += split_problems(job.task, job.data)
        if groups_of(splits["train"]) is not None and groups_of(splits["val"]) is None:
            what = "the validation data has no column of groups, so whether a group is on both sides is not known"
            problems.append(Problem("the split", what, fatal=False))
    facts = {name: _facts(job.task, source, seen[name]) for name, source in splits.items()}
    if output:
        shown = np.isin(job.data.train.image_ids, images["train"].image_ids[seen["train"].readable])
        task = _large_enough(job.task, facts["train"]["sizes"].get("median", [0]))
        _draw_samples(task, job.data.train.take(np.flatnonzero(shown)), output)
    tolerated = config.max_bad_fraction if config.on_bad_example == "skip" else 0
    problems += _class_problems(facts, job.task, job.data.train.target.counted_noun)
    problems = _as_refusals(list(dict.fromkeys(problems)), config)
    would_stop = max(bad_shares) > tolerated or any(problem.fatal and problem.check for problem in problems)
    audited = _audit(config, job, images, seen) if audit else None
    return facts | {"images": image_facts(job.task), "audit": audited}, problems, would_stop


def _audit(config: Config, job: Job, images: dict[str, Source], seen: dict[str, survey.Survey]) -> "Audit | None":
    """Audits the readable images, if there are any. Validation images that overlap with training count too."""
    from .audit.features import Extractor, Part  # Only the audit loads faiss.
    from .audit.findings import audit

    conversion, threads = reading.conversion_of(job.config), config.data_threads or available_cores()
    if left_out := job.data.sides.left_out:
        images = images | {"left_out": _one_for_each_image(job.task.examples(left_out))}
        seen = seen | {"left_out": survey.survey(images["left_out"], threads, None, conversion)}
    parts = [
        Part(name, images[name].take(np.flatnonzero(found.readable)), found.fingerprints[found.readable])
        for name, found in seen.items()
        if found.readable.any()
    ]
    if not parts:
        return None
    extractor = Extractor(config, int(np.median(seen["train"].sizes.max(1))))
    return audit(extractor, parts, job.task.class_names, conversion, threads)


def _as_refusals(problems: list[Problem], config: Config) -> list[Problem]:
    """Marks as fatal the failed checks that --accept does not name."""
    return [
        replace(problem, what=f"{problem.what}. If it is right as it is, pass --accept={problem.check}", fatal=True)
        if problem.check and problem.check not in config.accept
        else problem
        for problem in problems
    ]


def _one_for_each_image(source: Source) -> Source:
    """Returns one example of each image if the examples are labelled windows, which are no duplicates."""
    if source.labels is None or not source.target.spatial:
        return source
    return replace(source.take(np.unique(source.image_ids, return_index=True)[1]), labels=None)


def _facts(task: Task, source: Source, seen: survey.Survey) -> dict[str, Any]:
    readable = seen.sizes[seen.readable]
    by_area = readable[np.argsort(readable.prod(axis=1), kind="stable")].tolist()
    places = {"smallest": 0, "median": len(by_area) // 2, "largest": -1} if by_area else {}
    return {
        "examples": len(source),
        **source.target.summary(task.class_names),
        "unreadable": len(seen.problems),
        "sizes": {name: by_area[place] for name, place in places.items()},
    }


def _class_problems(facts: dict[str, dict[str, Any]], task: Task, counted: str) -> list[Problem]:
    problems = [
        Problem(f"class {name}", f"has no {counted} in {split}", fatal=False)
        for split, found in facts.items()
        for name, count in found["classes"].items()
        if not count
    ]
    counts = {name: count for name, count in facts["train"]["classes"].items() if count}
    if counts and max(counts.values()) >= IMBALANCE * min(counts.values()):
        rare, common = (pick(counts, key=counts.__getitem__) for pick in (min, max))
        what = f"imbalance: it has {counts[rare]:,} {counted}, and {common} has {counts[common]:,}"
        what += "; consider --balance=loss" if "balance" in task.aids and task.config.balance == "none" else ""
        problems.append(Problem(f"class {rare}", what, fatal=False))
    return problems


def _large_enough(task: Task, usual_size: list[int]) -> Task:
    """Returns the task at a size at which a label can be judged, unless the user chose the size."""
    config, side = task.config, min(CELL, *usual_size)
    if CHOOSE_THE_SIZE & config.asked.keys() or side <= max(config.size):
        return task
    size = tuple(round(side * length / max(config.size)) for length in config.size)
    log.info(
        "The samples are drawn at %d×%d. %s would see %d×%d; give --image_size to see that.",
        *(*size, config.model, *config.size),
    )
    return variant(task, image_size=size)


def _draw_samples(task: Task, source: Source, file: Path) -> None:
    if len(source):
        refuse_impossible_batch(SAMPLES, task.config)
        seed = task.config.seed
        stream = Stream(source, transform_of(task, source, training=True), order.shuffled(len(source), seed), seed=seed)
        examples = [stream.example(place) for place in range(SAMPLES)]
        file.parent.mkdir(parents=True, exist_ok=True)
        sheet([(example["image"], task.marks(example)) for example in examples]).save(file)
