"""From a measurement to plain words, and the flags most likely to help. Nothing here measures anything."""

import math
from collections.abc import Collection, Iterator
from typing import Any

from .stopwatch import Rate

NOTABLE_SHARE = 0.15
WELL_USED = 0.3
LEAST_SPREAD = 0.02  # A few rounds may agree more closely than two measurements do.
NOISY = 0.1
SLOWED = 0.9  # Training below this share of the slower side's rate is worth a word.

Tip = tuple[tuple[str, ...], str]
"""The settings that a piece of advice would change, and its text, which `bench` prints after "Try"."""
LAST_RESORT = ("image_size", "model", "freeze"), "a smaller --image_size or --model, or --freeze"


def too_close(one: Rate, other: Rate) -> bool:
    """Returns whether two rates differ by no more than the rounds of either did among themselves."""
    margin = max(max(rate.spread, LEAST_SPREAD) * rate.images_per_second for rate in (one, other))
    return abs(one.images_per_second - other.images_per_second) <= margin


def verdict(found: dict[str, Any]) -> str:
    """Says what limits training."""
    model, data = found["model"].images_per_second, found["input"].images_per_second
    if too_close(found["model"], found["input"]):
        words = ["Whether the model or the input limits training is too close to call."]
        if (spread := max(found["model"].spread, found["input"].spread)) > NOISY:
            words.append(f"The rounds spread by {spread:.0%}: more --seconds, or an idle machine, may tell.")
    else:
        ratio = max(model / data, data / model)
        times = f"{ratio:,.{2 if ratio < 1.1 else 1}f}× as many images"
        starved = f"The input limits training: the model could take {times} as it is given."
        words = [starved if data < model else f"The model limits training: the input could give {times} as it takes."]
    if _slow_each_other(found):
        share = found["end_to_end"].images_per_second / min(model, data)
        cause = "the host also feeds the devices" if found["settings"]["on_gpu"] else "they share the same cores"
        explained = f": {cause}" if _input_is_notable(found) else ""
        words.append(f"Together they reach only {share:.0%} of the slower one's rate{explained}.")
    if found["settings"]["cache_features"] == "on":
        words.append("These rates are the head's: the frozen backbone sees each image once, as the run starts.")
    if _disk_is_slow(found):
        words.append("Data that is not in the page cache would be limited by the disk.")
    return " ".join(filter(None, [*words, found["idle_devices"]]))


def advice(found: dict[str, Any], compared: Collection[str] = ()) -> list[str]:
    """Returns tips for what the verdict blames. A rule of thumb about a setting gives way once that was `compared`."""
    return [text for flags, text in _tips(found) if set(flags).isdisjoint(compared)]


def _tips(found: dict[str, Any]) -> Iterator[Tip]:
    if found["settings"]["cache_features"] == "on":
        yield ("image_size", "model"), "a smaller --image_size or --model, if the start is what takes long"
        return
    input_is_slower = found["input"].images_per_second < found["model"].images_per_second
    tied = too_close(found["model"], found["input"])
    if tied or not input_is_slower:
        yield from list(_for_model(found)) or [LAST_RESORT]
    if tied or input_is_slower or (_slow_each_other(found) and _input_is_notable(found)):
        yield from _for_input(found, starved=tied or input_is_slower)
    if _disk_is_slow(found):
        yield (), "a faster disk, or `tapewright pack --resize=N`, which leaves less to read"


def _slow_each_other(found: dict[str, Any]) -> bool:
    slower, together = min(found["model"], found["input"], key=lambda rate: rate.images_per_second), found["end_to_end"]
    return together.images_per_second < SLOWED * slower.images_per_second and not too_close(together, slower)


def _input_is_notable(found: dict[str, Any]) -> bool:
    """Returns whether the input takes enough time, beside the model's, to explain a loss."""
    return found["model"].images_per_second > NOTABLE_SHARE * found["input"].images_per_second


