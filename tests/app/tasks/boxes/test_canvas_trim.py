from types import SimpleNamespace

import numpy as np
import pytest

from tapewright import Config
from tapewright.assembly.datasets.earlier import Earlier
from tapewright.assembly.job import prepare_job
from tapewright.data import synthetic
from tapewright.run.folder import RunFolder
from tapewright.tasks import DenseDetection


@pytest.mark.parametrize(
    ("sizes", "settings", "expected"),
    [
        ([(480, 640), (90, 160)], {"image_size": 320}, (256, 320)),
        ([(1920, 1080)], {"image_size": 416}, (416, 256)),
        ([(1, 900)], {"image_size": 100}, (32, 100)),
        ([(480, 640), (640, 480)], {"image_size": 320}, (320, 320)),
        ([(480, 640)], {"image_size": "320x352"}, (320, 352)),
        ([(480, 640)], {"image_size": 320, "task_option": {"trim": False}}, (320, 320)),
    ],
)
def test_a_square_canvas_keeps_what_some_image_fills(sizes, settings, expected):
    config = Config(recipe="detect", **settings)
    assert DenseDetection(config).fit_size(config.size, SimpleNamespace(sizes=np.array(sizes))) == expected


def test_a_run_keeps_its_canvas_whatever_the_data_becomes(tmp_path):
    config = Config(recipe="detect", train_data="synthetic", image_size=96)
    wide = synthetic.boxed_shapes((48, 96), "train")
    job = prepare_job(config, source=wide)
    assert job.config.size == (64, 96)
    names = {"classes": job.task.classes, "class_names": job.task.class_names}
    stored = SimpleNamespace(
        format=2, settings=vars(config), resolved=vars(job.config) | {"image_size": (96, 96)}, **names
    )
    earlier = Earlier(RunFolder(tmp_path), stored)
    assert prepare_job(config, earlier, source=wide).config.size == (96, 96)
