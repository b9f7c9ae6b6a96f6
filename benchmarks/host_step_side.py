"""One side of `host_step.py`: the real step on all GPUs, in bfloat16 with XLA, on one batch that is in memory.

A recipe's step reads its own stream instead.
"""

import argparse
import inspect
import os
from typing import Any

import turns


def recipe_step(recipe: str) -> turns.Side:
    from tapewright import Config
    from tapewright.assembly.inputs.streams import training_stream
    from tapewright.assembly.job import make_step, open_job

    # The batch is given, so that it does not shrink to suit the generated data.
    job, replicas = open_job(Config(recipe=recipe, batch_size=Config(recipe=recipe).batch_size))
    stream = training_stream(job.task, job.data.train, job.intervals.train_steps * job.config.batch_size)
    return make_step(job, replicas, stream, job.intervals.schedule()).run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in {"model": str, "part_size": int, "accum_steps": int, "norm_size": int}.items():
        parser.add_argument(f"--{name}", type=kind)
    parser.add_argument("--recipe")
    flags = parser.parse_args()

    def build() -> tuple[dict[str, turns.Side], dict[str, Any]]:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        if flags.recipe:
            return {"step": recipe_step(flags.recipe)}, {"pid": os.getpid()}
        import engine_side
        import keras
        import tensorflow as tf

        from tapewright.engine import Replicas, Schedule, Split, TrainStep, UpdateRule, open_hardware
        from tapewright.models.catalog import build_model

        hardware = open_hardware("gpu")
        keras.config.set_dtype_policy("mixed_bfloat16")
        with tf.device("CPU:0"):
            model = build_model(flags.model, (224, 224, 3), engine_side.CLASSES, for_gpu=True)
            parts = engine_side.endless_parts(flags.part_size, 224)
        split = Split(flags.part_size * flags.accum_steps * hardware.replicas, hardware.replicas, flags.accum_steps)
        replicas, schedule = Replicas(model, hardware, UpdateRule("momentum")), Schedule("cosine", 0.1, 100, 1000)
        groups = {"norm_size": flags.norm_size} if "norm_size" in inspect.signature(TrainStep).parameters else {}
        if not groups and flags.norm_size != flags.part_size:
            raise SystemExit("This version takes each part as one group. Leave out --norm_size.")
        step = TrainStep(replicas, engine_side.Classification(), lambda _: parts, split, schedule, xla=True, **groups)
        return {"step": step.run}, {"pid": os.getpid()}

    turns.serve(build)


if __name__ == "__main__":
    main()
