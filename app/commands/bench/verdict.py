"""From a measurement to plain words, and the flags most likely to help. Nothing here measures anything."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from .stopwatch import Rate

NOTABLE_SHARE = 0.15
WELL_USED = 0.3
LEAST_SPREAD = 0.02  # A few rounds may agree more closely than two measurements do.
NOISY = 0.1
SLOWED = 0.9  # Training below this share of the slower side's rate is worth a word.


class Tip(NamedTuple):
    """A piece of advice, which `bench` prints after "Try"."""

    helps: str  # model, input or disk.
    flags: tuple[str, ...]  # The settings that it would change.
    text: str


def too_close(one: Rate, other: Rate) -> bool:
    """Whether they differ by no more than the rounds of either did among themselves."""
    margin = max(max(rate.spread, LEAST_SPREAD) * rate.images_per_second for rate in (one, other))
    return abs(one.images_per_second - other.images_per_second) <= margin


def verdict(found: dict[str, Any]) -> str:
    model, data = found["model"].images_per_second, found["input"].images_per_second
    if too_close(found["model"], found["input"]):
        words = ["Whether the model or the input limits training is too close to call."]
        if (spread := max(found["model"].spread, found["input"].spread)) > NOISY:
            words.append(f"The rounds spread by {spread:.0%}: more --seconds, or an idle machine, may tell.")
    elif data < model:
        words = [
            f"The input limits training: the model could take {_times(model / data)} as many images as it is given."
        ]
    else:
        words = [f"The model limits training: the input could give {_times(data / model)} as many images as it takes."]
    if _slow_each_other(found):
        share = found["end_to_end"].images_per_second / min(model, data)
        cause = "the host also feeds the devices" if found["settings"]["on_gpu"] else "they share the same cores"
        explained = f": {cause}" if _input_is_notable(found) else ""
        words.append(f"Together they reach only {share:.0%} of the slower one's rate{explained}.")
    if _on_features(found):
        words.append("These rates are the head's: the frozen backbone sees each image once, as the run starts.")
    if _disk_is_slow(found):
        words.append("Data that is not in the page cache would be limited by the disk.")
    return " ".join(filter(None, [*words, found.get("idle_devices")]))


def advice(found: dict[str, Any], compared: Collection[str] = ()) -> list[str]:
    """The texts of `tips`."""
    return [tip.text for tip in tips(found, compared)]


def tips(found: dict[str, Any], compared: Collection[str] = ()) -> list[Tip]:
    """Only for what the verdict blames. A rule of thumb about a setting gives way once that setting was `compared`."""
    if _on_features(found):
        smaller = "a smaller --image_size or --model, if the start is what takes long"
        return [Tip("model", ("image_size", "model"), smaller)] * {"image_size", "model"}.isdisjoint(compared)
    input_is_slower = found["input"].images_per_second < found["model"].images_per_second
    tied = too_close(found["model"], found["input"])
    given = _for_model(found) if tied or not input_is_slower else []
    if tied or input_is_slower or (_slow_each_other(found) and _input_is_notable(found)):
        given += _for_input(found, starved=tied or input_is_slower)
    if _disk_is_slow(found):
        given.append(Tip("disk", (), "a faster disk, or `tapewright pack --resize=N`, which leaves less to read"))
    return [tip for tip in given if set(tip.flags).isdisjoint(compared)]


def _on_features(found: dict[str, Any]) -> bool:
    return found["settings"].get("cache_features") == "on"


def _times(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 1.1 else 1}f}×"


def _slow_each_other(found: dict[str, Any]) -> bool:
    slower, together = min(found["model"], found["input"], key=lambda rate: rate.images_per_second), found["end_to_end"]
    return together.images_per_second < SLOWED * slower.images_per_second and not too_close(together, slower)


def _input_is_notable(found: dict[str, Any]) -> bool:
    """Whether it takes enough time, beside the model's, to explain a loss."""
    return found["model"].images_per_second > NOTABLE_SHARE * found["input"].images_per_second


