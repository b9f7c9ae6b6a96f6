"""Finds the image, the label and the boxes among the features of one `tf.train.Example`."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from ...errors import DataError
from ...io.files import starts_like_picture
from ...labels import some
from ...targets.numbers import PACKED_VALUE
from ...targets.tags import PACKED_TAGS
from ..listing.groups import subject_in
from ..options import ReadOptions

PACKED_COLUMN = "image/target/"  # The name of a column of `Source.targets` follows.
CLASS_TEXT = "image/class/text"
_IMAGE_KEYS = ("image/encoded", "image", "image_raw", "image/raw", "img_raw", "img", "image_bytes", "image_data")
_LABEL_KEYS = ("image/class/label", "label", "image/label", "labels", "class", "image_class", "target", "angle")
_NAME_KEYS = ("image/class/synset", "image/class/text", "label_text", "label_name", "class_name")
_BOX_PREFIXES = ("image/object/bbox/", "")
_BOX_SIDES = ("ymin", "xmin", "ymax", "xmax")
_BOX_LABEL_KEYS = ("image/object/class/label", "image/object/bbox/label")
_BOX_NAME_KEY = "image/object/class/text"
_BOX_CROWD_KEYS = ("image/object/is_crowd", "image/object/group_of")
_BOX_IGNORED_KEYS = ("image/object/difficult", *_BOX_CROWD_KEYS)


class Label(NamedTuple):
    value: str
    names: tuple[str, ...] = ()  # What the record's text features call it.


Box = tuple[tuple[float, ...], Label, bool, bool]  # Its corners and label, whether it is ignored, and whether a crowd.


class Features:
    """One record's features. Every method raises `DataError` with the cause; the caller adds the place."""

    def __init__(self, content: bytes, options: ReadOptions) -> None:
        try:
            self._features = tf.train.Example.FromString(content).features.feature
        except DecodeError:
            raise DataError("the record is not a tf.train.Example") from None
        self._options = options
        self.keys = frozenset(self._features)

    def image(self) -> bytes:
        key = self._options.image_column or self._first(_IMAGE_KEYS) or self._only_image_key()
        if key is None or key not in self.keys:
            raise DataError(self._image_advice())
        values = self._features[key].bytes_list.value
        if len(values) != 1:
            raise DataError(_not_one_image(key, self._values(key)))
        return values[0]

    def raw_shape(self, length: int) -> tuple[int, int, int] | None:
        """Returns the shape of so many raw bytes: the stated size if they fit it, else a square, else None."""
        height, width = (self._values(self._first((f"image/{side}", side))) for side in ("height", "width"))
        stated = len(height) == len(width) == 1 and isinstance(height[0], int) and isinstance(width[0], int)
        for channels in (3, 1):
            sides = (height[0], width[0]) if stated else (math.isqrt(length // channels),) * 2
            if min(sides) > 0 and sides[0] * sides[1] * channels == length:
                return sides[0], sides[1], channels
        return None

    def label(self) -> Label | None:
        chosen = self._options.label_column
        if lists := self._lists():
            return Label(json.dumps(lists))
        if self._options.reads_matrix or (chosen and chosen.startswith("image/object/")):
            return None
        key = chosen or self._first(_LABEL_KEYS + _NAME_KEYS)
        values = self._values(key)
        if values and isinstance(values[0], bytes) and starts_like_picture(values[0]):
            raise DataError(f"{key!r} holds an image, as in segmentation data, which Tapewright does not train on")
        if len(values) > 1 and sorted(values) == [0] * (len(values) - 1) + [1]:
            values = [list(values).index(1)]
        if len(values) > 1 and not self._box_prefixes():
            raise DataError(
                f"{key!r} holds {len(values)} values, not one label; pass --task=multilabel for tags or "
                "--task=regression for numbers, or name another feature with --label_column"
            )
        # Beside bare `xmin` and `ymin`, a bare `label` lists the boxes' labels.
        if len(values) != 1 or (not chosen and self._box_prefixes() == [""]):
            return None
        names = () if chosen else tuple(_text(name) for key in _NAME_KEYS for name in self._values(key)[:1])
        return Label(_text(values[0]), names)

    def boxes(self) -> list[Box] | None:
        if not (prefixes := self._box_prefixes()):
            return None
        sides = [self._values(prefixes[0] + side) for side in _BOX_SIDES]
        count = len(sides[0])
        key = self._options.label_column or self._first((*_BOX_LABEL_KEYS, _BOX_NAME_KEY, *_LABEL_KEYS))
        names = [] if self._options.label_column else self._values(_BOX_NAME_KEY)
        # FaceBoxes's records, whose keys have no prefix, hold faces alone.
        values = self._values(key) or names or [b"object" if prefixes[0] else b"face"] * count
        flags = [flag for key in _BOX_IGNORED_KEYS if (flag := self._values(key))]
        crowds = [flag for key in _BOX_CROWD_KEYS if (flag := self._values(key))]
        if any(len(column) != count for column in (*sides, values, names or values, *flags)):
            raise DataError("its lists of box corners, labels and flags differ in length")
        if not all(isinstance(value, int | float) and -2 <= value <= 3 for side in sides for value in side):
            raise DataError("its box corners are not fractions of the image; divide pixels by the height or width")
        labels = [Label(_text(value), (_text(names[at]),) if names else ()) for at, value in enumerate(values)]
        return [
            (corners, labels[at], any(flag[at] for flag in flags), any(flag[at] for flag in crowds))
            for at, corners in enumerate(zip(*sides, strict=True))
        ]

    def with_prefix(self, prefix: str) -> dict[str, Sequence[Any]]:
        """Returns the values of the features whose names start so, by the rest of their names."""
        return {key.removeprefix(prefix): self._values(key) for key in self.keys if key.startswith(prefix)}

    def groups(self) -> dict[str, str]:
        """Returns the features that may hold groups, by title: any that names a subject, and that of --group_column."""
        name, groups = self._options.named_groups, {}
        for key in self.keys:
            title = key.removeprefix(PACKED_COLUMN)
            if title == name or (title == key and subject_in(key)):
                values = set(self._values(key))  # Records with boxes may repeat it for each.
                if len(values) > 1 or any(isinstance(value, bytes) and starts_like_picture(value) for value in values):
                    if not subject_in(key):
                        raise DataError(f"{key!r} does not hold one number or name; --group_column names another")
                    continue
                value = values.pop() if values else ""
                groups[title] = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        return groups

    def _lists(self) -> dict[str, list[str]]:
        """Returns the features that hold tags or numbers. A pack's are read whatever the task wants."""
        options = self._options
        keys = sorted(key for key in self.keys if key == PACKED_TAGS or key.startswith(PACKED_VALUE))
        if options.reads_matrix and options.label_column and PACKED_TAGS not in keys:
            keys = [self._first((PACKED_VALUE + name, name)) or name for name in options.label_columns]
        elif options.reads_matrix and not keys:
            usual = (CLASS_TEXT, "tags", *_LABEL_KEYS) if options.wanted == "tags" else (*_LABEL_KEYS, CLASS_TEXT)
            keys = [key for key in usual if key in self.keys][:1]
        if any(isinstance(value, bytes) and starts_like_picture(value) for key in keys for value in self._values(key)):
            raise DataError(f"{some(keys)} holds an image, as in segmentation data, which Tapewright does not train on")
        return {key: list(map(_text, self._values(key))) for key in keys if key in self.keys}

    def _box_prefixes(self) -> list[str]:
        return [prefix for prefix in _BOX_PREFIXES if prefix + "xmin" in self.keys]

    def _first(self, keys: Sequence[str]) -> str | None:
        return next((key for key in keys if key in self.keys), None)

    def _values(self, key: str | None) -> Sequence[Any]:
        if key not in self.keys:
            return ()
        feature = self._features[key]
        return getattr(feature, kind).value if (kind := feature.WhichOneof("kind")) else ()

    def _only_image_key(self) -> str | None:
        keys = [key for key in self.keys if any(map(starts_like_picture, self._features[key].bytes_list.value))]
        return keys[0] if len(keys) == 1 else None

    def _image_advice(self) -> str:
        longest = max(sorted(self.keys), key=lambda key: len(self._values(key)), default=None)
        if longest and len(self._values(longest)) >= 64 and not self._options.image_column:
            return _not_one_image(longest, self._values(longest))
        return f"cannot tell which of the features {some(sorted(self.keys), 20)} is the image; use --image_column"


def looks_like_floats(content: bytes) -> bool:
    """Returns whether these are float pixels, which would pass for a uint8 square: 28×28 floats fill 56×56 bytes."""
    if np.ptp(np.frombuffer(content, np.uint8)) < 100:  # A flat grey is also a row of plausible floats.
        return False
    for dtype in (np.dtype("<f4"), np.dtype("<f8")):
        if len(content) >= 64 * dtype.itemsize and len(content) % dtype.itemsize == 0:
            sizes = np.abs(np.frombuffer(content, dtype))
            if ((sizes == 0) | ((sizes > 1e-6) & (sizes <= 255))).all():
                return True
    return False


def _not_one_image(key: str, values: Sequence[Any]) -> str:
    if values and not isinstance(values[0], bytes):
        return (
            f"{key!r} is a list of {len(values):,} numbers, whose scale is unknown; store each image as an encoded "
            "file or as raw uint8 bytes, or name the feature that holds one with --image_column"
        )
    return f"{key!r} holds {len(values)} values, not one image; --image_column names another feature"


def _text(value: bytes | float) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, int):
        return str(value)
    if not math.isfinite(value):
        raise DataError(f"its label is {value}")
    return str(np.float32(value)).removesuffix(".0")
