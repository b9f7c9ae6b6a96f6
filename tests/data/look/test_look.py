import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance
from sample_files import read, write

from tapewright.data.fingerprint import Fingerprint, rows_in
from tapewright.data.images.pillow import Conversion
from tapewright.data.io.memo import remembered
from tapewright.data.look import traits
from tapewright.data.look.components import components
from tapewright.data.look.file_names import by_convention, by_pattern
from tapewright.data.look.related import overlap, related

LOOKING = traits.Looking(Conversion(), 1)
EDITS = {
    "shrunk": lambda image: image.resize((70, 52)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.rotate(90, expand=True),
    "grey": lambda image: image.convert("L"),
    "trimmed": lambda image: image.crop((1, 1, 127, 95)),
}


def scene(number):
    coarse = np.random.default_rng(number).integers(0, 220, (5, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((128, 96), Image.Resampling.BICUBIC)


def save(path, image, quality=90):
    content = io.BytesIO()
    image.save(content, "JPEG", quality=quality)
    write(path, content.getvalue())


def groups_by_name(folder):
    source = read(folder)
    found = related(traits.traits_of(source, None, LOOKING)[0], source.labels)
    return {source.where(row).rpartition("/")[2]: group for row, group in enumerate(found.groups.tolist())}


def partition(keys):
    """Rows that share a key with another; 0 is shared with none."""
    rows = (np.flatnonzero(keys == key).tolist() for key in set(keys.tolist()) - {0})
    return sorted(each for each in rows if len(each) > 1)


@given(st.integers(1, 12).flatmap(lambda n: st.tuples(st.just(n), st.lists(st.tuples(*[st.integers(0, n - 1)] * 2)))))
def test_components_are_those_of_the_transitive_closure(graph):
    count, pairs = graph
    reaches = np.eye(count)
    for one, other in pairs:
        reaches[one, other] = reaches[other, one] = 1
    expected = (np.linalg.matrix_power(reaches, count) > 0).argmax(1)
    np.testing.assert_array_equal(components(count, np.array(pairs, np.int64).reshape(-1, 2)), expected)


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)))
def test_rows_are_found_as_a_list_finds_them(wanted, among):
    expected = [among.index(value) if value in among else -1 for value in wanted]
    assert rows_in(np.array(wanted, np.uint64), np.array(among, np.uint64)).tolist() == expected


def test_equal_images_without_names_are_told_apart_by_their_order():
    before, after = (Fingerprint.of_contents(np.array(row, np.uint64)) for row in ([50, 70, 50], [90, 50, 70, 50]))
    assert rows_in(after.names, before.names).tolist() == [-1, 0, 1, 2]


def test_an_edited_copy_joins_its_original_and_no_other_image(tmp_path):
    for number in range(40):
        save(tmp_path / "ab"[number % 2] / f"{number}.jpg", scene(number))
    for number, (name, edit) in enumerate(EDITS.items()):
        save(tmp_path / "b" / f"{name}.jpg", edit(scene(number)), quality=50)
    groups = groups_by_name(tmp_path)
    assert [groups[f"{name}.jpg"] for name in EDITS] == [groups[f"{number}.jpg"] for number in range(len(EDITS))]
    assert len(set(groups.values())) == 40


