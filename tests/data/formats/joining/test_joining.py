"""Data sets of every kind of target, and of mixed formats, joined by their classes' names."""

import numpy as np
import pytest
import tensorflow as tf
from mask_files import COLOURS, classes, paired, saved
from sample_files import coco, encode, labels_of, pixels, table, write

from tapewright.data.classes import with_classes
from tapewright.data.errors import DataError
from tapewright.data.formats.joining.agreement import Part
from tapewright.data.formats.joining.data_sets import join_parts, read_parts
from tapewright.data.formats.options import ReadOptions
from tapewright.data.images.decode import decode
from tapewright.data.images.pillow import decode_pixels
from tapewright.data.pack import write_shards
from tapewright.data.targets.masks.decoding import value_of


def join(*paths, **options):
    how = ReadOptions(**options)
    return join_parts(read_parts([(str(path), how) for path in paths]), how)


def listed(file, header, cells, first=0):
    """Writes a table, with an image of its own for each row."""
    names = [f"{first + at}.png" for at in range(len(cells))]
    for at, name in enumerate(names):
        write(file.parent / name, encode(pixels(first + at), "PNG"))
    return write(file, table(header, zip(names, cells, strict=True)))


def checks(source):
    return [problem.check for problem in source.problems]


def test_files_records_and_arrays_give_their_own_pixels_in_the_graph_and_out_of_it(tmp_path):
    write_shards(join(listed(tmp_path / "p.csv", "file,label", ["dog"], 2)), tmp_path / "pack")
    np.savez(tmp_path / "grey.npz", images=pixels(3)[None, :, :, 0], labels=["ant"])
    source = join(listed(tmp_path / "a.csv", "file,label", ["dog", "cat"]), tmp_path / "pack", tmp_path / "grey.npz")
    assert (source.label_names, labels_of(source)) == (("ant", "cat", "dog"), ["dog", "cat", "dog", "ant"])
    expected, read = [*map(pixels, range(3)), pixels(3)[..., [0, 0, 0]]], source.images.reader()
    in_graph = tf.data.Dataset.from_tensor_slices(source.image_ids).map(lambda image: decode(read(image)))
    np.testing.assert_array_equal(list(in_graph), expected)
    np.testing.assert_array_equal([decode_pixels(source.read(example)) for example in range(4)], expected)
    traced = tf.function(read).get_concrete_function(tf.constant(0, tf.int64)).graph.as_graph_def()
    assert "PyFunc" not in str(traced)


def test_an_image_counts_once_in_whatever_store(tmp_path):
    first = listed(tmp_path / "a.csv", "file,label", "xyxy")
    write_shards(join(listed(tmp_path / "copy" / "b.csv", "file,label", "xyzz", 2)), tmp_path / "pack")
    source = join(first, tmp_path / "pack")
    assert (sorted(labels_of(source)), source.problems) == (list("xxyyzz"), ())


def test_other_labels_for_the_same_images_are_refused_and_else_the_later_count(tmp_path):
    source = join(listed(tmp_path / "a.csv", "file,label", "xxyy"), listed(tmp_path / "b.csv", "file,label", "yy"))
    assert (labels_of(source), checks(source)) == (list("yyyy"), ["conflicts"])


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ("012", "012", []),
        ("01234", "13", []),
        ("012", "34", []),
        ("012", "123", ["join"]),
        ("012", "01", ["join"]),
        ("abc", "012", ["join"]),
        ("01ab", "01", []),
    ],
)
def test_classes_that_each_part_numbers_for_itself_are_refused(tmp_path, ours, theirs, expected):
    files = listed(tmp_path / "a.csv", "file,label", ours), listed(tmp_path / "b.csv", "file,label", theirs, 10)
    assert checks(join(*files)) == expected


def test_tags_meet_by_name(tmp_path):
    first = listed(tmp_path / "a.csv", "file,tags", ["sea|sky", "sky"])
    source = join(first, listed(tmp_path / "b.csv", "file,tags", ["boat|sea"], 10), wanted="tags")
    assert source.label_names == ("boat", "sea", "sky")
    assert source.targets["tags"].astype(int).tolist() == [[0, 1, 1], [0, 0, 1], [1, 1, 0]]
    columns = listed(tmp_path / "c.csv", "file,sea,sky", ["1,0", "0,1"], 20)
    assert checks(join(columns, tmp_path / "b.csv", wanted="tags")) == ["incomplete"]


