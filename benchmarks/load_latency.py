"""What `tapewright.load(run).predict` takes for one image, over the time of the model alone.

    python benchmarks/load_latency.py --photo=rose.jpg

The model alone is a traced function from normalised floats to logits, in two forms: the Keras model as it is, and
with its weights as constants. `predict` also decodes, resizes and normalises the image, and makes its line. Without
--photo it gets a generated one of 333×500. Prints one JSON object.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from turns import Side, ratio, summary, take_turns

import tapewright


def repeated(function: Callable[[Any], object], argument: object) -> Side:
    return lambda calls: [function(argument) for _ in range(calls)]


def model_alone(run: Path) -> dict[str, Side]:
    import tensorflow as tf

    from tapewright.assembly.predictor import frozen
    from tapewright.assembly.trained_run import TrainedRun
    from tapewright.run.folder import RunFolder

    trained = TrainedRun.open(RunFolder(run), RunFolder(run).require(), None)
    model, inputs = trained.model(portable=True), tf.random.uniform([1, *trained.task.model_input_shape])
    forms = {"model": lambda images: model(images, training=False), "frozen_model": frozen(model)}
    return {name: repeated(tf.function(form, autograph=False), inputs) for name, form in forms.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="mobilenet_v3_small")
    parser.add_argument("--image_size", type=int, default=128)
    parser.add_argument("--photo", type=Path, help="a JPEG file")
    parser.add_argument("--calls", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run, path = Path(folder, "run"), flags.photo or Path(folder, "photo.jpg")
        if not flags.photo:
            coarse = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
            Image.fromarray(coarse).resize((500, 333)).save(path, quality=90)
        settings = {"model": flags.model, "image_size": flags.image_size, "devices": "cpu"}
        tapewright.train(model_dir=run, train_data="synthetic", train_for=0, val_fraction=0, **settings)
        loaded, picture = tapewright.load(run, devices="cpu"), Image.open(path).convert("RGB")
        images = {"array": np.asarray(picture), "pillow": picture, "bytes": path.read_bytes(), "path": path}
        alone = model_alone(run)
        sides = alone | {name: repeated(loaded.predict, image) for name, image in images.items()}
        rates = take_turns(sides, flags.calls, flags.rounds)
    result = {
        "milliseconds": {name: 1000 / summary(rate)["median"] for name, rate in rates.items()},
        **{f"over_{form}": {name: ratio(rates[form], rates[name]) for name in images} for form in alone},
    }
    print(json.dumps({**settings, "photo": [picture.height, picture.width], **result}, indent=2))


if __name__ == "__main__":
    main()
