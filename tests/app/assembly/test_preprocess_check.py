"""`predict` and `export` refuse a task that would show the model other pixels than evaluation did."""

from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image
from runs import TINY_MODEL, class_folders

import tapewright
from tapewright import Config, UsageError
from tapewright.assembly.inputs.preprocess_check import check_preprocess
from tapewright.assembly.inputs.streams import decoder_of
from tapewright.data.images.stores import FileImages
from tapewright.data.source import Source
from tapewright.data.transforms.crops import Fitted
from tapewright.tasks import Classification, DenseDetection

pytestmark = pytest.mark.usefixtures("no_report", "no_near_copies")
ZOOMS = """
import tapewright.data.transforms.crops
import tapewright.tasks

class Zoomed(tapewright.tasks.Classification):
    def transform(self, source, training):
        return tapewright.data.transforms.crops.Fitted(self.config.size, 0.5)
"""


@dataclass(frozen=True)
class Negative(Fitted):
    def vary(self, pixels, notes, draws):
        return {**notes, "image": 255 - pixels}


class Forgets(Classification):
    def transform(self, source, training):
        return Negative(self.config.size)


class Agrees(Forgets):
    def preprocess(self, images):
        return 255 - super().preprocess(images)


class DarkBoxes(DenseDetection):
    def preprocess(self, images):
        return super().preprocess(images) // 2


def check(kind, *accept):
    config = Config(image_size=32, augment="none")
    check_preprocess(kind(config, ["a"]), Classification(config).synthetic((40, 56), "val"), accept)


@pytest.mark.parametrize("kind", [Forgets, DarkBoxes])
def test_only_hooks_that_disagree_are_refused(kind):
    with pytest.raises(UsageError, match=r"levels in the mean.*--accept=preprocess"):
        check(kind)
    check(kind, "preprocess")
    check(Agrees)


def test_decoding_a_large_jpeg_at_a_smaller_scale_is_not_taken_for_a_disagreement(tmp_path):
    grain = Image.fromarray(np.random.default_rng(0).integers(0, 256, (180, 180), np.uint8))
    grain.resize((722, 720), Image.NEAREST).save(path := tmp_path / "grain.jpg")  # At half scale the crop moves.
    task = Agrees(Config(image_size=180, augment="none"), ["a"])
    check_preprocess(task, Source("folders", FileImages([str(path)]), np.arange(1)), ())
    assert decoder_of(task).decoded(path.read_bytes())[0].shape == (360, 361, 3)


def test_predict_and_export_refuse_before_they_write(tmp_path):
    (tmp_path / "zoomed.py").write_text(ZOOMS)
    run = {"model_dir": tmp_path / "run", "trust_code": True}
    tapewright.train(**run, task=f"{tmp_path}/zoomed.py:Zoomed", model=TINY_MODEL, image_size=16, train_for=0)
    class_folders(tmp_path / "images", [("blue", 2)])
    with pytest.raises(UsageError, match="`transform` and `preprocess` disagree"):
        tapewright.export(**run, output=tmp_path / "model")
    with pytest.raises(UsageError, match="`transform` and `preprocess` disagree"):
        tapewright.predict(**run, input=tmp_path / "images", output=tmp_path / "labels.csv")
    assert not (tmp_path / "model").exists() and not (tmp_path / "labels.csv").exists()
