"""How much accuracy a trained classifier loses as a quantised TFLite file.

python benchmarks/export_accuracy.py --model_dir=RUN --val_data=FOLDER

Exits with 1 if int8 loses more than --most_points against float32.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import tapewright
from tapewright.run.folder import RunFolder
from tapewright.runtime import start_tensorflow

VARIANTS = {"float32": None, "float16": "float16", "int8": "int8"}


def measure(model_dir: str, val_data: str, trust_code: bool) -> dict[str, dict[str, Any]]:
    start_tensorflow()
    from tapewright.data.classes import with_classes
    from tapewright.data.formats.discovery import ReadOptions, read_source
    from tapewright.data.images.pillow import decode_pixels

    classes = RunFolder(Path(model_dir)).require().classes
    source = with_classes(read_source(val_data, ReadOptions(split="val")), classes, drop_others=True)
    figures, answers = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, quantize in VARIANTS.items():
            output = Path(folder, f"{name}.tflite")
            result = tapewright.export(model_dir=model_dir, output=output, quantize=quantize, trust_code=trust_code)
            run = Interpreter(result.output).get_signature_runner()
            images = (decode_pixels(source.images.read(image_id)) for image_id in source.image_ids)
            answers[name] = np.array([run(images=image[None])["probabilities"].argmax() for image in images])
            figures[name] = {
                "examples": len(source),
                "accuracy": float(np.mean(answers[name] == source.labels)),
                "same_label_as_float32": float(np.mean(answers[name] == answers["float32"])),
                **{key: getattr(result, key) for key in ("size_bytes", "latency_ms", "max_difference")},
            }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model_dir", required=True)
    parser.add_argument("--val_data", required=True)
    parser.add_argument("--most_points", type=float, default=2.0)
    parser.add_argument("--trust_code", action="store_true")
    flags = parser.parse_args()
    figures = measure(flags.model_dir, flags.val_data, flags.trust_code)
    lost = 100 * (figures["float32"]["accuracy"] - figures["int8"]["accuracy"])
    print(json.dumps({**figures, "int8_points_lost": lost}, indent=2))
    sys.exit(lost > flags.most_points)


if __name__ == "__main__":
    main()
