"""However masks are saved, they give the same classes, or one message that names a file."""

import numpy as np
import pytest
import tensorflow as tf
from mask_files import COLOURS, SIZE, classes, paired, saved
from PIL import Image
from sample_files import encode

from tapewright.data.classes import with_classes
from tapewright.data.errors import DataError
from tapewright.data.targets.masks import IGNORED, census, colour_of, value_of

COUNT, RED, GREEN = 4, (200, 0, 0), (0, 200, 0)
HEX, TABLE = ("#ffffff", "#3c1098", "#e2a929"), dict(zip(map(value_of, COLOURS), "abc", strict=True))


def rgb(ids):
    return np.dstack([ids] * 3)


def layer(colours, alpha):
    return saved(np.dstack([colours, np.broadcast_to(np.uint8(alpha), SIZE)]))


def turned(ids):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(np.rot90(ids), exif=exif)


def smoothed(values):
    image = Image.fromarray(values).resize((37, 25), Image.Resampling.BICUBIC)
    return np.asarray(image.resize(SIZE[::-1], Image.Resampling.BICUBIC))


def with_pixel(values, value):
    values[0, 0] = value
    return values


def in_graph(target):
    """Returns the masks as a stream reads them, and whether that needs Python."""
    read = tf.function(target.reader(cached=False), autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64))
    masks = [read(tf.constant(at, tf.int64))["masks"].numpy() for at in range(len(target.ids))]
    return masks, "PyFunc" in str(read.graph.as_graph_def())


# By name: how ids are saved, the value of each, and whether TensorFlow decodes it.
WAYS = {
    "grey": (saved, (0, 1, 2), True),
    "grey with a transparent id": (lambda ids: saved(ids, transparency=1), (0, 1, 2), True),
    "16 bits": (lambda ids: saved(np.uint16(ids) * 300), (0, 300, 600), True),
    "three channels": (lambda ids: saved(rgb(ids)), (0, 1, 2), True),
    "three of 16 bits": (lambda ids: tf.io.encode_png(rgb(np.uint16(ids))).numpy(), (0, 1, 2), True),
    "palette": (lambda ids: saved(ids, palette=COLOURS, transparency=0), (0, 1, 2), True),
    "palette of one colour": (lambda ids: saved(7 * ids, palette=[RED] * 256), (0, 7, 14), True),
    "1 bit": (lambda ids: saved(ids > 0), (0, 255), True),
    "black and white": (lambda ids: saved(255 * ids), (0, 255), True),
    "JPEG": (lambda ids: saved(rgb(255 * ids), "JPEG", quality=70), (0, 255), True),
    "even greys": (lambda ids: saved(np.uint8([0, 128, 255])[ids]), (0, 128, 255), True),
    "colours": (lambda ids: saved(COLOURS[ids]), tuple(map(value_of, COLOURS)), True),
    "opaque": (lambda ids: layer(rgb(ids), 255), (0, 1, 2), True),
    "paint on a layer": (lambda ids: layer(np.uint8([GREEN, RED])[ids], 128 * ids), (0, value_of(RED)), True),
    "alpha alone": (lambda ids: layer(rgb(0 * ids), 255 * ids), (0, 255), True),
    "alpha on white": (lambda ids: layer(rgb(0 * ids + 255), ids), (0, 1, 2), True),
    "float TIFF": (lambda ids: saved(np.float32(ids), "TIFF"), (0, 1, 2), False),
    "GIF": (lambda ids: saved(ids, "GIF", COLOURS), (0, 1, 2), False),
    "turned by EXIF": (turned, (0, 1, 2), False),
}


@pytest.mark.parametrize(("save", "values", "traced"), WAYS.values(), ids=WAYS)
def test_every_way_to_save_them_gives_the_same_classes(tmp_path, save, values, traced):
    truth = np.stack([classes(number, len(values)) for number in range(COUNT)])
    source = paired(tmp_path, list(map(save, truth)))
    target = source.target
    assert (source.problems, sorted(target.values), source.sizes.tolist()) == ((), sorted(values), [[*SIZE]] * COUNT)
    wanted = np.array([target.values.index(value) for value in values])[truth]
    masks, needs_python = in_graph(target)
    np.testing.assert_array_equal(masks, wanted)
    np.testing.assert_array_equal([target.read(at) for at in range(COUNT)], wanted)
    np.testing.assert_array_equal(target.counts(), np.bincount(wanted.ravel()))
    assert needs_python != traced


def test_smoothed_black_and_white_is_cut_in_the_middle(tmp_path):
    greys = [smoothed(255 * classes(number, 2)) for number in range(COUNT)]
    source = paired(tmp_path, list(map(saved, greys)), table={0: "road", 1: "hole"})
    assert (source.problems, source.label_names, source.target.values) == ((), ("road", "hole"), (0, 255))
    np.testing.assert_array_equal(in_graph(source.target)[0], np.array(greys) >= 128)


