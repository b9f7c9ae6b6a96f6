"""Nothing that scores a run is related to what it trained on."""

import json
import shutil

import numpy as np
import pytest
from runs import train
from sample_files import encode, pixels, table, write

import tapewright
from tapewright import UsageError
from tapewright.assembly.job import prepare_job
from tapewright.data.errors import DataError

pytestmark = pytest.mark.usefixtures("no_report")


def photos(folder, names, seed_of=lambda number: number):
    for number, name in enumerate(names):
        write(folder / name, encode(pixels(seed_of(number)), "PNG"))
    return folder


def numbered(count, first=0):
    return [f"{'ab'[number % 2]}/{number}.png" for number in range(first, first + count)]


def sides(data, **settings):
    job = prepare_job(tapewright.Config(train_data=data, image_size=12, **settings))
    return [[side.where(row).rpartition("/")[2] for row in range(len(side))] for side in job.data.splits.values()]


def shared(names, key=lambda name: name.partition("_")[0]):
    return set(map(key, names[0])) & set(map(key, names[1]))


def evaluate(run, **settings):
    return tapewright.evaluate(model_dir=run, trust_code=True, **settings)


@pytest.mark.parametrize("split", [{"val_fraction": 0.2}, {"folds": 5, "fold": 1}])
def test_copies_stay_on_one_side_unless_that_is_accepted(tmp_path, split):
    photos(tmp_path, [f"{'ab'[n // 3 % 2]}/{n // 3}_{n % 3}.png" for n in range(90)], lambda number: number // 3)
    names = sides(tmp_path, **split)
    assert (len(names[1]), shared(names)) == (18, set())
    assert shared(sides(tmp_path, accept="overlap", **split))


@pytest.mark.parametrize(
    ("word", "pattern", "is_kept"),
    [("patient", "auto", True), ("patient", "none", False), ("cow", "auto", False), ("cow", r"(cow\d+)_", True)],
)
def test_the_names_of_files_keep_a_subject_on_one_side(tmp_path, word, pattern, is_kept):
    photos(tmp_path, [f"{'ab'[n % 2]}/{word}{n // 4}_{n % 4}.png" for n in range(80)])
    names = sides(tmp_path, group_pattern=pattern)
    assert (len(names[1]), not shared(names)) == (8, is_kept)


def test_people_who_are_the_classes_are_on_both_sides(tmp_path):
    photos(tmp_path, [f"person{n % 4}/{n}.png" for n in range(40)])
    job = prepare_job(tapewright.Config(train_data=tmp_path))
    assert sorted(job.data.val.labels) == [0, 1, 2, 3]


def test_copies_of_one_image_give_no_score(tmp_path):
    photos(tmp_path, numbered(12), lambda number: 0)
    assert [len(side) for side in sides(tmp_path)] == [12]
    with pytest.raises(DataError, match=r"leaves none for validation.*--accept=overlap"):
        sides(tmp_path, val_fraction=0.2)


def test_near_copies_among_grey_arrays_stay_on_one_side(tmp_path):
    images = np.stack([pixels(n // 2)[..., 0] // 2 + 9 * (n % 2) for n in range(80)])
    np.savez(tmp_path / "data.npz", images=images, labels=np.arange(80) // 40)
    held_out = prepare_job(tapewright.Config(train_data=tmp_path / "data.npz")).data.val.image_ids
    assert (len(held_out), len(set(held_out // 2))) == (8, 4)


def test_rare_tags_do_not_shrink_the_hold_out(tmp_path):
    photos(tmp_path, [f"{n}.png" for n in range(60)])
    rows = [(f"{n}.png", "common" + f"|own{n}" * (n >= 10)) for n in range(60)]
    data = write(tmp_path / "tags.csv", table("file,tags", rows))
    assert len(sides(data, task="multilabel", val_fraction=0.3)[1]) == 18


def test_validation_data_is_scored_without_what_training_has(tmp_path):
    data = {"train_data": photos(tmp_path / "one", numbered(16))}
    data["val_data"] = photos(tmp_path / "other", numbered(10, 100), lambda number: 12 + number)
    result = train(tmp_path / "run", train_for=1, **data)
    scored = evaluate(tmp_path / "run")
    assert (scored.examples, scored.trained_on, scored.loss) == (6, 0, pytest.approx(result.val["loss"], rel=1e-5))
    everything = evaluate(tmp_path / "run", accept="overlap")
    assert (everything.examples, everything.trained_on) == (10, 4)
    with pytest.raises(UsageError, match=r"(?s)all validation images are training images.*--accept=overlap"):
        sides(data["train_data"], val_data=shutil.copytree(data["train_data"], tmp_path / "copy"))


def test_a_pattern_must_match_in_training_and_need_not_elsewhere(tmp_path):
    data = photos(tmp_path / "one", [f"{'ab'[n % 2]}/cow{n // 2}_{n}.png" for n in range(20)])
    other = photos(tmp_path / "other", numbered(4), lambda number: 50 + number)
    assert len(sides(data, val_data=other, group_pattern=r"(cow\d+)")[1]) == 4
    with pytest.raises(DataError, match="found in no image's path"):
        sides(data, group_pattern="(pig)")


def test_a_stray_image_is_not_the_whole_hold_out(tmp_path):
    photos(tmp_path, [f"{'ab'[n % 2]}/patient{n // 30}_{n}.png" for n in range(121)])
    names = sides(tmp_path)
    assert (len(names[1]), shared(names)) == (31, set())


def test_a_pack_keeps_the_groups_of_its_paths(tmp_path):
    photos(tmp_path / "data", [f"{'ab'[n % 2]}/patient{n // 4}_{n}.png" for n in range(80)])
    tapewright.pack(train_data=tmp_path / "data", output=tmp_path / "pack")
    val = prepare_job(tapewright.Config(train_data=tmp_path / "pack")).data.val
    patient_of = {encode(pixels(n), "PNG"): n // 4 for n in range(80)}
    assert (len(val), len({patient_of[val.images.read(image)] for image in val.image_ids.tolist()})) == (8, 2)


@pytest.mark.slow
def test_numbers_that_start_again_in_each_split_drop_no_class(tmp_path):
    def declared(name, pattern):
        names = [
            pattern.format(split=s, kind=k, n=n) for s in ("train", "val") for k in ("car", "person") for n in range(6)
        ]
        return photos(tmp_path / name, names)

    assert len(sides(declared("frames", "{split}/{kind}/frame_{n}.png"))[1]) == 12
    assert len(sides(declared("classes", "{split}/{kind}/{kind}_{n}.png"))[1]) == 12
    with pytest.raises(UsageError, match="--group_pattern=none"):
        sides(patients := declared("patients", "{split}/{kind}/patient{n}_{kind}.png"))
    assert len(sides(patients, group_pattern="none")[1]) == 12


def test_a_patient_with_one_training_image_is_found_under_another_title(tmp_path):
    photos(tmp_path, [f"{n}.png" for n in range(20)])
    rows = [(f"{n}.png", "ab"[n % 2], f"p{n if n < 18 else n - 18}") for n in range(20)]
    write(tmp_path / "one.csv", table("file,label,patient_id", rows[:12]))
    other = write(tmp_path / "other.csv", table("file,label,patient", rows[12:]))
    assert sides(tmp_path / "one.csv", val_data=other)[1] == [f"{n}.png" for n in range(12, 18)]


def test_what_the_weights_have_trained_on_is_not_scored_after_a_new_name_or_in_a_new_run(tmp_path):
    data, run = photos(tmp_path / "data", numbered(40)), tmp_path / "run"
    before = train(run, train_data=data, train_for=1, val_fraction=0.25).val["loss"]
    assert len(sides(data, init_from=run, val_fraction=0.25)[1]) == 10
    with pytest.raises(UsageError, match="have trained on most of its validation images"):
        sides(data, init_from=run, val_fraction=0.25, split_seed=1)
    photos(data, numbered(40), lambda number: (number + 2) % 40)
    after = evaluate(run)
    assert (after.examples, after.loss) == (10, pytest.approx(before, rel=1e-5))


def test_the_test_split_is_only_scored(tmp_path):
    data = photos(tmp_path / "data", [f"{'train' if n < 20 else 'test'}/{name}" for n, name in enumerate(numbered(26))])
    train(tmp_path / "run", train_data=data, train_for=2, eval_every=1)
    held_out, tested = evaluate(tmp_path / "run"), evaluate(tmp_path / "run", val_data=data)
    assert (held_out.examples, held_out.chosen_here, tested.examples, tested.chosen_here) == (2, True, 6, False)
    assert "chosen" in held_out.describe() and "chosen" not in tested.describe()


@pytest.mark.slow
def test_a_run_keeps_its_hold_out_when_the_data_grows(tmp_path):
    stack, labels, run = np.stack([pixels(n) for n in range(60)]), np.arange(60) % 2, tmp_path / "run"
    np.savez(data := tmp_path / "data.npz", images=stack[:40], labels=labels[:40])
    train(run, train_data=data, train_for=2, val_fraction=0.25, stop_after=1)
    before, sides_before = evaluate(run), dict(np.load(run / "examples.npz"))
    np.savez(data, images=stack[::-1], labels=labels[::-1])
    after = evaluate(run)
    assert (after.examples, after.loss) == (10, pytest.approx(before.loss, rel=1e-5))
    with pytest.raises(UsageError, match=r"--train_data: other examples .* added"):
        tapewright.train(model_dir=run, trust_code=True)
    tapewright.train(model_dir=run, trust_code=True, allow_change=True)
    sides_now = np.load(run / "examples.npz")
    for side in ("train", "val"):
        assert set(sides_before[f"{side}/images/contents"]) < set(sides_now[f"{side}/images/contents"])
    assert json.loads((run / "config.json").read_text())["format"] == 2


def test_a_resume_names_the_image_that_was_rewritten_at_its_size(tmp_path):
    def save(name, seed):
        write(tmp_path / "data" / name.replace("png", "bmp"), encode(pixels(seed), "BMP"))

    for seed, name in enumerate(numbered(16)):
        save(name, seed)
    train(tmp_path / "run", train_data=tmp_path / "data", train_for=1, val_fraction=0)
    save("b/5.png", 99)
    with pytest.raises(UsageError, match=r"1 rewritten, such as b/5\.bmp"):
        tapewright.train(model_dir=tmp_path / "run", trust_code=True)
