"""LabelMe's JSON: a file of shapes for each image."""

import base64
import io
import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ...errors import DataError
from ...io.files import IMAGE_EXTENSIONS, Finder, Walk, files_ending
from ...io.text import read_text
from ...source import Source
from ..cell_text import as_number
from ..documents import read_json
from ..options import ReadOptions
from ..parsed import AnnotatedPicture, Annotations, Runs, Shape
from .file_names import files_under
from .pairing import paired
from .shapes import pixel_runs, polygon_runs, source_of_shapes

_UNUSED = frozenset({"imageData"})
_PROBED_FILES = 20
_LINE_WIDTH, _POINT_RADIUS, _CIRCLE_POINTS = 10, 5, 180  # The first two are those of LabelMe's own export.


def is_labelme(path: Path) -> bool:
    """Returns whether this is one of LabelMe's files, or a folder that holds some at any depth."""
    if path.is_dir():
        files = [file for file in Walk().files(path) if file.lower().endswith(".json")]
        return any(is_labelme(Path(file)) for file in files[:: max(1, len(files) // _PROBED_FILES)])
    start = read_text(path, characters=2**12) if path.suffix.lower() == ".json" else ""
    return '"shapes"' in start or '"imageData"' in start


def read_labelme(paths: Sequence[Path], options: ReadOptions) -> Source:
    """Reads the shapes, later ones over earlier ones as in LabelMe. An image without a file is not annotated yet."""
    walk, found = Walk(), Annotations([paths[0].parent], located=True)
    listed = [file for path in paths for file in (walk.files(path) if path.is_dir() else [str(path)])]
    documents = [file for file in listed if file.lower().endswith(".json")]
    own = walk.pictures_among([file for file in listed if not file.lower().endswith(".json")])
    images = walk.pictures(os.path.abspath(os.path.expanduser(options.root))) if options.root else own
    near = images or [str(file) for folder in {Path(file).parent for file in documents} for file in _images_in(folder)]
    top = os.path.commonpath(list(map(os.path.dirname, (*documents, *near))) or [str(paths[0])])
    image_files, document_files = files_under(top, near), files_under(top, documents)
    image_of = {file: image for image, files in paired(image_files, document_files).items() for file in files}
    split = next(iter(present := {file.folder.split for file in document_files}), None)
    if len(present) > 1:
        split = found.take_split(present, lambda name: f"the {name or 'unmarked'} images", options.purpose)
    finder, seen = Finder(), set()
    for file in (Path(file.path) for file in document_files if file.folder.split == split):
        image = image_of.get(str(file))
        seen.add(image)
        try:
            if image or is_labelme(file):
                found.pictures.append(_picture(file, image, finder))
                seen.add(found.pictures[-1].name)
        except DataError as error:
            found.reject_file(file, error)
    folders = {os.path.dirname(picture.name) for picture in found.pictures}
    for each in image_files if own and not options.root else ():
        if each.path not in seen and each.folder.split == split and os.path.dirname(each.path) in folders:
            found.reject(each.path, "it has no JSON file. For an image without objects, save one without shapes")
    if not found.pictures and not found.problems:
        raise DataError(f"{paths[0]}: none of LabelMe's JSON files is here")
    return source_of_shapes("labelme", [found], options, in_order=True)


def _images_in(folder: Path) -> list[Path]:
    return files_ending(folder, IMAGE_EXTENSIONS)


def _picture(file: Path, image: str | None, finder: Finder) -> AnnotatedPicture:
    """Returns a file's shapes. Renaming a pair of files leaves `imagePath` stale, so `image` is tried first."""
    content = read_json(file, _UNUSED)
    shapes = content.get("shapes") if isinstance(content, dict) else None
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise DataError("not LabelMe's JSON, which has a list of `shapes`")
    image = image or finder.find(str(file.parent), str(content.get("imagePath") or file.stem))[0]
    height, width = (round(as_number(content.get(side)) or 0) for side in ("imageHeight", "imageWidth"))
    picture = AnnotatedPicture(image, str(file), stated_size=(height, width))
    for position, shape in enumerate(shapes):
        if not (label := str("" if shape.get("label") is None else shape["label"]).strip()):
            raise DataError(f"shapes[{position}] has no label")
        where = f"{file}, shapes[{position}]"
        picture.shapes.append(Shape(None if label == "__ignore__" else label, partial(_runs, shape), where))
    return picture


def _runs(shape: dict[str, Any], size: tuple[int, int]) -> Runs:
    kind = shape.get("shape_type") or "polygon"
    polygon_runs([shape.get("points")], size)  # It checks the numbers.
    points = np.array(shape["points"], np.float64).reshape(-1, 2)
    if kind == "rectangle" and len(points) == 2:
        (left, top), (right, bottom) = points
        return polygon_runs([[left, top, right, top, right, bottom, left, bottom]], size)
    if kind in ("polygon", "rectangle", "rotation", "oriented_rectangle"):
        return polygon_runs([points], size)
    if kind == "circle" and len(points) == 2:
        angles = np.linspace(0, 2 * math.pi, _CIRCLE_POINTS, endpoint=False)
        return polygon_runs([points[0] + math.dist(*points) * np.column_stack([np.cos(angles), np.sin(angles)])], size)
    canvas = Image.new("1", size[::-1])
    if kind in ("line", "linestrip"):
        ImageDraw.Draw(canvas).line(points.ravel().tolist(), 1, _LINE_WIDTH)
    elif kind == "point" and len(points) == 1:
        ImageDraw.Draw(canvas).ellipse([*(points[0] - _POINT_RADIUS), *(points[0] + _POINT_RADIUS)], 1)
    elif kind == "mask" and len(points) == 2:
        canvas.paste(_patch(shape.get("mask")), (int(points[0, 0]), int(points[0, 1])))
    else:
        raise DataError(f"a shape of the type {kind!r} with {len(points)} points cannot be drawn")
    return pixel_runs(np.array(canvas))


def _patch(text: Any) -> Image.Image:
    """Returns the pixels of a shape that LabelMe stores as a PNG file in Base64."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text)), formats=["PNG"]) as patch:
            return Image.fromarray(np.array(patch.convert("L")) > 0)
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError):
        raise DataError("its `mask` is not a PNG file in Base64") from None
