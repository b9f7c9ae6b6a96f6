"""Trains any Keras model on any `tf.data` stream. It knows nothing of images.

A *step* is one update of the weights, from one whole batch. The batch is cut into equal *parts*, which are elsewhere
called micro-batches: one for each device and accumulation step. The model sees one part at a time.
"""

from .devices.hardware import open_hardware
from .errors import CollectiveTimeoutError, DivergedError, SetupError
from .feed.feed import Split, from_batches
from .loop.evaluate import Evaluator
from .loop.keeper import Goal, Keeper
from .loop.loop import Loop
from .loop.observers import Observer
from .loop.plan import Interval, Plan
from .network.randomness import normal_by_example, uniform_by_example
from .objective import Objective, Terms
from .optimizers.optimizers import UpdateRule
from .optimizers.schedules import Schedule
from .step.replicas import Replicas
from .step.step import TrainStep
from .trainer.trainer import Trainer

__all__ = [
    "CollectiveTimeoutError",
    "DivergedError",
    "Evaluator",
    "Goal",
    "Interval",
    "Keeper",
    "Loop",
    "Objective",
    "Observer",
    "Plan",
    "Replicas",
    "Schedule",
    "SetupError",
    "Split",
    "Terms",
    "TrainStep",
    "Trainer",
    "UpdateRule",
    "from_batches",
    "normal_by_example",
    "open_hardware",
    "uniform_by_example",
]
