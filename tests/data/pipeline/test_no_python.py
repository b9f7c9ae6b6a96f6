"""A sound JPEG, PNG or raw image passes no Python op, whose lock would cap the rate on any number of cores."""

import numpy as np
import pytest
import tensorflow as tf
from sample_files import encode, pixels, read, write, write_records

from tapewright.data.images.pillow import Conversion
from tapewright.data.pack import write_shards
from tapewright.data.pipeline import order
from tapewright.data.pipeline.stream import Stream
from tapewright.data.transforms.crops import Fitted, ResizedCrop

SOUND = [
    *(encode(pixels(turn), orientation=turn) for turn in range(9)),
    encode(pixels(), mode="L", comment="a comment"),
    encode(pixels(), orientation=6, progressive=True) + b"a phone's trailer",
    *(encode(pixels(), "PNG", mode=mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")),
    encode(pixels(), "PNG", mode="P", bits=4, transparency=0),
]
RESIZED, FITTED = ResizedCrop((8, 8)), Fitted((8, 8), shrink_to=6, conversion=Conversion("white", (0, 4095)))


def files(folder, images=SOUND):
    for at, image in enumerate(images):
        write(folder / "files" / "ab"[at % 2] / f"{at}.jpg", image)
    return read(folder / "files")


def gzipped_records(folder):
    return read(write_records(folder / "a.gz", [{"jpeg": image, "target": 0} for image in SOUND], "GZIP"))


def raw_records(folder):
    return read(write_records(folder / "a", [{"image": pixels(at, 9, 9).tobytes(), "label": at} for at in range(4)]))


def pack(folder):
    write_shards(files(folder), folder / "pack", shard_bytes=4000)
    return read(folder / "pack")


def epoch_without_python(source, transform):
    """Runs a copy of the stream's graph in which every Python op, at any depth, fails if it is reached.

    Such ops are there by design, in the branches for rare formats and for replacing a bad image.
    """
    places = tf.data.Dataset.range(len(source)).batch(len(source), drop_remainder=True)
    parts = Stream(source, transform, order.shuffled(len(source), 0), threads=2).parts(places)
    text = tf.raw_ops.DatasetToGraphV2(input_dataset=tf.data.experimental.to_variant(parts), external_state_policy=1)
    graph = tf.compat.v1.GraphDef.FromString(text.numpy())
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert {"ReadFile", "TFRecordDatasetV2"} & {node.op for node in nodes}
    for node in nodes:
        if "PyFunc" in node.op:
            node.attr["token"].s = b"python_was_called"
    copy = tf.raw_ops.DatasetFromGraph(graph_def=graph.SerializeToString())
    return next(iter(tf.data.experimental.from_variant(copy, parts.element_spec)))


@pytest.mark.parametrize(
    ("make", "transform"),
    [
        (files, RESIZED),
        (gzipped_records, FITTED),
        (raw_records, RESIZED),
        pytest.param(pack, RESIZED, marks=pytest.mark.slow),
    ],
)
def test_sound_images_pass_no_python_op(tmp_path, make, transform):
    source = make(tmp_path)
    part = epoch_without_python(source, transform)
    assert part["image"].shape == (len(source), 8, 8, 3)
    np.testing.assert_array_equal(np.sort(part["label"]), np.sort(source.labels))


def test_a_rare_format_is_caught_passing_one(tmp_path):
    with pytest.raises(tf.errors.OpError, match="python_was_called"):
        epoch_without_python(files(tmp_path, [SOUND[0], encode(pixels(), "BMP")]), RESIZED)
