import numpy as np
from PIL import Image

import tapewright
from tapewright import Config
from tapewright.tasks import Detection, Marks
from tapewright.tasks.drawing import CARD_COLOUR, CELL, CLASS_COLOURS, GAP, legible, marked, sheet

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
    image = np.asarray(marked(flat(10, 10), marks, 201, ["ant", "bee"]))
    assert (tuple(image[70, 20]), tuple(image[150, 100])) == (CLASS_COLOURS[1], CLASS_COLOURS[0])
    for tag in (image[26:39, 21:40], image[106:119, 101:118]):
        assert tag.sum(-1).min() < 150  # Black letters.


def test_check_shows_detail_unless_a_size_was_chosen(tmp_path):
    stripes = np.tile(np.uint8([0, 0, 255, 255]), (CELL, CELL // 4))
    for name in "ab":
        (tmp_path / "data" / name).mkdir(parents=True)
        Image.fromarray(stripes).save(tmp_path / "data" / name / "0.png")

    def first_sample(**settings):
        result = tapewright.check(train_data=tmp_path / "data", val_fraction=0, output=tmp_path / "out", **settings)
        return np.asarray(Image.open(result.samples))[GAP : GAP + CELL, GAP : GAP + CELL, 0]

    assert np.array_equal(first_sample(), stripes) and not np.array_equal(first_sample(image_size=32), stripes)
