"""Finds the other machines of a run, through TensorFlow's resolvers."""

import os

import tensorflow as tf
from tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver import expand_hostlist, expand_tasks_per_node

from ..errors import SetupError

resolvers = tf.distribute.cluster_resolver

DEFAULT_SLURM_PORT = 8888


def resolve_cluster(cluster: str, gpus: int) -> tf.distribute.cluster_resolver.ClusterResolver | None:
    """Returns the cluster's resolver, or None for a single process. Refuses a task that would train alone."""
    if cluster == "none":
        _refuse_siblings()
        return None
    try:
        found = _from_slurm() if cluster == "slurm" else resolvers.TFConfigClusterResolver()
        spec, job, task = found.cluster_spec(), found.task_type, found.task_id
    except (KeyError, ValueError, RuntimeError, TypeError, AttributeError) as error:
        cause = f"The environment does not describe a {cluster} cluster ({error})."
        raise SetupError(cause, topic="cluster") from error
    if job not in ("chief", "worker") or job not in spec.jobs or task not in spec.task_indices(job):
        raise SetupError(
            "This process is not a chief or worker of a cluster. TF_CONFIG looks like "
            '{"cluster": {"worker": ["a:8888", "b:8888"]}, "task": {"type": "worker", "index": 0}}.',
            topic="cluster",
        )
    return resolvers.SimpleClusterResolver(
        spec, task_type=job, task_id=task, num_accelerators={"GPU": gpus}, rpc_layer=found.rpc_layer or "grpc"
    )


def _from_slurm() -> tf.distribute.cluster_resolver.ClusterResolver:
    """Reads Slurm's variables. TensorFlow's resolver sorts hosts as text, and puts rank 0 of `gpu[9-10]` on gpu10."""
    hosts = expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
    counts = expand_tasks_per_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
    port = int(os.environ.get("TAPEWRIGHT_PORT", DEFAULT_SLURM_PORT))
    addresses = [f"{host}:{port + task}" for host, count in zip(hosts, counts, strict=True) for task in range(count)]
    return resolvers.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": addresses}), task_type="worker", task_id=int(os.environ["SLURM_PROCID"])
    )


def _refuse_siblings() -> None:
    try:
        spec = resolvers.TFConfigClusterResolver().cluster_spec()
        configured = sum(spec.num_tasks(job) for job in spec.jobs)
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"TF_CONFIG cannot be read ({error}). Correct it or unset it.") from error
    slurm = os.environ.get("SLURM_STEP_NUM_TASKS", "")
    for tasks, cluster in ((configured, "tf_config"), (int(slurm) if slurm.isdigit() else 1, "slurm")):
        if tasks > 1:
            raise SetupError(
                f"This is one of {tasks} tasks, and each would train alone.",
                f"Open the hardware with cluster={cluster!r} to train together, or start a single task.",
                topic="siblings",
                choices=[cluster],
            )
