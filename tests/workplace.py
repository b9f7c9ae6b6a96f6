"""A user's folder, with images, code and a paused run. It is trained once a process, and each test gets a copy."""

import functools
import json
import os
import shutil
from pathlib import Path

from runs import TINY_MODEL, class_folders

import tapewright

SETTINGS = {"image_size": 8, "batch_size": 4, "train_for": 4, "eval_every": 2, "log_every": 1, "val_fraction": 0.25}
LOADER = """
from pathlib import Path
def load():
    return [(file, file.parent.name) for file in sorted(Path(__file__).parent.glob("photos/*/*.jpg"))]
"""


@functools.cache
def _original(base):
    home = base / "workplace"
    class_folders(home / "photos", (("blue", 4), ("red", 4)), size=(10, 10))
    class_folders(home / "new", (("blue", 2),), size=(9, 9))
    shutil.copy(TINY_MODEL.rpartition(":")[0], home / "net.py")
    (home / "loader.py").write_text(LOADER)
    (home / "names.txt").write_text("blue sky\nred rose\n")
    rows = (f"{file.relative_to(home)},{file.parent.name}\n" for file in sorted(home.glob("photos/*/*")))
    (home / "train.csv").write_text("file,label\n" + "".join(rows))
    named = {"train_data": home / "photos", "model": f"{home}/net.py:build", "class_names": home / "names.txt"}
    tapewright.train(model_dir=home / "run", **named, **SETTINGS, stop_after=3)
    return home


def enter_copy(base, home, monkeypatch):
    """`base` is `tmp_path_factory.getbasetemp()`. The copy becomes the working folder."""
    shutil.copytree(_original(base), home)
    config = home / "run" / "config.json"
    config.write_text(config.read_text().replace(str(_original(base)), json.dumps(str(home))[1:-1]))
    monkeypatch.chdir(home)
    return home


def store(*layers, **settings):
    """Edits the copy's run, by default in every layer."""
    file = Path("run/config.json")
    document = json.loads(file.read_text())
    for layer in layers or ("asked", "settings", "resolved"):
        document[layer] |= settings
    file.write_text(json.dumps(document))


def own_model():
    """Names the run and its model, and so trusts no other code."""
    return tapewright.Config(model_dir="run", model="net.py:build")


def snapshot(folder):
    """Every entry, with a file's bytes or a link's text."""
    entries = (Path(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    return {e: os.readlink(e) if e.is_symlink() else e.read_bytes() if e.is_file() else None for e in entries}


def put_link(path, target, *, hard=False):
    path = Path(path)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    (os.link if hard else os.symlink)(os.path.abspath(target), path)
