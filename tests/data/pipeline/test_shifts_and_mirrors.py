import itertools

import numpy as np
import pytest
import tensorflow as tf

from tapewright.data.images.stores import ArrayImages
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.stream import Stream
from tapewright.data.source import Source
from tapewright.data.transforms.crops import Fitted
from tapewright.engine import Split
from tapewright.engine.feed.feed import Share

COUNT, EPOCHS, SIZE = 50, 6, (6, 8)
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, *SIZE, 3), np.uint8)


def views(image):
    """Every shift of up to 2 px over the reflected image, plain and mirrored, by its bytes."""
    padded, found = np.pad(image, [(2, 2), (2, 2), (0, 0)], "reflect"), {}
    for y, x, way in itertools.product(range(5), range(5), (1, -1)):
        found[padded[y : y + SIZE[0], x : x + SIZE[1]][:, ::way].tobytes()] = y, x, way
    return found


@pytest.mark.parametrize(("side", "part_size"), [("host", 20), ("resident", 30)])
def test_shifts_reflect_the_edges_and_the_mirror_alternates_by_epoch(side, part_size):
    source = Source("arrays", ArrayImages(PIXELS, "a"), np.arange(COUNT), labels=np.arange(COUNT, dtype=np.int32))
    transform = Fitted(SIZE, flip=True, shift=True, reflect=2)
    held = cache.in_memory(source, transform, 2, 2**24)
    stream = Stream(source, transform, order.shuffled(COUNT, 3), seed=3, cache=held, side=side, alternate_mirror=True)
    parts = stream.parts(Share(Split(part_size), 0, 0, 1).example_numbers()).take(EPOCHS * COUNT // part_size)
    finish = tf.function(stream.finish, jit_compile=True, autograph=False)
    parts = [part if side == "host" else finish(part, *stream.resident) for part in parts]
    images, labels = (np.concatenate([part[name] for part in parts]) for name in ("image", "label"))

    moves = np.array([views(PIXELS[label])[image.tobytes()] for image, label in zip(images, labels, strict=True)])
    assert len(np.unique(moves[:, :2], axis=0)) == 25
    ways = moves[np.argsort(labels, kind="stable"), 2].reshape(COUNT, EPOCHS)
    assert (ways[:, 1:] == -ways[:, :-1]).all() and abs(ways[:, 0].mean()) < 0.4
    np.testing.assert_array_equal(stream.example(77)["image"], images[77])
