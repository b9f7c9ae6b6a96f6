"""`tapewright pack`."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from ..config.commands import PackOptions
from ..console import RESULT, progress
from ..data.formats.records.pack_manifest import MANIFEST_NAME, read_manifest
from ..errors import UsageError
from ..results import Result
from ..safety.outputs import RECORD, Kind
from .common import guard_of, settings_without_a_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PackResult(Result):
    """What `pack` wrote to the folder `output`. `skipped` says where each example that was left out is, and why."""

    output: str
    examples: int
    shards: int
    bytes: int
    classes: list[str]
    skipped: list[dict[str, str]]


def _is_packed(file: Path) -> bool:
    manifest = read_manifest(file.parent)
    of_validation = (file.parent / f".validation-pack{RECORD}").exists()
    return manifest is not None and file.name in (MANIFEST_NAME, *manifest.shards) and not of_validation


# The manifest goes first: until the last shard follows it, the folder is refused as incomplete.
PACK = Kind("training pack", _is_packed, fills_folder=True, first=MANIFEST_NAME)
# Another kind, so that a forgotten --output does not put one split in the place of the other.
VALIDATION_PACK = replace(PACK, name="validation pack", recognises=lambda file: False)


def run(options: PackOptions) -> PackResult:
    if not options.output or not ({"train_data", "recipe", "model_dir", "task"} & options.asked.keys()):
        raise UsageError("pack needs --train_data, the data to pack, and --output, a folder for the shards.")
    asked = settings_without_a_run(options)
    folder, kind = Path(options.output), VALIDATION_PACK if options.split == "val" else PACK
    output = guard_of(asked).output_folder("output", folder, kind, [folder / "shard-00000-of-00001.tfrecord"])

    from ..assembly.datasets import reading
    from ..assembly.resolve import draft_task, resolve_only
    from ..data.classes import choose_classes, with_classes
    from ..data.formats.listing.groups import GROUP_PREFIX, group_targets, groups_of
    from ..data.labels import some
    from ..data.look.traits import named_groups
    from ..data.pack import write_shards
    from ..data.pipeline.bad_examples import list_problems

    task = draft_task(asked)
    source = reading.read(task, "train")
    config = resolve_only(task, source, "pixel_range", "alpha")
    all_labels, left_out = source.label_names, source.val_part
    if options.split == "val":
        if not (left_out or config.val_data):
            raise UsageError(f"--split=val: {config.train_data} has no validation split. Leave the flag out.")
        reader = type(task)(config, all_labels) if source.target.needs_names else task
        source = reading.read(reader, "val", spares=False)
    config = resolve_only(task, source, "group_column", "classes")
    classes = choose_classes(source, config.classes)
    names = reading.display_names(config, classes, all_labels)
    examples, source = len(source), replace(with_classes(source, classes, drop_others=True), label_names=names)
    if len(source) < examples:
        log.info("%s examples are not of --classes=%s, and are left out.", f"{examples - len(source):,}", some(classes))
    reading.question_blank_images(source, config)
    if groups_of(source) is None:  # A pack has no paths, so it keeps what they say as a column.
        groups = named_groups(source, config.group_pattern, trains=options.split == "train")
        if len(set(groups.tolist())) < len(set(source.image_ids.tolist())):
            source = replace(source, targets={**source.targets, **group_targets({"path": groups}, GROUP_PREFIX)})
    with output.drafting() as drafts, progress("Packing") as tick:
        shards, skipped = write_shards(
            source,
            drafts,
            short_side=options.resize or config.shrink_to,
            conversion=reading.conversion_of(config),
            seed=config.seed,
            shard_bytes=max(1, int(options.shard_megabytes * 2**20)),
            tolerated_share=config.max_bad_fraction if config.on_bad_example == "skip" else 0.0,
            tick=tick,
        )
        examples, size = sum(shards.values()), sum((drafts / shard).stat().st_size for shard in shards)
    if skipped:
        log.warning("Left out %d bad example(s):\n%s", len(skipped), list_problems(skipped))
    if options.split == "train" and (left_out or "val_data" in options.asked):
        log.warning("Only the training data was packed. For the validation data, add --split=val and another --output.")
    log.log(RESULT, "Packed %s examples into %d shard(s) in %s.", f"{examples:,}", len(shards), options.output)
    listed = [{"where": problem.where, "what": problem.what} for problem in skipped]
    return PackResult(options.output, examples, len(shards), size, list(source.label_names), listed)
