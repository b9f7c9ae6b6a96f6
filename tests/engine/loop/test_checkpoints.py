"""The rules of one folder of checkpoints. Each `CheckpointFolder` that is made stands for a new process."""

import os
from pathlib import Path

import pytest
import tensorflow as tf

from tapewright.engine.errors import SaveError
from tapewright.engine.loop.checkpoints import CheckpointFolder


class Killed(BaseException):
    pass


def save(path, *steps, keep=3, value=None):
    """Each checkpoint holds its step, or `value`, in its weight and in its note."""
    folder, weight = path if isinstance(path, CheckpointFolder) else CheckpointFolder(path, keep), tf.Variable([0] * 99)
    for step in steps:
        weight.assign([value or step] * 99)
        folder.save(step, {"model": [weight]}, {"value": value or step})
    return folder


def newest(folder):
    """The step and the value that a resume would get, and its warnings."""
    warnings = []
    saved = folder.newest_good(warnings.append)
    assert set(saved.groups["model"][0]) == {saved.note["value"]}
    return saved.step, saved.note["value"], len(warnings)


def files(path):
    return {entry.name.split(".")[0] for entry in path.iterdir()}


def flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize("name", ["plain", "run[1]*"])
def test_the_newest_are_kept_whoever_wrote_them(name, tmp_path):
    path = tmp_path / name
    assert CheckpointFolder(path).newest_good(pytest.fail) is None
    save(path, 8, 9, 10)
    folder = save(path, 11)
    assert folder.steps() == folder.listed_steps() == [9, 10, 11] and newest(folder) == (11, 11, 0)
    save(path, 12, keep=1)
    assert files(path) == {"checkpoint", "ckpt-12"}


DAMAGES = {
    "a flipped byte": ("ckpt-3.data*", flip_a_byte),
    "a short file": ("ckpt-3.data*", lambda file: os.truncate(file, 100)),
    "no data": ("ckpt-3.data*", Path.unlink),
    "a short index": ("ckpt-3.index", lambda file: os.truncate(file, 30)),
    "no index": ("ckpt-3.index", Path.unlink),
}


@pytest.mark.parametrize("name", DAMAGES)
def test_a_damaged_checkpoint_is_passed_over_then_set_aside_and_takes_no_good_ones_place(name, tmp_path):
    pattern, damage = DAMAGES[name]
    save(tmp_path, 1, 2, 3)
    damage(next(tmp_path.glob(pattern)))
    before, folder = sorted(tmp_path.iterdir()), CheckpointFolder(tmp_path, 3)
    assert newest(folder) == (2, 2, 1) and sorted(tmp_path.iterdir()) == before
    assert save(folder, 4).steps() == [1, 2, 4] and files(tmp_path / "damaged") == {"ckpt-3"}


def test_the_files_count_and_not_tensorflows_list(tmp_path):
    save(tmp_path, 1, 2)
    os.truncate(tmp_path / "checkpoint", 0)
    assert newest(CheckpointFolder(tmp_path)) == (2, 2, 0)
    assert save(tmp_path, 3, keep=2).steps() == [2, 3]


def test_what_a_kill_leaves_is_cleared_and_nothing_else(tmp_path):
    save(tmp_path, 1)
    (tmp_path / "ckpt-2_temp").mkdir()
    for name in ("ckpt-2_temp/part-0.data", "ckpt-5.data-00000-of-00001", "checkpoint.tmp12ab", "comments.txt"):
        (tmp_path / name).write_text("half")
    assert newest(CheckpointFolder(tmp_path)) == (1, 1, 0)
    save(tmp_path, 3)
    assert files(tmp_path) == {"checkpoint", "ckpt-1", "ckpt-3", "comments"} and not list(tmp_path.glob("*.tmp*"))


def test_a_spare_covers_a_step_that_is_saved_again_through_any_number_of_kills(tmp_path, monkeypatch):
    def killed_between_the_two_files(*_, **__):
        (tmp_path / "ckpt-5.data-00000-of-00001").write_bytes(b"new data, under the old index or none")
        raise Killed

    save(tmp_path, 5, keep=1)
    with monkeypatch.context() as patch:
        patch.setattr(tf.train.CheckpointManager, "save", killed_between_the_two_files)
        for _ in range(3):
            folder = CheckpointFolder(tmp_path)
            assert newest(folder) == (5, 5, 0)
            with pytest.raises(Killed):
                save(folder, 5, value=6)
            assert "spare-5" in files(tmp_path)
    folder = CheckpointFolder(tmp_path)
    assert newest(folder) == (5, 5, 0)
    assert newest(save(folder, 5, value=7)) == (5, 7, 0) and "spare-5" not in files(tmp_path)


def test_the_new_checkpoint_is_on_the_disk_before_the_old_one_goes(tmp_path, monkeypatch):
    save(tmp_path, 1, keep=1)
    synced = {}
    monkeypatch.setattr(os, "fsync", lambda file: synced.update({os.fstat(file).st_ino: files(tmp_path)}))
    save(tmp_path, 2, keep=1)
    for entry in (tmp_path, *tmp_path.glob("ckpt-2.*")):
        assert {"ckpt-1", "ckpt-2"} <= synced[entry.stat().st_ino]
    assert "ckpt-1" not in files(tmp_path)


def test_a_save_that_fails_says_so_and_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    def full(*_, **__):
        (tmp_path / "ckpt-2_temp").mkdir()
        raise tf.errors.ResourceExhaustedError(None, None, "ckpt-2_temp/part; No space left on device")

    save(tmp_path, 1, keep=1)
    monkeypatch.setattr(tf.train.CheckpointManager, "save", full)
    with pytest.raises(SaveError, match=r"step 2 .*: No space left on device\."):
        save(tmp_path, 2, keep=1)
    assert files(tmp_path) == {"checkpoint", "ckpt-1"}


@pytest.mark.parametrize(("after", "left"), [(1, [1]), (3, [1, 2, 3]), (0, [1, 2, 3])])
def test_later_checkpoints_are_set_aside_unless_none_would_be_left(after, left, tmp_path):
    folder = save(tmp_path, 1, 2, 3)
    folder.set_aside_after(after)
    assert folder.steps() == folder.listed_steps() == left
    assert len(list(tmp_path.glob("damaged/*.index"))) == 3 - len(left)