def test_plain_images_that_resemble_each_other_do_not_become_one_group(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(300):
        image, (left, top, right, bottom) = Image.new("L", (40, 40), 255), rng.integers(4, 12, 4).tolist()
        ImageDraw.Draw(image).ellipse((left, top, 40 - right, 40 - bottom), int(rng.integers(120)))
        save(tmp_path / "ab"[number % 2] / f"{number}.jpg", image)
    assert np.bincount(list(groups_by_name(tmp_path).values())).max() <= 30


def test_a_drawing_is_a_copy_only_in_its_own_colours_and_direction(tmp_path):
    def arrow(ground, ink):
        image = Image.new("RGB", (64, 48), ground)
        ImageDraw.Draw(image).polygon([(8, 24), (44, 8), (44, 40)], ink)
        return image

    left = arrow("navy", "white")
    images = {"left": left, "copy": left.resize((96, 72)), "other": arrow("maroon", "yellow")}
    for name, image in (images | {"right": EDITS["mirrored"](left)}).items():
        save(tmp_path / "a" / f"{name}.jpg", image, quality=70)
    groups = groups_by_name(tmp_path)
    assert groups["left.jpg"] == groups["copy.jpg"] and len(set(groups.values())) == 3


def test_validation_images_are_matched_with_the_training_images_that_they_copy(tmp_path):
    for number in range(6):
        save(tmp_path / "one/a" / f"{number}.jpg", scene(number))
    for name, image in (("0", scene(9)), ("1", scene(4)), ("2", EDITS["shrunk"](scene(2)))):
        save(tmp_path / "other/a" / f"{name}.jpg", image)
    assert overlap(*traits.traits_of(read(tmp_path / "one"), read(tmp_path / "other"), LOOKING)).tolist() == [
        -1,
        4,
        2,
    ]


@pytest.mark.parametrize(("copies", "is_decoded"), [(0, False), (10, True)])
def test_large_data_is_decoded_whole_only_if_a_sample_has_copies(tmp_path, monkeypatch, copies, is_decoded):
    monkeypatch.setattr(traits, "MOST_READ", 10)
    for number in range(30):
        save(tmp_path / "a" / f"{number}.jpg", scene(number % (30 - copies)), quality=60 + number)
    assert bool(traits.traits_of(read(tmp_path), None, LOOKING)[0].signatures.size) == is_decoded


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a/patient7_1.png", "b/Patient_007-x.png", "a/patient8_1.png", "a/outpatient7.png"], [[0, 1]]),
        (["a/subject1/0.png", "a/subject1/1.png", "a/subject2/0.png"], [[0, 1]]),
        ([f"a/x_jpg.rf.{'1' * 32}.jpg", f"a/x_jpg.rf.{'2' * 32}.jpg", f"b/x_jpg.rf.{'3' * 32}.jpg"], [[0, 1]]),
        (["a/1.jpg", "a/1_aug3.jpg", "a/2.jpg", "a/2.png", "b/august.jpg"], [[0, 1]]),
        (["a/walk_frame_1.jpg", "a/walk_frame_2.jpg", "a/run_frame_1.jpg"], [[0, 1]]),
        (["a/img1.jpg", "a/img1_rot15.jpg", "a/aug_0_img1.jpg", "a/img1_aug_flip.jpg", "a/img2.jpg"], [[0, 1, 2, 3]]),
        (["a/rose.jpg", "a/rose - copy.jpg", "a/plant_crop_1.jpg", "a/plant_crop_2.jpg"], [[0, 1]]),
        (["a/10_left.jpg", "a/10_right.jpg", "a/11_left.jpg"], [[0, 1]]),
        ([f"a/a_original_1.jpg_{'1' * 36}.jpg", "a/1.jpg", "a/2.jpg"], [[0, 1]]),
        ([f"a/walk_mp4-{n}_jpg.rf.{str(n) * 32}.jpg" for n in (1, 2)] + ["a/x.jpg"], [[0, 1]]),
        (["a/sub-01_t1.png", "b/sub-01_t2.png", "a/patient_A2_x.png", "a/patient_B2_x.png"], [[0, 1]]),
        (["person/person_1.jpg", "person/person_1_b.jpg", "bookcase/1.jpg", "bookcase/case1.jpg"], []),
        (["a/IMG_1.jpg", "a/IMG_2.jpg", "b/IMG_1.jpg"], []),
    ],
)
def test_the_usual_names_give_groups(names, expected):
    kinds = by_convention([f"/data/study12/{name}" for name in names])
    assert [rows for keys in kinds for rows in partition(keys)] == expected


def test_a_pattern_groups_by_its_first_capture():
    paths = ["a/cow1_x.jpg", "b/cow1_y.jpg", "a/cow2_x.jpg", "a/other.jpg"]
    assert partition(by_pattern(paths, r"(cow\d)_")) == [[0, 1]]


def test_what_is_remembered_is_computed_again_once_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("TAPEWRIGHT_CACHE", str(tmp_path))
    assert [remembered("key", lambda n=n: np.array([n]))[0] for n in (1, 2)] == [1, 1]
    next(tmp_path.rglob("*.npz")).write_bytes(b"PK")
    assert remembered("key", lambda: np.array([3]))[0] == 3