@pytest.mark.parametrize(
    ("void", "options", "names"),
    [
        (255, {}, ("0", "1", "2")),
        (-1, {}, ("0", "1", "2")),
        (11, {"ignore": 11}, ("0", "1", "2")),
        (11, {"ignore": 11, "table": dict(enumerate("abc"))}, ("a", "b", "c")),
        (3, {"ignore": "d", "table": dict(enumerate("abcd"))}, ("a", "b", "c")),
        (3, {"table": dict(enumerate([*"abc", None]))}, ("a", "b", "c")),
    ],
)
def test_an_ignored_id_is_no_class(tmp_path, void, options, names):
    ids = np.int32(classes())
    ids[:, -3:] = void
    source = paired(tmp_path, [saved(ids, "TIFF")], **options)
    assert (source.label_names, source.problems) == (names, ())
    np.testing.assert_array_equal(in_graph(source.target)[0][0], np.where(ids == void, IGNORED, ids))
    assert source.target.counts().sum() == np.sum(ids != void)


@pytest.mark.parametrize("save", [lambda ids: saved(COLOURS[ids]), lambda ids: saved(ids, palette=COLOURS)])
def test_a_table_names_the_colours_and_may_merge_them(tmp_path, save):
    source = paired(tmp_path, [save(classes())], table=TABLE | {255: "b"})
    assert source.target.summary(source.label_names) == {"classes": {"a": 1536 - 324, "b": 324}}
    assert [colour_of(value) for value in TABLE] == list(map(tuple, COLOURS.tolist()))


def test_palettes_that_were_made_for_each_file_count_by_their_colours(tmp_path):
    masks = [saved(classes(), palette=COLOURS), saved(2 - classes(), palette=COLOURS[::-1]), saved(COLOURS[classes()])]
    for name, files in (("two palettes", masks[:2]), ("one and none", masks[1:])):
        source = paired(tmp_path / name, files)
        assert (source.label_names, source.problems, source.target.in_colour) == (HEX, (), True)
        np.testing.assert_array_equal(in_graph(source.target)[0], [(classes() + 1) % 3] * 2)


SOUND, IN_COLOUR, OBJECT = saved(classes()), saved(COLOURS[classes()]), classes(count=2)
# By name: the sound masks, the last one, options, whether --accept may overrule it, and what the message says.
FAULTS = {
    "blends": (IN_COLOUR, saved(smoothed(COLOURS[classes()])), {}, True, "smoothed"),
    "blended ids": (SOUND, saved(smoothed(np.uint8([0, 1, 255])[classes()])), {}, True, "smoothed"),
    "one blend": (saved(255 * OBJECT), saved(255 * OBJECT | np.roll(128 * OBJECT, 1, 0)), {}, True, "smoothed"),
    "a colour that is off": (IN_COLOUR, saved(np.uint8([*COLOURS[:2], (62, 16, 152)])[classes()]), {}, True, "#3e1098"),
    "a stray colour": (IN_COLOUR, saved(with_pixel(COLOURS[classes()], GREEN)), {}, True, "#00c800"),
    "a stray id": (SOUND, saved(with_pixel(classes(), 77)), {}, True, "stray value 77"),
    "ids as JPEG": (SOUND, saved(classes(), "JPEG"), {}, True, "JPEG"),
    "white as JPEG among ids": (SOUND, saved(255 * OBJECT, "JPEG"), {}, True, "JPEG"),
    "white among ones": (saved(OBJECT), saved(255 * OBJECT), {}, True, "255 may be the object"),
    "two palettes": (saved(OBJECT, palette=COLOURS), saved(OBJECT, palette=[COLOURS[0], RED]), {}, True, "index 1"),
    "an unknown colour": (IN_COLOUR, saved(with_pixel(COLOURS[classes()], RED)), {"table": TABLE}, False, "#c80000"),
    "an unknown id": (SOUND, saved(with_pixel(classes(), 3)), {"table": dict(enumerate("abc"))}, False, "'3'"),
    "colours as JPEG": (IN_COLOUR, saved(COLOURS[classes()], "JPEG"), {}, False, "JPEG in colour"),
    "fractions": (SOUND, saved(np.float32(classes() / 4), "TIFF"), {}, False, "fractions"),
    "another size": (SOUND, saved(classes()[::2, ::2]), {}, False, "16×24, but its image"),
    "cut short": (SOUND, SOUND[:60], {}, False, "cut short"),
}


@pytest.mark.parametrize(("sound", "last", "options", "may_be_right", "said"), FAULTS.values(), ids=FAULTS)
def test_a_fault_gets_one_message_that_names_the_mask(tmp_path, sound, last, options, may_be_right, said):
    source = paired(tmp_path, [*[sound] * 7, last], **options)
    (problem,) = source.problems
    assert problem.where == str(tmp_path / "masks" / "7.png")
    assert said in problem.what
    assert (problem.check, len(source)) == (("classes", 8) if may_be_right else ("", 7))


