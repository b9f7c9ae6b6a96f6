"""What can be checked of the GPU and cluster paths without either."""

from types import SimpleNamespace

import pytest
import tensorflow as tf
import toy

from tapewright.assembly.network import devices
from tapewright.engine import Keeper, SetupError, Split, open_hardware
from tapewright.engine.devices import hardware
from tapewright.engine.devices.cluster import resolve_cluster
from tapewright.engine.step import memory
from tapewright.engine.step.part_setup import PartSetup


@pytest.mark.parametrize(
    ("flag", "message"), [("gpu:0", "finds 0 GPU"), ("tpu", "not one of"), ("cpu:0", "not one of")]
)
def test_a_device_that_is_not_there_is_an_error(flag, message):
    with pytest.raises(SetupError, match=message):
        open_hardware(flag)


def test_a_gpu_that_tensorflow_cannot_use_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "NVIDIA_DRIVER_GPUS", tmp_path)
    assert hardware.unusable_gpu_warning() is None
    (tmp_path / "0000:01:00.0").mkdir()
    assert "`cuda` extra" in hardware.unusable_gpu_warning()


@pytest.mark.parametrize(
    ("generations", "precision"), [((9, 8), "mixed_bfloat16"), ((8, 7), "mixed_float16"), ((6,), "float32")]
)
def test_auto_precision_follows_the_oldest_gpu(generations, precision, monkeypatch):
    monkeypatch.setattr(devices, "gpu_details", lambda: [{"compute_capability": (major, 0)} for major in generations])
    assert devices.auto_precision(SimpleNamespace(on_gpu=True, agree=list)) == precision


def test_slurm_tasks_find_each_other(monkeypatch):
    place = {"SLURM_PROCID": 2, "SLURM_STEP_NUM_TASKS": 3, "SLURM_STEP_TASKS_PER_NODE": "2,1", "TAPEWRIGHT_PORT": 7000}
    for name, value in {**place, "SLURM_STEP_NODELIST": "node[08-09]"}.items():
        monkeypatch.setenv(name, str(value))
    resolver = resolve_cluster("slurm", gpus=4)
    assert resolver.cluster_spec().as_dict() == {"worker": ["node08:7000", "node08:7001", "node09:7000"]}
    assert (resolver.task_id, resolver.num_accelerators()) == (2, {"GPU": 4})


def test_slurm_hosts_keep_their_order(monkeypatch):
    place = {"SLURM_PROCID": 0, "SLURM_STEP_TASKS_PER_NODE": "1(x2),2", "SLURM_STEP_NODELIST": "gpu[9-10],big"}
    for name, value in place.items():
        monkeypatch.setenv(name, str(value))
    workers = resolve_cluster("slurm", gpus=1).cluster_spec().as_dict()["worker"]
    assert workers == ["gpu9:8888", "gpu10:8888", "big:8888", "big:8889"]


def test_checkpoints_refuse_a_url():
    with pytest.raises(SetupError, match="local folder"):
        Keeper("gs://bucket/run", toy.make_replicas())


def test_the_largest_part_of_whole_groups_that_fits_is_chosen():
    two = open_hardware("cpu:2")
    assert memory.largest_split(96, two, 1, lambda size: size <= 20) == Split(96, 2, 3)
    assert memory.largest_split(96, two, 12, lambda size: size <= 20) == Split(96, 2, 4)
    with pytest.raises(SetupError, match="Not even one"):
        memory.largest_split(96, two, 1, lambda size: False)
    with pytest.raises(SetupError, match=r"One group of 24 examples does not fit.*`norm_size`"):
        memory.largest_split(96, two, 24, lambda size: size <= 20)


def fits(prepare, *more_specs):
    spec = (tf.TensorSpec([64, toy.FEATURES]), tf.TensorSpec([64], tf.int32), *more_specs)
    objective, replicas = toy.CrossEntropy(), toy.make_replicas()
    objective.prepare = lambda batch, *_: (prepare(batch[0]), batch[1])
    setup = PartSetup(replicas.network, replicas.layout, objective, spec, spec, Split(64), 32, xla=False)
    return memory.runs_in_memory(replicas, setup)


def test_a_trial_part_tells_whether_it_fits():
    def exhausted(x):
        raise MemoryError

    assert fits(tf.identity)
    assert not fits(lambda x: tf.ensure_shape(tf.numpy_function(exhausted, [x], x.dtype), x.shape))


@pytest.mark.slow  # The allocator waits for 10 seconds before it gives up.
def test_a_trial_part_whose_batch_cannot_be_allocated_does_not_fit():
    assert not fits(tf.identity, tf.TensorSpec([64, 2**20, 2**20]))
