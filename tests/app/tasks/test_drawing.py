from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tapewright
from tapewright import Config
from tapewright.tasks import Detection, Marks, lettering
from tapewright.tasks.box_drawing import class_colour
from tapewright.tasks.drawing import CARD_COLOUR, CELL, GAP, marked, overlaid, sheet
from tapewright.tasks.lettering import legible

BLUE = (0, 0, 255)


def flat(height, width):
    return np.full((height, width, 3), BLUE, np.uint8)


def test_a_caption_joins_its_own_image_and_stays_within_its_width():
    page = np.asarray(sheet([(flat(10, 30), Marks("a very long name " * 20)), (flat(30, 30), Marks("b"))] * 2, 2))
    edge = [tuple(pixel) for pixel in page[:, GAP]]
    runs = [colour for colour, before in zip(edge[1:], edge, strict=False) if colour != before]
    assert runs == [BLUE, CARD_COLOUR, (255, 255, 255)] * 2 and edge.count(BLUE) == 2 * CELL // 3
    assert (page[:, GAP + CELL : 2 * GAP + CELL] == 255).all()


def test_names_in_any_script_can_be_told_apart():
    def drawn(name):
        return sheet([(flat(10, 10), Marks(name, [[0.5, 0, 1, 1]], true_labels=[name]))], 1).tobytes()

    names = ["blå", "blü", "кот", "пёс", "猫", "狗", "\udcff"]
    assert len(set(map(drawn, names))) == len(names)
    assert legible("blå\n кот 猫") == r"blå кот \u732b"


def test_boxes_carry_their_class_as_a_colour_and_a_tag():
    boxes = np.array([[0.2, 0.1, 0.5, 0.4], [0.6, 0.5, 0.9, 0.9], [0, 0, 1, 1]])
    example = {"boxes": boxes, "box_labels": np.array([1, 0, 0]), "valid": np.ones(3, bool)}
    marks = Detection(Config(), ["ant", "bee"]).marks(example | {"ignored": np.array([False, False, True])})
    assert (marks.caption, marks.true_labels) == ("bee: 1, ant: 1", ["bee", "ant"])
    image = np.asarray(marked(flat(10, 10), marks, 201))
    assert (tuple(image[70, 20]), tuple(image[150, 100])) == (class_colour(1), class_colour(0))
    assert image[26:39, 21:40].sum(-1).min() < 150 and image[106:119, 101:118].sum(-1).max() > 700  # Black, and white.
    assert len(set(map(class_colour, range(200)))) == 200


def test_a_font_of_the_system_writes_what_ours_lacks(monkeypatch, tmp_path):
    other, letter = str(Path(lettering.FONT_FILE).with_name("STIXGeneral.ttf")), "\u210a"
    (tmp_path / "damaged.ttf").write_text("no font")
    monkeypatch.setattr(lettering, "_system_fonts", lambda: [str(tmp_path / "damaged.ttf"), other])
    assert (legible(letter), legible(letter, lettering.font_of(12, letter))) == (ascii(letter)[1:-1], letter)
    assert lettering.font_of(12, "кот").path == lettering.FONT_FILE


@pytest.mark.parametrize("side", [40, 400, 2000])
def test_a_prediction_has_the_colour_and_the_name_of_its_class_at_any_size(side):
    def drawn(names):
        line = {"boxes": side * np.array([[0.1, 0.2, 0.4, 0.5], [0.5, 0.6, 0.9, 0.9]]), "scores": [0.9, 0.8]}
        return np.asarray(
            overlaid(flat(side, side), Detection(Config(), names).overlay(line | {"labels": names[:0:-1]}))
        )

    image = drawn(["ant", "bee", "cat"])
    size = len(image)
    assert size == (160 if side == 40 else side)
    edges = image[int(0.45 * size), int(0.1 * size)], image[int(0.85 * size), size // 2]
    assert tuple(map(tuple, edges)) == (class_colour(2), class_colour(1))
    rows = np.flatnonzero((image != drawn(["ant", "bee", "hog"])).any((1, 2)))
    assert rows.max() < 0.2 * size and len(rows) >= max(8, size / 100)


def test_the_report_tags_only_mistakes_and_dashes_what_was_missed():
    boxes = np.array([[0.2, 0.1, 0.4, 0.3], [0.2, 0.6, 0.4, 0.8], [0.7, 0.1, 0.9, 0.3], [0.7, 0.6, 0.9, 0.8]])
    record = {"boxes": boxes[[0, 1, 3, 2]], "scores": [0.9, 0.8, 0.7, 0.1], "labels": [0, 0, 1, 1], "num_boxes": 4}
    record |= {"true_boxes": boxes[:3], "true_box_labels": [0, 1, 1]}
    marks = Detection(Config(), ["ant", "bee"]).marks(
        {}, record | {"true_ignored": [False] * 3, "true_valid": [True] * 3}
    )
    assert marks.caption == "1 right, 1 of the wrong class, 1 missed, 1 false"
    assert [box.mistake for box in marks.judged] == ["bee as ant 80%", "false bee 70%", "missed bee", ""]
    image = np.asarray(marked(flat(10, 10), marks, 201))
    assert set(map(tuple, image[145:175, 20])) == {class_colour(1), BLUE}
    assert set(map(tuple, image[145:175, 120])) == {class_colour(1)}


def test_check_shows_detail_unless_a_size_was_chosen(tmp_path):
    stripes = np.tile(np.uint8([0, 0, 255, 255]), (CELL, CELL // 4))
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.fromarray(stripes).save(tmp_path / "data" / name / "0.png")

    def first_sample(**settings):
        result = tapewright.check(train_data=tmp_path / "data", val_fraction=0, output=tmp_path / "out", **settings)
        return np.asarray(Image.open(result.samples))[GAP : GAP + CELL, GAP : GAP + CELL, 0]

    assert np.array_equal(first_sample(), stripes) and not np.array_equal(first_sample(image_size=32), stripes)
