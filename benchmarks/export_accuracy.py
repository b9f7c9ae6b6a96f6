"""How much accuracy a trained classifier loses as a quantised TFLite or ONNX file.

python benchmarks/export_accuracy.py --model_dir=RUN --val_data=FOLDER

`integers` is the TFLite file of the model's own size, whose images Pillow prepares, as a user would.
Exits with 1 if a variant loses more than --most_points against the first.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image, ImageOps

import tapewright
from tapewright.run.folder import RunFolder
from tapewright.runtime import start_tensorflow

VARIANTS = {  # The format, and --quantize.
    "float32": ("tflite", None),
    "float16": ("tflite", "float16"),
    "int8": ("tflite", "int8"),
    "integers": ("tflite", "int8"),
    "onnx_float16": ("onnx", "float16"),
    "onnx_int8": ("onnx", "int8"),
}
REPORTED = ("size_bytes", "latency_ms", "mean_difference", "accuracy_lost")


def classifier(path: str) -> Callable[[np.ndarray], int]:
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        return lambda image: session.run(["probabilities"], {"images": image[None]})[0].argmax()
    run = Interpreter(path).get_signature_runner()
    return lambda image: run(images=image[None])["probabilities"].argmax()


def prepared(image: np.ndarray, manifest: dict[str, Any]) -> np.ndarray:
    """Does to an image what the description of an export of the model's own size asks."""
    (height, width), whole = manifest["image_size"], Image.fromarray(image)
    outer = tuple(round(side / (manifest["eval_crop"] or 1)) for side in (width, height))
    if manifest["resize"] == "pad":
        whole = ImageOps.pad(whole, outer, Image.BILINEAR, (128, 128, 128))
    elif manifest["resize"] == "crop":
        whole = ImageOps.fit(whole, outer, Image.BILINEAR)
    left, top = (outer[0] - width) // 2, (outer[1] - height) // 2
    return np.asarray(whole.resize(outer, Image.BILINEAR).crop((left, top, left + width, top + height)))


def measure(model_dir: str, val_data: str, variants: list[str], trust_code: bool) -> dict[str, dict[str, Any]]:
    start_tensorflow()
    from tapewright.data.classes import with_classes
    from tapewright.data.formats.discovery import ReadOptions, read_source
    from tapewright.data.images.pillow import decode_pixels

    stored = RunFolder(Path(model_dir)).require()
    source = with_classes(read_source(val_data, ReadOptions(split="val")), stored.classes, drop_others=True)
    figures, answers = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name in variants:
            (kind, quantize), size = VARIANTS[name], stored.resolved["image_size"] if name == "integers" else None
            settings = {"output": Path(folder, f"{name}.{kind}"), "quantize": quantize, "input_size": size}
            result = tapewright.export(model_dir=model_dir, trust_code=trust_code, accept="quantize", **settings)
            classify, manifest = classifier(result.output), json.loads(Path(result.manifest).read_text())
            images = (decode_pixels(source.images.read(image_id)) for image_id in source.image_ids)
            answers[name] = np.array([classify(prepared(image, manifest) if size else image) for image in images])
            figures[name] = {
                "examples": len(source),
                "accuracy": float(np.mean(answers[name] == source.labels)),
                "same_label_as_the_first": float(np.mean(answers[name] == answers[variants[0]])),
                **{key: getattr(result, key) for key in REPORTED},
            }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model_dir", required=True)
    parser.add_argument("--val_data", required=True)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["float32", "int8", "integers", "onnx_int8"])
    parser.add_argument("--most_points", type=float, default=1.0)
    parser.add_argument("--trust_code", action="store_true")
    flags = parser.parse_args()
    figures = measure(flags.model_dir, flags.val_data, flags.variants, flags.trust_code)
    accuracies = [figure["accuracy"] for figure in figures.values()]
    lost = 100 * (accuracies[0] - min(accuracies))
    print(json.dumps({**figures, "most_points_lost": lost}, indent=2))
    sys.exit(lost > flags.most_points)


if __name__ == "__main__":
    main()
