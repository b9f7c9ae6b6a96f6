"""The manifest against the programs' own signatures."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from toy import CrossEntropy, batches, make_replicas, make_step, network, slow, values

from tapewright.engine import SetupError, UpdateRule
from tapewright.engine.step.hlo import dump_stablehlo, named_variables

MLIR_TYPES = {"float32": "f32", "int32": "i32", "int64": "i64"}


class Shifted(CrossEntropy):
    """Its constant is too large for TensorFlow to inline, so it becomes an argument."""

    def __init__(self):
        self.shift = tf.constant(np.full((1000, 6), 0.25, "float32"))

    def prepare(self, batch, seed, training):
        return batch[0] + tf.gather(self.shift, batch[1]), batch[1]


def signature(path):
    line = next(line for line in path.read_text().splitlines() if "func.func" in line and "@main" in line)
    return [re.findall(r"tensor<([^>]*)>", side) for side in line.split("->")]


@pytest.mark.parametrize(
    ("policy", "rule"), [slow("float32", UpdateRule("momentum")), ("mixed_float16", UpdateRule("adam", ema_decay=0.9))]
)
def test_the_manifest_wires_the_two_programs_together(tmp_path, policy, rule):
    replicas = make_replicas(network(noisy=True, policy=policy), rule=rule)
    step = make_step(replicas, batches(2), accum=2, xla=True, objective=Shifted())
    part, update, manifest = dump_stablehlo(step, tmp_path / "new")
    assert [path.name for path in (part, update, manifest)] == ["part.mlir", "update.mlir", "manifest.json"]
    manifest = json.loads(manifest.read_text())
    assert (manifest["part_size"], manifest["parts"], manifest["parameters"]) == (16, 2, 56 + 16 + 27)

    types = {
        name: "x".join([*map(str, value["shape"]), MLIR_TYPES[value["dtype"]]])
        for name, value in manifest["values"].items()
    }
    for path in (part, update):
        names, (arguments, results) = manifest[path.stem], signature(path)
        assert [types[name] for name in names["arguments"]] == arguments
        for name, result in zip(names["results"], results, strict=True):
            assert types.setdefault(name, result) == result
    written = set(manifest["update"]["results"])
    assert {f"model/{index}" for index in range(8)} | {"logged/loss", "counters/0"} <= written
    assert ({"ema/0", "loss_scale/0"} <= written) == (policy == "mixed_float16")
    assert manifest["values"][manifest["part"]["arguments"][-1]]["mean"] == 0.25
    assert manifest["values"]["model/0"]["deviation"] == pytest.approx(replicas.first.model[0].numpy().std())
    named = {name: list(variable.shape) for name, variable in named_variables(step).items()}
    assert named == {name: manifest["values"][name]["shape"] for name in named}
    assert {name for name in written if not name.startswith("logged/")} <= set(named)


def test_the_programs_hold_no_op_of_another_dialect(tmp_path):
    """A CPU's compiler takes `mhlo.copy`, so a replay there would not notice it."""
    for path in dump_stablehlo(make_step(make_replicas(), batches(1), xla=True), tmp_path)[:2]:
        assert set(re.findall(r'%\S+ = "?(\w+)\.', path.read_text())) == {"stablehlo"}


def test_dumping_does_not_change_the_training_that_follows(tmp_path):
    dumped, untouched = (make_step(make_replicas(), batches(2), xla=True) for _ in range(2))
    dump_stablehlo(dumped, tmp_path)
    assert dumped.run(2)[0] == untouched.run(2)[0]
    np.testing.assert_equal(values(dumped.replicas.first.model), values(untouched.replicas.first.model))


def test_a_step_without_xla_is_refused_and_nothing_is_written(tmp_path):
    with pytest.raises(SetupError, match="Only a step that XLA compiles"):
        dump_stablehlo(make_step(make_replicas(), batches(1)), tmp_path / "hlo")
    assert not (tmp_path / "hlo").exists()
