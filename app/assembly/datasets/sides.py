"""Divides a run's examples so that its scores are honest: nothing that validates is related to what trains."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from ...console import progress
from ...data.errors import DataError, Problem, refusal
from ...data.images.scan import available_cores
from ...data.look.components import components, equal_pairs
from ...data.look.related import BY_PATH, Traits, overlap, related
from ...data.look.traits import Looking, traits_of
from ...data.source import Source
from ...data.split import assign_folds, held_out
from ...data.synthetic import SYNTHETIC
from ...engine.devices.determinism import parallel_input
from ...errors import UsageError
from ...run.examples import Examples
from ...tasks import Task
from . import format_1
from .earlier import Earlier, fingerprint_of
from .lineage import as_inherited, examples_behind, handed_down, learned, on_their_sides, refuse_unknown
from .reading import conversion_of, refuse_unaccepted

log = logging.getLogger(__name__)

SAME_IMAGES = "are training images, copies of those, or images of the same subjects"
MOST_OF_A_CLASS, FEW = 0.8, 5  # A class counts as having at least so few validation images.
SCORES_ITSELF = Problem(
    "the validation data", "it is the training data, so its scores say nothing of new images", fatal=False
)


@dataclass(frozen=True)
class Sides:
    """A run's examples before its task multiplies them. `traits` are those of `train`."""

    train: Source
    traits: Traits
    val: Source | None = None
    left_out: Source | None = None  # Validation data that overlaps with training.
    problems: tuple[Problem, ...] = ()


def hold_out(task: Task, source: Source, earlier: Earlier | None) -> Sides:
    """Holds out a share or a fold. A continued run's images stay where they were, and new ones follow their copies."""
    images = fingerprint_of(source, earlier)
    none = np.zeros(len(source), bool)
    trained, validated = (earlier.rows_on(side, images) >= 0 if earlier else none for side in ("train", "val"))
    if earlier and earlier.splits_alike(task.config):
        if (trained | validated).all():
            in_val = validated & ~trained
            return _divided(source, in_val, _kept_traits(task, source.take(np.flatnonzero(~in_val)), earlier))
        if earlier.examples is None and earlier.stored.format == 1:
            in_val = format_1.held_out(task, source)
            return _divided(source, in_val, look(task, source)[0].take(np.flatnonzero(~in_val)))
    elif earlier and earlier.examples is None:
        raise UsageError(
            "This run has no list of its examples yet, so another hold-out might score it on images that it has "
            "trained on. Run `train` on it once as it is, which writes that list, or use another --model_dir."
        )
    else:
        validated = none
    (traits,) = look(task, source)
    groups = _groups(task, source, traits)
    if len(source) > 1 and not groups.any() and not {"val_fraction", "folds"} & task.config.ever_asked.keys():
        what = "all images are copies of one, or show one subject, so none is held out. Give --val_data for a score"
        return Sides(source, traits, problems=(Problem(source.where(0), what, fatal=False),))
    in_val = _by_rule(task, source, groups)
    if earlier and earlier.examples:
        trained = trained | (earlier.rows_on("unlabelled", images) >= 0)  # They have been labelled since.
        if "overlap" not in task.config.accept:
            others = {name: side for name, side in earlier.examples.items() if name != "train"}
            trained |= _trained_on(task, others, source, traits, by_names=False) & ~validated
        with_trained, with_validated = (np.isin(groups, groups[side & (groups >= 0)]) for side in (trained, validated))
        in_val = (validated & ~trained) | (~with_trained & (with_validated | in_val))
        if not in_val.any():
            raise UsageError(
                "The run has trained on every example that these settings would hold out, so their scores would be "
                "too good. Keep its --val_fraction, --folds and --split_seed, give --val_data, or use another "
                "--model_dir."
            )
    else:
        in_val = on_their_sides(task.config, images, groups, in_val)
        in_val &= ~np.isin(groups, groups[in_val & _trained_before(task, None, source, traits, in_val)])
    return _divided(source, in_val, traits.take(np.flatnonzero(~in_val)))