def _disk_is_slow(found: dict[str, Any]) -> bool:
    """Returns whether the disk is clearly too slow for the measured training, which the page cache must have served."""
    if found["settings"]["cached"] or found.get("read_from") != "disk":
        return False
    used = found["bytes_per_image"] * found["end_to_end"].images_per_second
    return found["read_bytes_per_second"] < SLOWED * used


def _for_input(found: dict[str, Any], starved: bool) -> Iterator[Tip]:
    now, costs = found["settings"], found["seconds_per_image"]
    costliest, threads, cores = max(costs, key=costs.get), now["data_threads"], now["cores"]
    augmenting = costliest == "augment" and now["augmented_on"] == "host"
    if not now["cached"] and now["epochs"] > 1:
        yield ("cache",), "--cache=memory or --cache=DIR: each image is then read and decoded once"
    if costliest == "read":
        yield ("train_data",), "`tapewright pack`, to a local disk: reading is the largest cost"
    if costliest == "decode":
        shrink = "--shrink_to=N or `tapewright pack --resize=N`, if the images are much larger than --image_size"
        yield ("shrink_to",), shrink
    if augmenting and now["on_gpu"] and now["device_can_augment"]:
        plain = ("augment_on",), "--augment_on=device: the host then only gathers bytes"
        canvas = "--canvas=N, a little above --image_size, with --augment_on=device: a GPU can crop images of one size"
        yield plain if now["one_size"] else (("canvas", "augment_on"), canvas)
    if now["augmented_on"] == "device" and now["cached"] and now["on_gpu"]:
        yield ("cache",), "--cache=device, if the data fits beside the model: a step then copies no image"
    if augmenting and now["augment"] != "none":
        lighter = "a lighter --augment or a smaller --image_size: augmentation is the largest cost"
        yield ("augment", "image_size"), lighter
    if starved and (threads < cores or costliest == "read"):
        why = "more reads at once hide a slow disk" if costliest == "read" else "not every core reads"
        yield ("data_threads",), f"--data_threads above {threads}: {why}"
    if starved and now["on_gpu"] and (needed := math.ceil(found["cores_per_device"] * now["replicas"])) > cores:
        yield (), f"a machine with {needed} cores or more: this one has {cores}"


def _for_model(found: dict[str, Any]) -> Iterator[Tip]:
    now, costs, batch = found["settings"], found["seconds_per_step"], ("batch_size", "accum_steps", "part_size")
    on_gpu, mixed, xla = now["on_gpu"], now["precision"] != "float32", now["xla"] == "on"
    if on_gpu and not mixed:
        yield ("precision",), "--precision=mixed_bfloat16, or mixed_float16 before Ampere: a GPU's matrix units need it"
    if on_gpu and not xla:
        yield ("xla",), "--xla=on: it fuses the small operations between convolutions"
    if not on_gpu and xla:
        yield ("xla",), "--xla=off: on a CPU it is usually slower than the plain graph"
    if not on_gpu and now["cpu_has_bfloat16"] and now["precision"] != "mixed_bfloat16":
        yield ("precision",), "--precision=mixed_bfloat16: this CPU has its instructions, which large networks gain by"
    if not on_gpu and mixed and not now["cpu_has_bfloat16"]:
        yield ("precision",), "--precision=float32: this CPU only emulates 16-bit arithmetic"
    if not on_gpu and now["replicas"] > 1:
        yield ("devices",), "--devices=cpu: logical CPUs share the same cores"
    if costs["all_reduce"] + costs["update"] > NOTABLE_SHARE * sum(costs.values()):
        why = "the all-reduce and the update are paid once a step"
        yield batch, f"a larger --batch_size, with --accum_steps if need be: {why}"
    if on_gpu and found["utilisation"] < WELL_USED:
        yield batch, "larger parts, by --accum_steps=auto or a larger --batch_size: the device is far from full"