def test_an_empty_layer_is_background_whatever_its_colour(tmp_path):
    source = paired(tmp_path, [layer(np.full((*SIZE, 3), 255, np.uint8), alpha) for alpha in (255 * OBJECT, 0)])
    np.testing.assert_array_equal(in_graph(source.target)[0], [OBJECT, 0 * OBJECT])
    assert source.target.counts()[1] == OBJECT.sum()


@pytest.mark.parametrize(
    ("ids", "doubted"),
    [
        ([range(1, count) for count in (3, 7, 5)], True),
        ([range(26000, 26000 + count) for count in (2, 6, 4)], True),
        ([(300, 301), (302, 303), (304, 305)], True),
        ([range(1, count) for count in (2, 3, 4)], False),
        ([range(1, 7), (1, 2), (1, 2, 4)], False),
    ],
)
def test_ids_that_number_objects_are_doubted(tmp_path, ids, doubted):
    masks = [np.uint16([0, *each, *[0] * 8])[np.indices(SIZE)[1] // 6] for each in ids]
    problems = paired(tmp_path, list(map(saved, masks))).problems
    assert ["number objects" in problem.what for problem in problems] == [True] * doubted


def test_white_beside_uneven_greys_is_asked_about(tmp_path):
    masks = [saved(np.uint8([0, 76, 255])[classes()])]
    asked, told = paired(tmp_path, masks), paired(tmp_path, masks, ignore=255)
    assert (asked.label_names, [problem.check for problem in asked.problems]) == (("0", "76", "255"), ["classes"])
    assert (told.label_names, told.problems) == (("0", "76"), ())


def test_ignore_label_means_one_value_that_the_masks_hold(tmp_path):
    shifted = {0: "background", 1: "0", 2: "1"}  # As YOLO's classes are.
    assert paired(tmp_path, [SOUND], table=shifted, ignore=1).label_names == ("background", "1")
    assert paired(tmp_path, [SOUND], table=shifted).target.ignoring(0).names == ("0", "1")
    assert "--ignore_label=11" in paired(tmp_path, [SOUND], ignore=11).problems[0].what
    assert paired(tmp_path, [SOUND], ignore=255).problems == ()
    assert paired(tmp_path, [SOUND], ignore=11, known=("0", "1", "2")).problems == ()
    on_black = saved(np.uint8([(0, 0, 0), RED, GREEN])[classes()])
    assert paired(tmp_path, [on_black], ignore=0).label_names == ("#00c800", "#c80000")


@pytest.mark.parametrize(("orientation", "turns", "width"), [(3, 2, 48), (6, 1, 32)])
def test_a_mask_that_ignores_a_turn_which_keeps_the_size_is_refused(tmp_path, orientation, turns, width):
    upright = classes()[:, :width]
    images = [encode(100 * np.rot90(upright, turns), orientation=orientation)]
    assert paired(tmp_path, [saved(upright)], images).problems == ()
    (problem,) = paired(tmp_path, [saved(np.rot90(upright, turns))], images).problems
    assert (problem.check, problem.where) == ("masks", str(tmp_path / "masks" / "0.png"))


def test_lines_of_one_pixel_are_a_class(tmp_path):
    source = paired(tmp_path, [saved(np.maximum(OBJECT, 2 * np.eye(*SIZE, dtype=np.uint8)))])
    assert (source.problems, source.target.counts()[2]) == ((), 32)


def test_a_mask_must_fit_its_upright_image(tmp_path):
    image = encode(np.rot90(classes()), orientation=6)
    assert len(paired(tmp_path, [SOUND], [image])) == 1
    with pytest.raises(DataError, match=r"masks/0\.png: the mask is 48×32.*turn the mask"):
        paired(tmp_path, [saved(np.rot90(classes()))], [image])


def test_validation_data_is_read_with_the_classes_of_training(tmp_path):
    def read(values, known):
        source = paired(tmp_path, [saved(values)], known=known)
        return with_classes(source, known, drop_others=False)

    np.testing.assert_array_equal(read(2 * OBJECT, ("0", "1", "2")).target.read(0), 2 * OBJECT)
    np.testing.assert_array_equal(read(rgb(255 * OBJECT), ("#c80000", "#000000", "#ffffff")).target.read(0), OBJECT + 1)
    assert "255 may be the object" in read(255 * OBJECT, ("0", "1")).problems[0].what
    with pytest.raises(DataError, match=r"masks/0\.png has the label '255'"):
        read(smoothed(255 * OBJECT), ("0", "1"))
    with pytest.raises(DataError, match=r"masks/0\.png has the label '2'"):
        read(classes(), ("0", "1"))


def test_the_census_is_remembered_until_a_mask_changes(tmp_path, monkeypatch):
    target, read, count = paired(tmp_path, [SOUND, SOUND]).target, [], census.count_values
    monkeypatch.setattr(census, "count_values", lambda data: read.append(data) or count(data))
    assert (census.Census.of(target.store, target.ids).entries["value"].tolist(), read) == ([0, 1, 2] * 2, [])
    (tmp_path / "masks" / "1.png").write_bytes(saved(OBJECT))
    assert census.Census.of(target.store, target.ids).entries["value"].tolist() == [0, 1, 2, 0, 1]