def with_separate_validation(task: Task, train: Source, val: Source | None, earlier: Earlier | None) -> Sides:
    """Returns the sides for separate validation data, or none. What overlaps with training is left out of it."""
    config, is_format_1 = task.config, earlier and earlier.examples is None and earlier.stored.format == 1
    same_training = earlier and (earlier.rows_on("train", earlier.fingerprint(train), unchanged=True) >= 0).all()
    is_same = config.val_data == config.train_data != SYNTHETIC and not train.val_part
    if val is None or is_same or "overlap" in config.accept:
        traits = _kept_traits(task, train, earlier if same_training else None)
        return Sides(train, traits, val, problems=(SCORES_ITSELF,) if is_same else ())
    if earlier and is_format_1 and earlier.has("val", task.examples(val)):
        return Sides(train, look(task, train)[0], val)
    if earlier and same_training and (known := _known_overlap(val, earlier)) is not None:
        return _without(known, Sides(train, _kept_traits(task, train, earlier), val))
    of_train, of_val = look(task, train, val)
    twins = overlap(of_train, of_val, _labels(train.labels, val))
    if (twins >= 0).any():
        _question_names(task, val, twins >= 0, overlap(of_train.by_pixels(), of_val) >= 0)
    if (twins >= 0).all():
        what = f"all validation images {SAME_IMAGES}, such as {train.where(twins[0])}"
        _refuse(task, val, twins >= 0, f"{what}. Give other --val_data, or --val_fraction")
    overlaps = (twins >= 0) | _trained_before(task, earlier, val, of_val, twins < 0)
    twin = twins[overlaps.argmax()]
    return _without(overlaps, Sides(train, of_train, val), train.where(twin) if twin >= 0 else "")


def scored_part(task: Task, val: Source, earlier: Earlier) -> tuple[Source, int | None]:
    """Returns the examples for `evaluate` to score, and how many of those the run has trained on, if it knows.

    Data that is all training data, or is named as the run's, is scored as it is: that is what was asked for.
    """
    config, stored = task.config, earlier.examples and earlier.examples["train"]
    if not stored:
        return val, None
    trained, overlaps = Traits(**stored.traits), _known_overlap(val, earlier)
    if overlaps is None:
        (traits,) = look(task, None, val)
        overlaps = _trained_on(task, earlier.examples, val, traits, by_names=True)
    is_training_data = config.val_data == earlier.stored.resolved["train_data"] and config.val_data != SYNTHETIC
    if "overlap" in config.accept or overlaps.all() or (is_training_data and overlaps.mean() > 0.5):
        return val, int(overlaps.sum())
    for problem in _without(overlaps, Sides(val, trained, val)).problems:
        log.warning("%s: %s.", problem.where, problem.what)
    return val.take(np.flatnonzero(~overlaps)) if overlaps.any() else val, 0


def stored_hold_out(task: Task, source: Source, earlier: Earlier) -> Source:
    """Returns those of the training data's examples that the run held out, and none that came later."""
    if earlier.examples is None:
        if earlier.stored.format == 1:
            in_val = format_1.held_out(task, source)
        else:
            in_val = _by_rule(task, source, _groups(task, source, look(task, source)[0]))
        if earlier.has("val", task.examples(val := source.take(np.flatnonzero(in_val)))):
            return val
        raise UsageError(
            f"{task.config.train_data} does not read as it did when this run trained, and the run has no list of its "
            "examples, so it is not known which it held out. Give --val_data, or the data as it was as --train_data."
        )
    images = earlier.fingerprint(source)
    in_val = (earlier.rows_on("val", images) >= 0) & (earlier.rows_on("train", images) < 0)
    if not in_val.any():
        raise UsageError(f"{task.config.train_data} has none of the images that this run held out. Give --val_data.")
    return source.take(np.flatnonzero(in_val))


