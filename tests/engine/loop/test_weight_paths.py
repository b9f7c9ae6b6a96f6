from types import SimpleNamespace

import keras
import pytest
import toy

from tapewright.engine import Keeper, SetupError
from tapewright.engine.loop.checkpoints import Saved
from tapewright.engine.loop.weight_paths import check_paths


def check(stored, built):
    model = SimpleNamespace(weights=[SimpleNamespace(path=f"net/{layer}/kernel") for layer in built.split()])
    check_paths(Saved(7, {}, {"weights": [f"net/{layer}/kernel" for layer in stored.split()]} if stored else {}), model)


@pytest.mark.parametrize(
    ("stored", "built"),
    [
        ("left right head", "right left head"),
        ("block_1 block_2", "block_2 block_1"),
        ("dense left right", "dense_4 right left"),
        ("left right head", "right left top"),
    ],
)
def test_layers_that_changed_places_are_refused(stored, built):
    with pytest.raises(SetupError, match=r"step 7 .* another order: the model has net/(right|block_2)/kernel where"):
        check(stored, built)


def test_a_new_name_is_pointed_out(caplog):
    check("dense body head", "dense_1 trunk head")
    assert "the model has net/trunk/kernel where the checkpoint has net/body/kernel" in caplog.text


@pytest.mark.parametrize(("stored", "built"), [("a b", "a b"), ("dense dense_1", "dense_1 dense_2"), ("", "b a")])
def test_other_automatic_numbers_and_checkpoints_without_paths_pass_in_silence(stored, built, caplog):
    check(stored, built)
    assert caplog.text == ""


def test_a_resume_that_is_refused_assigns_nothing(tmp_path):
    def replicas(names):
        return toy.make_replicas(keras.Sequential([keras.Input((3,)), *(keras.layers.Dense(3, name=n) for n in names)]))

    Keeper(tmp_path, replicas("ab")).save_latest({})
    swapped = replicas("ba")
    before = toy.values(swapped.first.model)
    with pytest.raises(SetupError, match="another order"):
        Keeper(tmp_path, swapped).resume()
    assert toy.distance(toy.values(swapped.first.model), before) == 0
