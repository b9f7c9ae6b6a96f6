import numpy as np
import pytest
from sample_files import coco, encode, pictures, pixels, read, table, write_files, write_records

from tapewright import Config
from tapewright.assembly.unused import FOR_FORMATS, warn_of_unused
from tapewright.data.formats.discovery import FORMATS
from tapewright.tasks import Classification


@pytest.mark.parametrize(
    ("formats", "unused"),
    [
        (["folders", "folders"], {"image_column", "label_column", "box_format"}),
        (["coco"], {"image_column", "label_column"}),
        (["tfrecord"], {"box_format"}),
        (["folders", "csv"], set()),
        ([], set()),
    ],
)
def test_a_setting_for_another_format_gets_a_warning(formats, unused, caplog):
    warn_of_unused(Classification(Config(label_column="x", image_column="y", box_format="xyxy")), False, formats)
    said = {message.partition(";")[0] for message in caplog.messages}
    assert said == {f"--{name} has no effect on data read as {formats[0]}" for name in unused}


@pytest.mark.parametrize(("weights", "unused"), [(None, 1), ("imagenet", 1), ("net.h5", 1), ("gone/model.ckpt-5", 0)])
def test_a_map_of_names_is_only_for_a_checkpoint(weights, unused, caplog):
    warn_of_unused(Classification(Config(init_from=weights, init_map="names.json")), False)
    assert caplog.text.count("--init_map has no effect") == unused


def test_the_table_names_real_formats():
    assert {name for names in FOR_FORMATS.values() for name in names} <= FORMATS.keys()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("table", {"image_column": "file", "label_column": "kind"}),
        ("list.txt", {"image_column": "1", "label_column": "2"}),
        ("boxes.txt", {"box_format": "xyxy"}),
        ("faces.txt", {"image_column": "1", "box_format": "xyxy"}),
        ("coco.json", {"box_format": "xyxy"}),
        ("yolo", {"box_format": "cxcywh"}),
        ("a.tfrecord", {"image_column": "shot", "label_column": "kind"}),
        ("a.npz", {"image_column": "shot", "label_column": "kind"}),
    ],
)
def test_a_setting_that_a_reader_uses_gets_none(tmp_path, name, settings, caplog):
    names = list(pictures("im"))
    files = pictures("im", "table", "yolo/images") | {
        "table/labels.csv": table("file,kind", [(f"{at}.jpg", "ab"[at % 2]) for at in range(3)]),
        "list.txt": "".join(f"{image} cat\n" for image in names),
        "boxes.txt": "".join(f"{image} 1 2 30 40 cat\n" for image in names),
        "faces.txt": "".join(f"{image} 1 2 30 40\n" for image in names),
        "coco.json": coco(names, [(0, 1, [1, 2, 30, 40])]),
        **{f"yolo/labels/{at}.txt": "0 0.5 0.5 0.2 0.2\n" for at in range(3)},
    }
    write_files(tmp_path, files)
    write_records(tmp_path / "a.tfrecord", [{"shot": encode(pixels()), "kind": 1}])
    np.savez(tmp_path / "a.npz", shot=pixels()[None], kind=[1])
    warn_of_unused(Classification(Config(**settings)), False, [read(tmp_path / name, **settings).format])
    assert not caplog.messages