@parallel_input()
def look(task: Task, train: Source | None, val: Source | None = None, *, thorough: bool = False) -> list[Traits]:
    """Returns the traits by which copies and shared subjects are found, for each source that is given.

    If `thorough`, every image is decoded, however many there are.
    """
    config, threads = task.config, task.config.data_threads or available_cores()
    with progress("Looking for copies") as tick:
        looking = Looking(conversion_of(config), threads, config.group_pattern, tick, thorough)
        return traits_of(train, val, looking, decode=all(each.format != SYNTHETIC for each in (train, val) if each))


def _kept_traits(task: Task, train: Source, earlier: Earlier | None) -> Traits:
    """Returns the traits of the examples that train, which a continued run has stored."""
    if not (earlier and earlier.examples):
        return look(task, train)[0]
    return Traits(**earlier.examples["train"].traits).take(earlier.rows_on("train", earlier.fingerprint(train)))


def _labels(of_training: np.ndarray | None, val: Source) -> np.ndarray | None:
    return None if of_training is None or val.labels is None else np.concatenate([of_training, val.labels])


def _question_names(task: Task, val: Source, overlaps: np.ndarray, are_copies: np.ndarray) -> None:
    """Refuses to drop nearly all of a class on the word of names alone: each split may number its subjects afresh."""
    labels = np.zeros(len(val), np.int64) if val.labels is None else val.labels
    by_name = overlaps & ~are_copies
    if len(lost := np.flatnonzero(np.bincount(labels, by_name) > MOST_OF_A_CLASS * np.bincount(labels).clip(FEW))):
        what = (
            "by their names or their column of groups, nearly all validation images like this one show subjects that "
            "training has. Give other --val_data, or --val_fraction; or, if each split has numbers of its own, "
            "--group_pattern=none --group_column=none"
        )
        _refuse(task, val, by_name & (labels == lost[0]), what)


def _trained_before(
    task: Task, earlier: Earlier | None, source: Source, traits: Traits, scored: np.ndarray
) -> np.ndarray:
    """Marks what this run, the one of --init_from or the teacher has trained on. Refuses most of `scored`."""
    config, seen = task.config, np.zeros(len(source), bool)
    if "overlap" in config.accept:
        return seen
    own = earlier.examples if earlier else None
    learners = {
        "the weights that this run starts from": [own] if own else _examples_behind(task, config.init_from),
        "the weights of this run's teacher": _examples_behind(task, config.teacher),
    }
    for who, runs in learners.items():
        for examples in runs:
            seen |= _trained_on(task, examples, source, traits, by_names=False)
        if seen[scored].sum() > scored.sum() / 2:
            what = (
                f"{who} have trained on most of its validation images, like this one. Give it the split that they had, "
                "other --val_data, or --val_fraction=0"
            )
            _refuse(task, source, seen & scored, what)
    return seen


def refuse_seen_by_teacher(task: Task, val: Source) -> None:
    """Refuses a continued run's new teacher if it has trained on any image that the run is scored on."""
    (traits,) = look(task, None, val)
    for examples in _examples_behind(task, task.config.teacher):
        if (seen := _trained_on(task, examples, val, traits, by_names=False)).any():
            _refuse(task, val, seen, "the new teacher has trained on this validation image. Use another --model_dir")


def inherited(task: Task, earlier: Earlier | None) -> Examples:
    """Returns what the runs behind the first weights and the teacher have trained on, for the run to keep."""
    own = earlier.examples if earlier else None
    kept = handed_down(own)
    for run in (None if own else task.config.init_from, task.config.teacher):
        for examples in _examples_behind(task, run):
            kept |= as_inherited(examples)
    return kept


def _examples_behind(task: Task, run: str | None) -> list[Examples | None]:
    """Returns the examples of each run that has trained this one's weights."""
    return list(examples_behind(run, task.config, lambda their: look(task, their)[0]))


