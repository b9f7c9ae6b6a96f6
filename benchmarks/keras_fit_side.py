"""The script that a Keras user would write: `fit` on `image_dataset_from_directory`, cached and prefetched."""

import argparse
import json

import keras
import tensorflow as tf

from tapewright.models.catalog import build_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("flowers", "checkpoint"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("image_size", "batch_size", "epochs"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--cache", action="store_true")
    flags = parser.parse_args()
    size = (flags.image_size, flags.image_size)

    def dataset(split: str) -> tf.data.Dataset:
        images = keras.utils.image_dataset_from_directory(
            f"{flags.flowers}/{split}", image_size=size, batch_size=None, crop_to_aspect_ratio=True, seed=0
        ).map(lambda image, label: (image / 127.5 - 1, label), tf.data.AUTOTUNE)
        if flags.cache:
            images = images.cache().shuffle(len(images)) if split == "train" else images.cache()
        return images.batch(flags.batch_size).prefetch(tf.data.AUTOTUNE)

    train, model = dataset("train"), build_model("small_cnn", (*size, 3), 5, portable=True)
    rate = keras.optimizers.schedules.PolynomialDecay(1e-3, flags.epochs * len(train), 0.0)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["accuracy"], jit_compile=False)
    best = keras.callbacks.ModelCheckpoint(flags.checkpoint, "val_accuracy", save_best_only=True)
    history = model.fit(train, validation_data=dataset("val"), epochs=flags.epochs, callbacks=[best], verbose=0)
    print(json.dumps({"val": {"accuracy": history.history["val_accuracy"][-1]}}))


if __name__ == "__main__":
    main()
