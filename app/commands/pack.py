"""`tapewright pack`."""

import itertools
import logging
from dataclasses import dataclass, replace

from ..console import progress
from ..errors import UsageError
from ..options import PackOptions
from ..results import Result
from .common import settings_without_a_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PackResult(Result):
    output: str
    examples: int
    shards: int
    bytes: int
    classes: list[str]
    skipped: list[dict[str, str]]


def run(options: PackOptions) -> PackResult:
    if not options.output or not ({"train_data", "recipe", "model_dir", "task"} & options.asked.keys()):
        raise UsageError("pack needs --train_data, the data to pack, and --output, a new or empty folder.")
    config = settings_without_a_run(options)

    from .. import datasets
    from ..data.bad_examples import list_problems
    from ..data.classes import choose_classes, with_classes
    from ..data.pack import write_shards
    from ..tasks import find_task

    source = datasets.read(find_task(config.task)(config), "train")
    config = datasets.settle_data(config, source)
    classes = choose_classes(source, config.classes)
    source = replace(
        with_classes(source, classes, drop_others=True), label_names=datasets.display_names(config, classes)
    )
    done = itertools.count(1)
    with progress("Packing") as tick:
        packed = write_shards(
            source,
            options.output,
            short_side=options.resize or config.shrink_to,
            seed=config.seed,
            shard_bytes=max(1, int(options.shard_megabytes * 2**20)),
            skip_bad=config.on_bad_example == "skip",
            on_example=lambda: tick(next(done), len(source)),
        )
    if packed.skipped:
        log.warning("Left out %d bad example(s):\n%s", len(packed.skipped), list_problems(list(packed.skipped)))
    if "val_data" in options.asked:
        log.warning("Only --train_data was packed. Pack the validation data the same way, into a folder of its own.")
    log.info("Packed %s examples into %d shard(s) in %s.", f"{packed.examples:,}", packed.shards, options.output)
    skipped = [{"where": problem.where, "what": problem.what} for problem in packed.skipped]
    return PackResult(options.output, packed.examples, packed.shards, packed.bytes, list(source.label_names), skipped)
