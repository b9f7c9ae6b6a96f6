"""From a measurement to plain words, and the flags most likely to help."""

from typing import Any

NOTABLE_SHARE = 0.15
WELL_USED = 0.3


def verdict(found: dict[str, Any]) -> str:
    model, data, together = (found[name].images_per_second for name in ("model", "input", "end_to_end"))
    if found["limited_by"] == "input":
        return f"The input limits training: the model could take {model / data:.1f}× as many images as it is given."
    sharing = " Input still takes a share of the same cores." * (
        together < 0.9 * model and not found["settings"]["on_gpu"]
    )
    return f"The model limits training: the input could give {data / model:.1f}× as many images as it takes.{sharing}"


def advice(found: dict[str, Any]) -> list[str]:
    model, data = (found[name].images_per_second for name in ("model", "input"))
    for_input = _for_input(found) if data < model / NOTABLE_SHARE else []
    return for_input if found["limited_by"] == "input" else _for_model(found) + for_input


def _for_input(found: dict[str, Any]) -> list[str]:
    settings, costs = found["settings"], found["seconds_per_image"]
    costliest, tips = max(costs, key=costs.get), []
    if not settings["cached"]:
        tips.append("--cache=memory or --cache=DIR: each image is then read and decoded once")
    if costliest == "read":
        tips.append("`tapewright pack`, to a local disk: reading is the largest cost")
    elif costliest == "decode":
        tips.append("--shrink_to=N or `tapewright pack --resize=N`, if the images are much larger than --image_size")
    else:
        tips.append("a lighter --augment or a smaller --image_size: augmentation is the largest cost")
    if found["limited_by"] == "input":
        tips.append(f"--data_threads above {settings['data_threads']}, if there are idle cores or the disk is remote")
    return tips


def _for_model(found: dict[str, Any]) -> list[str]:
    settings, costs = found["settings"], found["seconds_per_step"]
    share = {name: seconds / sum(costs.values()) for name, seconds in costs.items()}
    on_gpu, mixed, xla = settings["on_gpu"], settings["precision"] != "float32", settings["xla"] == "on"
    tips = {
        "--precision=mixed_bfloat16, or mixed_float16 before Ampere: a GPU's matrix units need it": on_gpu
        and not mixed,
        "--xla=on: it fuses the small operations between convolutions": on_gpu and not xla,
        "--xla=off: on a CPU it is usually slower than the plain graph": not on_gpu and xla,
        "--precision=float32: most CPUs only emulate 16-bit arithmetic": not on_gpu and mixed,
        "--devices=cpu: logical CPUs share the same cores": not on_gpu and settings["replicas"] > 1,
        "a larger --batch_size, with --accum_steps if need be: the all-reduce and the update are paid once a step": (
            share["all_reduce"] + share["update"] > NOTABLE_SHARE
        ),
        "larger parts, by --accum_steps=auto or a larger --batch_size: the device is far from full": (
            on_gpu and found["utilisation"] < WELL_USED
        ),
    }
    return [tip for tip, applies in tips.items() if applies] or ["a smaller --image_size or --model, or --freeze"]
