"""Runs exports as their users would, in a process that cannot import Tapewright.

Arguments: an .npz file of batches, then the exports. The outputs for each go to EXPORT.npz.
"""

import sys

import numpy as np

sys.modules["tapewright"] = None


def load(path):
    if path.endswith(".tflite"):
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(path).get_signature_runner()
        return lambda images: runner(images=images)
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return lambda images: dict(zip(names, session.run(None, {"images": images}), strict=True))
    if path.endswith(".keras"):
        import keras

        return keras.saving.load_model(path)
    import tensorflow as tf

    return tf.saved_model.load(path).serve


if __name__ == "__main__":
    batches = np.load(sys.argv[1])
    for path in sys.argv[2:]:
        run = load(path)
        outputs = [run(batch) for batch in batches.values()]
        np.savez(f"{path}.npz", **{name: np.concatenate([rows[name] for rows in outputs]) for name in outputs[0]})
