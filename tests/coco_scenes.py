"""Red and blue rectangles on noise, with a COCO file whose ids follow no order."""

import json

import numpy as np
from PIL import ExifTags, Image

CATEGORIES = [{"id": 40, "name": "blue"}, {"id": 7, "name": "red"}, {"id": 19, "name": "never seen"}]


def write_scenes(folder, split, count):
    """Returns the annotation file. Objects are of all three of COCO's sizes, and some are crowds.

    Some images are empty, some lie on their side under an EXIF tag, and some were halved after they were annotated.
    """
    (folder / split).mkdir(parents=True)
    rng, images, annotations = np.random.default_rng(count), [], []
    for number in range(count):
        height, width = (rng.uniform(0.7, 1, 2) * (70, 150, 330)[number % 3]).astype(int).tolist()
        pixels = rng.integers(0, 100, (height, width, 3), np.uint8)
        images.append({"id": 900 - 3 * number, "file_name": f"{split}/{number}.jpg", "height": height, "width": width})
        for half in rng.permutation(2)[: (2, 1, 2, 2, 0)[number % 5]].tolist():
            sides = (rng.uniform(0.3, 0.45, 2) * (width, height)).astype(int).tolist()
            left, top, kind = half * width // 2, int(rng.integers(height // 2)), int(rng.integers(2))
            pixels[top : top + sides[1], left : left + sides[0], 2 - 2 * kind] += 150
            ids = {"id": len(annotations) + 1, "image_id": images[-1]["id"], "category_id": CATEGORIES[kind]["id"]}
            area, crowd = 0.7 * sides[0] * sides[1], int(len(annotations) % 9 == 8)  # An outline fills less than a box.
            annotations.append(ids | {"bbox": [left, top, *sides], "area": area, "iscrowd": crowd})
        image, exif = Image.fromarray(pixels).reduce(2 if number % 6 == 5 else 1), Image.Exif()
        if number % 4 == 2:
            image, exif[ExifTags.Base.Orientation] = image.rotate(90, expand=True), 6
        image.save(folder / images[-1]["file_name"], exif=exif)
    document = {"info": {}, "images": images, "annotations": annotations, "categories": CATEGORIES}
    (folder / f"{split}.json").write_text(json.dumps(document))
    return folder / f"{split}.json"