def test_numbers_meet_by_column_and_in_one_unit(tmp_path):
    def beside_the_first(header, cells):
        first = listed(tmp_path / "a.csv", "file,width,mass", ["1,2 kg", "3,4 kg"])
        return join(first, listed(tmp_path / "b.csv", header, cells, 10), wanted="values", label_column="2,3")

    source = beside_the_first("file,mass,width", ["5,6"])
    assert (source.label_names, source.targets["values"].tolist()) == (("width", "mass"), [[1, 2], [3, 4], [6, 5]])
    assert checks(beside_the_first("file,mass,width", ["5000,6"])) == ["outliers"]
    with pytest.raises(DataError, match=r"in kg in .*, but in g in"):
        beside_the_first("file,mass,width", ["5 g,6"])
    with pytest.raises(DataError, match="has 'mass', 'depth'"):
        beside_the_first("file,mass,depth", ["5,6"])


def test_coco_and_voc_keep_their_boxes(tmp_path):
    for at, name in enumerate(("coco/0.png", "voc/1.png")):
        write(tmp_path / name, encode(pixels(at, 100, 200), "PNG"))
    boxes = [(0, 1, [20, 10, 40, 30]), (0, 2, [0, 0, 100, 50])]
    first = write(tmp_path / "coco/boxes.json", coco(["0.png"], boxes, ((1, "dog"), (2, "cat"))))
    corners = "<xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>60</ymax>"
    objects = "".join(f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>" for name in ("ant", "dog"))
    write(tmp_path / "voc/1.xml", f"<annotation><filename>1.png</filename>{objects}</annotation>")
    source = join(first, tmp_path / "voc", wanted="boxes")
    alone = [join(path, wanted="boxes") for path in (first, tmp_path / "voc")]
    assert [source.label_names[label] for label in source.boxes.labels] == ["dog", "cat", "ant", "dog"]
    np.testing.assert_array_equal(source.boxes.corners, np.concatenate([each.boxes.corners for each in alone]))
    assert (source.boxes.offsets.tolist(), source.sizes.tolist()) == ([0, 2, 4], [[100, 200]] * 2)
    with pytest.raises(DataError, match=r"has boxes, but .* has labels"):
        join(first, listed(tmp_path / "a.csv", "file,label", "xy"))


@pytest.mark.parametrize("cached", [False, True])
def test_masks_of_other_codings_meet_by_name(tmp_path, cached):
    drawn = [classes(number) for number in range(3)]
    images = [encode(100 * mask, "PNG") for mask in drawn]
    ids = paired(tmp_path / "a", [saved(drawn[0])], images[:1], table={0: "ground", 1: "car", 2: "tree"})
    others = paired(tmp_path / "b", [saved(drawn[1])], images[1:2], table={0: "ground", 1: "tree", 2: "bus"})
    by_colour = dict(zip(map(value_of, COLOURS), ("car", "ground", "bus"), strict=True))
    colours = paired(tmp_path / "c", [saved(COLOURS[drawn[2]])], images[2:], table=by_colour)
    source = join_parts([Part("a", ids), Part("b", others), Part("c", colours)], ReadOptions(wanted="masks"))
    assert (source.label_names, source.target.values) == (("ground", "car", "tree", "bus"), (0, 1, 2, 3))

    masks = with_classes(source, ("bus", "tree", "ground"), drop_others=True).take(np.array([2, 0, 1])).target
    expected = [np.array(own)[drawn[at]] for at, own in ((2, [-1, 2, 0]), (0, [2, -1, 1]), (1, [2, 1, 0]))]
    np.testing.assert_array_equal([masks.read(example) for example in range(3)], expected)
    np.testing.assert_array_equal(
        [row["masks"] for row in tf.data.Dataset.range(3).map(masks.reader(cached))], expected
    )
    assert masks.counts().tolist() == np.bincount(np.ravel(expected) + 1)[1:].tolist()


def test_masks_without_names_that_are_coded_otherwise_are_refused(tmp_path):
    parts = [
        Part(str(white), paired(tmp_path / str(white), [saved(white * classes(at, 2))], [encode(100 * classes(at, 2))]))
        for at, white in enumerate((1, 255))
    ]
    assert checks(join_parts(parts, ReadOptions(wanted="masks"))) == ["join"]