def _trained_on(task: Task, examples: Examples | None, source: Source, traits: Traits, *, by_names: bool) -> np.ndarray:
    """Marks the examples that are related to any that a stored run has trained on, with a label or without."""
    if source.format != SYNTHETIC:
        refuse_unknown(examples, task.config.accept)
    seen = np.zeros(len(source), bool)
    for side in learned(examples).values():
        trained, labels = Traits(**side.traits), _labels(side.targets.get("labels"), source)
        seen |= overlap(trained if by_names else trained.by_pixels(), traits, labels) >= 0
    return seen


def _refuse(task: Task, source: Source, marked: np.ndarray, what: str) -> None:
    """Refuses an overlap, and names the first of the `marked` examples."""
    refuse_unaccepted([refusal("overlap", source.where(int(marked.argmax())), what)], task.config.accept)


def _known_overlap(val: Source, earlier: Earlier) -> np.ndarray | None:
    """Marks what the run has left out of this validation data. None unless it knows every image."""
    images = earlier.fingerprint(val)
    scored, left_out = (earlier.rows_on(side, images, unchanged=True) >= 0 for side in ("val", "left_out"))
    return left_out & ~scored if (scored | left_out).all() else None


def _groups(task: Task, source: Source, traits: Traits) -> np.ndarray:
    """Returns a number for each example that those which must stay together share: by the look, and by the task."""
    config, own = task.config, task.groups(source)
    if "overlap" in config.accept:  # Only what was asked for holds.
        by_pattern = traits.subjects[:, [BY_PATH]] * np.uint64(config.group_pattern != "auto")
        traits = Traits(0 * traits.contents, traits.signatures[:, :0], by_pattern, 0 * traits.clips)
    found = related(traits, None if task.strata(source) is None else source.labels)
    counts = {"have a copy or a near copy": found.copies, "share a subject or a clip": found.of_subjects}
    if said := [f"{count:,} examples {what}" for what, count in counts.items() if count]:
        log.info("  %s; each such group stays on one side of the split", " and ".join(said))
    if found.alike:
        log.info("  %s examples look too much alike to keep apart, and are held out in stretches", f"{found.alike:,}")
    keys = [found.groups, source.image_ids, *([] if own is None else [np.unique(own, return_inverse=True)[1]])]
    return components(len(source), np.concatenate([equal_pairs(key, -1) for key in keys]))


def _by_rule(task: Task, source: Source, groups: np.ndarray) -> np.ndarray:
    """Marks the share or the fold that the settings hold out, in whole groups."""
    config, strata = task.config, task.strata(source)
    how = (config.split_seed, groups, False if strata is None else strata)
    try:
        if config.folds:
            return assign_folds(source, config.folds, *how) == config.fold
        return held_out(source, config.val_fraction or 0.0, *how)
    except DataError as error:
        if "overlap" in config.accept or len(np.unique(groups)) == len(np.unique(source.image_ids)):
            raise
        raise DataError(
            f"{error}. Copies, and the images of one subject, form a group; --accept=overlap divides those that no "
            "column or pattern names"
        ) from None


def _divided(source: Source, in_val: np.ndarray, traits: Traits) -> Sides:
    val = source.take(np.flatnonzero(in_val)) if in_val.any() else None
    return Sides(source.take(np.flatnonzero(~in_val)), traits, val)


def _without(overlaps: np.ndarray, sides: Sides, twin: str = "") -> Sides:
    """Leaves these validation examples out. `twin` is what the first of them is related to, if that is known."""
    val = sides.val
    if val is None or not overlaps.any():
        return sides
    left_out = val.take(np.flatnonzero(overlaps))
    what = f"{len(left_out):,} of {len(val):,} validation images {SAME_IMAGES}, and are not scored"
    what += f"; this one goes with {twin}" if twin else ", like this one"
    problem = Problem(left_out.where(0), f"{what}. --accept=overlap scores them", fatal=False)
    return replace(sides, val=val.take(np.flatnonzero(~overlaps)), left_out=left_out, problems=(problem,))
