"""Masks follow their images through transforms, caches, the hold-out and packs."""

import numpy as np
import pytest
import tensorflow as tf
from mask_files import COLOURS, SIZE, classes, paired, part_of, saved
from PIL import Image
from sample_files import encode, read

from tapewright.assembly.datasets.identity import differences, identity, side_of
from tapewright.data import survey, synthetic
from tapewright.data.classes import choose_classes, with_classes
from tapewright.data.errors import DataError
from tapewright.data.pack import write_shards
from tapewright.data.pipeline import cache, order
from tapewright.data.pipeline.disk_cache import on_disk
from tapewright.data.pipeline.stream import Stream
from tapewright.data.split import held_out
from tapewright.data.targets import Warp, warped
from tapewright.data.targets.masks import IGNORED
from tapewright.data.transforms import Transform
from tapewright.data.transforms.crops import Fitted, ResizedCrop
from tapewright.data.transforms.dense import Zoomed, largest_size
from tapewright.data.transforms.geometry import GREY
from tapewright.data.transforms.letterbox import ScaledCrop
from tapewright.data.transforms.rotation import Turn
from tapewright.tasks.drawing import mask_colours, painted, sheet
from tapewright.tasks.presentation import Marks

COUNT = 4
NOISE = np.random.default_rng(0).integers(0, 9, (30, 42), np.int16)
slow = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    return paired(tmp_path, [saved(7 * classes(number)) for number in range(COUNT)])


def moved(*warps):
    return warped({"masks": tf.constant(NOISE)}, *warps)["masks"].numpy()


