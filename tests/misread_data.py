"""Data that the first release read otherwise than this one, each with the settings of a run on it."""

import json

LINE = "0 .5 .5 .2 .2\n"
DETECTION = {"task": "detection", "image_size": 64}


def _images(*folders, count=10):
    """Written by hand, since a digest holds each file's size, which an encoder may change."""
    names = [f"{folder}/{at}.ppm" for folder in folders for at in range(count)]
    return {name: b"P6 40 20 255\n" + bytes([7 * at % 256, 90, 200]) * 800 for at, name in enumerate(names)}


def _rows(header, row):
    return header + "\n" + "".join(f"im/{at}.ppm,{row(at)}\n" for at in range(10))


def _yolo(*splits, line=LINE):
    images = _images(*(f"images/{split}" for split in splits))
    return images | {name.replace("images", "labels").replace("ppm", "txt"): line for name in images}


def _coco(bbox):
    return json.dumps(
        {
            "images": [{"id": at, "file_name": f"im/{at}.ppm"} for at in range(10)],
            "annotations": [
                {"image_id": at // 2, "category_id": 1 + at % 3, "bbox": bbox, "iscrowd": int(at % 4 == 1)}
                for at in range(20)
            ],
            "categories": [{"id": key, "name": name} for key, name in ((1, "crane"), (2, "crane"), (3, "owl"))],
        }
    )


# The files, the path to train on, and further settings.
MISREAD = {
    "splits as classes": (_images(*(f"{s}_set/{c}" for s in ("training", "test") for c in "ab"), count=5), "", {}),
    "masks as a class": (_images("images", "masks"), "", {}),
    "labels passed over": (
        _images("im", "other", count=9) | {"labels.csv": _rows("file,label", lambda at: at % 3)},
        "",
        {},
    ),
    "a split column": (
        _images("im") | {"a.csv": _rows("file,label,is_valid", lambda at: f"{at % 2},{at > 5}")},
        "a.csv",
        {},
    ),
    "cp1251": (
        _images("im") | {"a.csv": _rows("file,label", lambda at: ("кошка", "ёж")[at % 2]).encode("cp1251")},
        "a.csv",
        {},
    ),
    "names under a header": (_images("0", "1") | {"names.txt": "name\ncat\ndog\n"}, "", {"class_names": "names.txt"}),
    "moved paths skipped": (
        _images("im") | {"a.csv": _rows("file,label", lambda at: at % 2).replace("im/9", "/old/im/9")},
        "a.csv",
        {"on_bad_example": "skip"},
    ),
    "yolo with val": (
        _yolo("train", "val") | {"data.yaml": "train: images/train\nval: images/val\nnames: [a]\n"},
        "data.yaml",
        DETECTION,
    ),
    "yolo with tracks": (
        _yolo("all", line="1 .5 .5 .2 .2 .9 1\n") | {"labels/all/classes.txt": "a\n#\nb\n"},
        "images/all",
        DETECTION,
    ),
    "centres": (
        _images("im") | {"a.csv": _rows("file,x_center,y_center,w,h", lambda at: "20,10,8,8")},
        "a.csv",
        DETECTION,
    ),
    "groups": (
        _images("im")
        | {"a.csv": _rows("file,label,xmin,ymin,xmax,ymax,IsGroupOf", lambda at: f"a,2,2,20,18,{at % 2}")},
        "a.csv",
        DETECTION,
    ),
    "coco": (_images("im") | {"a.json": _coco([0.1, 0.1, 0.5, 0.5])}, "a.json", DETECTION),
}


def write_misread(name, folder):
    """Gives the run's settings."""
    files, path, settings = MISREAD[name]
    for file, content in files.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
    paths = {"train_data": path} | {key: value for key, value in settings.items() if key == "class_names"}
    return settings | {key: str(folder / value) for key, value in paths.items()}