def _disk_is_slow(found: dict[str, Any]) -> bool:
    """Clearly slower than the reads of the training that was measured, which the page cache must have served."""
    if found["settings"]["cached"] or found.get("read_from") != "disk":
        return False
    used = found["bytes_per_image"] * found["end_to_end"].images_per_second
    return found["read_bytes_per_second"] < SLOWED * used


def _for_input(found: dict[str, Any], starved: bool) -> list[Tip]:
    settings, costs = found["settings"], found["seconds_per_image"]
    costliest, cached = max(costs, key=costs.get), settings["cached"]
    threads, cores = settings["data_threads"], settings.get("cores", math.inf)
    needed = math.ceil(found.get("cores_per_device", 0) * settings["replicas"])
    side, one_size = settings.get("augmented_on", "host"), settings.get("one_size")
    augmenting = costliest == "augment" and side == "host"
    movable = augmenting and settings["on_gpu"] and settings.get("device_can_augment")
    rules = [
        (
            not cached and settings.get("epochs", math.inf) > 1,
            ("cache",),
            "--cache=memory or --cache=DIR: each image is then read and decoded once",
        ),
        (costliest == "read", ("train_data",), "`tapewright pack`, to a local disk: reading is the largest cost"),
        (
            costliest == "decode",
            ("shrink_to",),
            "--shrink_to=N or `tapewright pack --resize=N`, if the images are much larger than --image_size",
        ),
        (movable and one_size, ("augment_on",), "--augment_on=device: the host then only gathers bytes"),
        (
            movable and not one_size,
            ("canvas", "augment_on"),
            "--canvas=N, a little above --image_size, with --augment_on=device: a GPU can crop images of one size",
        ),
        (
            side == "device" and cached and settings["on_gpu"],
            ("cache",),
            "--cache=device, if the data fits beside the model: a step then copies no image",
        ),
        (
            augmenting and settings.get("augment") != "none",
            ("augment", "image_size"),
            "a lighter --augment or a smaller --image_size: augmentation is the largest cost",
        ),
        (
            starved and (threads < cores or costliest == "read"),
            ("data_threads",),
            f"--data_threads above {threads}: "
            + ("more reads at once hide a slow disk" if costliest == "read" else "not every core reads"),
        ),
        (
            starved and settings["on_gpu"] and needed > cores,
            (),
            f"a machine with {needed} cores or more: this one has {cores}",
        ),
    ]
    return [Tip("input", flags, text) for applies, flags, text in rules if applies]


def _for_model(found: dict[str, Any]) -> list[Tip]:
    settings, costs = found["settings"], found["seconds_per_step"]
    once_a_step = (costs["all_reduce"] + costs["update"]) / sum(costs.values())
    on_gpu, mixed, xla = settings["on_gpu"], settings["precision"] != "float32", settings["xla"] == "on"
    batch = ("batch_size", "accum_steps", "part_size")
    rules = [
        (
            on_gpu and not mixed,
            ("precision",),
            "--precision=mixed_bfloat16, or mixed_float16 before Ampere: a GPU's matrix units need it",
        ),
        (on_gpu and not xla, ("xla",), "--xla=on: it fuses the small operations between convolutions"),
        (not on_gpu and xla, ("xla",), "--xla=off: on a CPU it is usually slower than the plain graph"),
        (not on_gpu and mixed, ("precision",), "--precision=float32: most CPUs only emulate 16-bit arithmetic"),
        (not on_gpu and settings["replicas"] > 1, ("devices",), "--devices=cpu: logical CPUs share the same cores"),
        (
            once_a_step > NOTABLE_SHARE,
            batch,
            "a larger --batch_size, with --accum_steps if need be: the all-reduce and the update are paid once a step",
        ),
        (
            on_gpu and found["utilisation"] < WELL_USED,
            batch,
            "larger parts, by --accum_steps=auto or a larger --batch_size: the device is far from full",
        ),
    ]
    last_resort = Tip("model", ("image_size", "model", "freeze"), "a smaller --image_size or --model, or --freeze")
    return [Tip("model", flags, text) for applies, flags, text in rules if applies] or [last_resort]