def nearest(mask, size):
    places = ((2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(mask.shape, size, strict=True))
    return mask[np.ix_(*places)]


@pytest.mark.parametrize("size", [(30, 42), (15, 21), (20, 28), (11, 97)])
def test_a_resize_takes_the_class_under_each_centre(size):
    np.testing.assert_array_equal(moved(Warp(size)), nearest(NOISE, size))


def test_warps_in_turn_equal_a_crop_a_mirror_a_padding_and_a_turn():
    crop = Warp((10, 10), tf.constant([5 / 30, 7 / 42, 25 / 30, 27 / 42]), flipped=tf.constant(True))
    padding = Warp((16, 16), start=tf.constant([2 / 16, 5 / 16]), extent=10 / 16)
    wanted = np.pad(NOISE[5:25, 7:27][1::2, 1::2][:, ::-1], [(2, 4), (5, 1)], constant_values=IGNORED)
    np.testing.assert_array_equal(moved(crop, padding), wanted)
    turn = Warp((16, 16), matrix=[0.0, -1.0, 0.0, 1.0, 0.0, 0.0])
    np.testing.assert_array_equal(moved(crop, padding, turn), np.rot90(wanted))


@pytest.mark.parametrize("cached", [False, pytest.param(True, marks=slow)])
@pytest.mark.parametrize(
    "transform",
    [
        Zoomed((40, 40), SIZE, jitter=0),
        Zoomed((24, 40), zoom=(0.6, 2), jitter=0, shrink_to=24),
        pytest.param(Zoomed((14, 18), SIZE, jitter=0), marks=slow),
        Fitted((40, 40), flip=True, mode="pad"),
        pytest.param(ResizedCrop((40, 40), 0.5, canvas=56), marks=slow),
        pytest.param(ScaledCrop((40, 40), crop=False), marks=slow),
        pytest.param(Turn((40, 40)), marks=slow),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_a_mask_lies_on_its_image_and_padding_is_ignored(tmp_path, transform, cached):
    """Each pixel is a class of its own, and its red and green say where it is."""
    rows, columns = np.indices(SIZE)
    image = encode(np.dstack([8 * rows, 5 * columns, 0 * rows]).astype(np.uint8), "PNG")
    ids = rows * SIZE[1] + columns
    source = paired(tmp_path, [saved(np.uint16(ids))], [image], table={at: str(at) for at in range(ids.size)})
    held = cache.in_memory(source, transform, 1, 2**22) if cached else None
    part = part_of(Stream(source, transform, order.shuffled(1, 0), cache=held), 16)
    canvas = transform.fix_target(source.target).canvas or SIZE
    coarser = 0 if canvas == SIZE else SIZE[1] / canvas[1] / 2  # Half a pixel of a canvas that the mask is shrunk to.
    for shown, mask in zip(part["image"], part["masks"], strict=True):
        is_inner = np.isin(mask, ids[3:-3, 3:-3]) & (shown[..., 2] == 0)  # Edges are blended with the padding.
        misses = (shown[..., :2] / [8, 5] - np.dstack(np.divmod(mask, SIZE[1])))[is_inner]
        assert is_inner.mean() > 0.25
        # The nearest pixel is up to 0.5 away. A shift by half of one makes that 1.
        assert np.abs(misses).max() < 0.85 + coarser
        assert np.abs(misses.mean(0)).max() < 0.3 or not coarser
        assert (shown[mask == IGNORED] == GREY).all()
    assert len({mask.tobytes() for mask in part["masks"]}) > 1


def test_a_mask_lies_on_a_jpeg_that_is_decoded_at_a_smaller_scale(tmp_path):
    rows, columns = np.indices((723, 965))
    ids = np.uint8((rows > 300) ^ (columns > 600))
    image, transform = encode(np.dstack([200 * ids] * 3), "JPEG"), Zoomed((48, 64), ids.shape, jitter=0)
    part = part_of(Stream(paired(tmp_path, [saved(ids)], [image]), transform, order.in_order(1)), 4)
    assert transform.decoded(image)[0].shape[:2] == (362, 483)
    misses = np.abs(part["image"][..., 0] - 200.0 * part["masks"])[part["masks"] != IGNORED]
    assert np.mean(misses > 150) < 0.003  # A shift by one pixel would give ten times that.


def test_a_large_image_is_cropped_at_its_own_scale_and_only_its_light_changes(tmp_path):
    rows, columns = np.indices((60, 90), np.uint8)
    image = encode(np.dstack([rows, columns, rows]) + 80, "PNG")
    source = paired(tmp_path, [saved(rows // 4)], [image])
    plain, relit = (
        part_of(Stream(source, Zoomed((16, 24), None, (1, 1), False, jitter), order.in_order(1)), 8)
        for jitter in (0, 0.2)
    )
    places = plain["image"][..., :2] - 80
    corners = places[:, :1, :1]
    np.testing.assert_array_equal(places - corners, [np.dstack(np.indices((16, 24)))] * 8)
    np.testing.assert_array_equal(plain["masks"], places[..., 0] // 4)
    np.testing.assert_array_equal(relit["masks"], plain["masks"])
    assert len(np.unique(corners, axis=0)) == 8
    assert 2 < np.abs(relit["image"] - plain["image"].astype(int)).mean() < 25


@pytest.mark.slow
def test_caches_change_no_pixel(source, tmp_path):
    transform = Zoomed((16, 24), largest_size(source.sizes))
    source = source.take(np.array([3, 1, 1]))
    caches = (None, cache.in_memory(source, transform, 1, 2**22), on_disk(source, transform, 1, tmp_path / "cache"))
    plain, *cached = (part_of(Stream(source, transform, order.shuffled(3, 0), cache=held), 6) for held in caches)
    np.testing.assert_equal(cached, [plain] * 2)
    assert cache.estimated_bytes(source, transform) == (2 * 3 + 3) * 24 * 36  # Two images, and three masks.


def test_a_mask_keeps_its_size_when_only_its_image_is_shrunk(source):
    example = Stream(source, Transform(shrink_to=16), order.in_order(COUNT)).example(2)
    assert example["image"].shape == (16, 24, 3)
    np.testing.assert_array_equal(example["masks"], classes(2))


@pytest.mark.parametrize("cached", [False, True])
def test_a_mask_that_is_rewritten_while_in_use_is_named(source, tmp_path, cached):
    (tmp_path / "masks" / "2.png").write_bytes(saved(classes()))
    assert [problem.where for problem in survey.survey(source, 1).problems] == [str(tmp_path / "masks" / "2.png")]
    held = cache.in_memory(source, Transform(), 1, 2**22) if cached else None
    with pytest.raises(DataError, match=r"masks/2\.png: the mask was rewritten"):
        stream = Stream(source, Transform(), order.in_order(COUNT), cache=held)
        part_of(stream, COUNT)
        stream.bad.check()


def test_a_resume_notices_a_rewritten_mask_or_table(tmp_path):
    def stored(last, names="abc"):
        source = paired(tmp_path, [saved(classes()), saved(classes(last))], table=dict(enumerate(names)))
        source = with_classes(source, "abc", drop_others=False)
        return identity(source, source.images.fingerprint()), side_of(source, source.images.fingerprint())

    before, same, rewritten, renamed = stored(1), stored(1), stored(2), stored(1, "acb")
    assert rewritten[0] != before[0] == same[0] != renamed[0]
    assert differences(before[1], rewritten[1]) == "1 relabelled, such as 1.png"


def test_the_hold_out_keeps_a_rare_class_on_both_sides(tmp_path):
    source = paired(tmp_path, [saved(classes(number, 3 if number < 4 else 2)) for number in range(24)])
    for seed in range(8):
        assert held_out(source, 0.25, seed, stratify=source.target.strata(24))[:4].sum() == 1


def test_other_classes_than_the_chosen_are_ignored(source):
    target = with_classes(source, ("14", "0"), drop_others=True).target
    assert target.values == (14, 0)
    np.testing.assert_array_equal(target.read(1), np.array([1, IGNORED, 0])[classes(1)])
    with pytest.raises(DataError, match=r"leaves out '0'.*--ignore_label=0"):
        choose_classes(source, ("7", "14"))
    assert choose_classes(source.with_target(source.target.ignoring(0)), ("14", "7")) == ("14", "7")


@pytest.mark.parametrize("short_side", [0, 20])
def test_a_pack_keeps_the_masks_and_their_own_values(tmp_path, short_side):
    source = paired(tmp_path, [saved(COLOURS[classes()])] * 2, ignore="#ffffff")
    write_shards(source, tmp_path / "pack", short_side=short_side)
    packed, size = read(tmp_path / "pack", wanted="masks"), (20, 30) if short_side else SIZE
    wanted = nearest(np.array([0, 1, IGNORED])[classes()], size)
    assert (packed.label_names, packed.sizes.tolist()) == (("#3c1098", "#e2a929"), [[*size]] * 2)
    assert (packed.target.values, packed.target.in_colour) == (source.target.values, True)
    np.testing.assert_array_equal(Stream(packed, Transform(), order.in_order(2)).example(1)["masks"], wanted)
    np.testing.assert_array_equal(packed.target.counts(), 2 * np.bincount(wanted[wanted >= 0]))
    assert read(tmp_path / "pack", wanted="masks", ignore_label="#3c1098").label_names == ("#e2a929",)


def test_generated_masks_cover_the_bright_shapes():
    source = synthetic.masked_shapes(SIZE, "val")
    masks = np.stack([source.target.read(example) for example in range(len(source))])
    np.testing.assert_array_equal((source.images.pixels.min(-1) >= 130)[masks >= 0], masks[masks >= 0] > 0)
    assert source.target.counts().all()
    assert len(np.unique(np.sum(masks == IGNORED, (1, 2)))) > 1


def test_a_drawing_tints_each_class_and_hatches_what_is_ignored():
    pixels, mask = np.zeros((16, 32, 3), np.uint8), np.int16([[1, 25], [0, IGNORED]])
    drawn = painted(pixels, mask, opacity=1)
    np.testing.assert_array_equal([drawn[0, 0], drawn[0, -1], drawn[-1, 0]], mask_colours(26)[[1, 25, 0]])
    assert np.unique(drawn[8:, 16:]).tolist() == [0, 255]
    assert len(np.unique(mask_colours(150), axis=0)) == 150
    page = sheet([(pixels, Marks("", mask=mask, mask_classes=["road", "sky"]))])
    tinted = Image.fromarray(painted(pixels, mask)).getpixel((0, 0))
    assert {tinted, tuple(mask_colours(2)[1])} <= {colour for _, colour in page.getcolors(2**16)}
