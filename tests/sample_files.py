"""Writes small data sets for the tests of the readers, and describes what was read."""

import io
import json

import numpy as np
import tensorflow as tf
from PIL import Image

from tapewright.data.formats.discovery import ReadOptions, read_source


def pixels(seed=0, height=12, width=16):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encode(array, kind="JPEG", orientation=None, mode=None, **settings):
    if orientation:
        settings["exif"] = Image.Exif()
        settings["exif"][0x0112] = orientation
    content = io.BytesIO()
    Image.fromarray(array).convert(mode or "RGB").save(content, kind, **settings)
    return content.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_pictures(folder, names, height=100, width=200):
    """Writes black images, each with its own bytes, so that none counts as a copy."""
    for name in names:
        comment = "/".join((folder / name).parts[-4:]).encode(errors="replace")
        write(folder / name, encode(np.zeros((height, width, 3), np.uint8), comment=comment))


def write_records(path, rows, compression=""):
    """Writes a shard with TensorFlow's own writer. A row maps each feature's name to a value or a list of them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            example = tf.train.Example()
            for key, value in row.items():
                values = value if isinstance(value, list) else [value]
                values = [item.encode() if isinstance(item, str) else item for item in values]
                kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type((values or [0.0])[0])]
                getattr(example.features.feature[key], kind).value.extend(values)
            writer.write(example.SerializeToString(deterministic=True))
    return path


def read(path, **options):
    return read_source(str(path), ReadOptions(**options))


def labels_of(source):
    return [source.label_names[label] for label in source.labels]


def entries_of(source, root):
    """Returns (path under `root`, label) for each example."""
    names = [source.where(example).removeprefix(f"{root}/") for example in range(len(source))]
    return list(zip(names, [None] * len(names) if source.labels is None else labels_of(source), strict=True))


def boxes_of(source):
    """Returns each example's (left, top, right, bottom, label, ignored), in pixels."""
    boxes, examples = source.boxes, []
    for example, (height, width) in enumerate(source.sizes.tolist()):
        rows = boxes.rows(example)
        corners = (boxes.corners[rows][:, [1, 0, 3, 2]].astype(float) * [width, height, width, height]).round(2)
        facts = zip(corners.tolist(), boxes.labels[rows], boxes.ignored[rows].tolist(), strict=True)
        examples.append([(*sides, source.label_names[label], ignored) for sides, label, ignored in facts])
    return examples


def problems_of(source):
    return [f"{problem.where}: {problem.what}" for problem in source.problems]


def table(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in ([header.split(",")] if header else []) + list(rows))


def coco(names, boxes, categories=((1, "cat"),), **fields):
    """Returns a COCO file's text. `boxes` are (image's position, category, bbox). Each gets `fields`."""
    return json.dumps(
        {
            "images": [{"id": at, "file_name": name} for at, name in enumerate(names)],
            "annotations": [{"image_id": at, "category_id": key, "bbox": box, **fields} for at, key, box in boxes],
            "categories": [dict(zip(("id", "name", "supercategory"), entry, strict=False)) for entry in categories],
        }
    )


def write_files(folder, files):
    """Writes each name's content. A name without any is an image."""
    write_pictures(folder, [name for name, content in files.items() if content is None])
    for name, content in files.items():
        if content is not None:
            write(folder / name, content)
    return folder


def pictures(*folders, count=3):
    """Returns the names of `count` images in each folder, for `write_files`."""
    return {f"{folder}/{at}.jpg": None for folder in folders for at in range(count)}
