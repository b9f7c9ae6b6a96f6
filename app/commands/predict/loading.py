"""`tapewright.load`: opens a run in a process that has other work, and leaves that process as it was."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from ...config.commands import PredictOptions, RunOptions
from ...console import RESULT, showing
from ...errors import UsageError, explained
from ...safety.trust import trusting
from ..common import find_run

if TYPE_CHECKING:
    from .loaded import LoadedModel

FOR_IMAGES = ("alpha", "pixel_range", "accept", "on_bad_example", "scores", "score_threshold", "embeddings")
SETTINGS = (*RunOptions.declared(), *FOR_IMAGES, "batch_size", "devices", "precision", "xla")


def load_run(options: PredictOptions, also_named: Sequence[str] = ()) -> LoadedModel:
    """Returns the run's model, traced and ready. `also_named` is as for a command."""
    if for_files := [name for name in options.given if name not in SETTINGS]:
        raise UsageError(f"`load` has no {for_files[0]}: its `predict` takes images and returns lines. Leave it out.")
    with explained(), trusting(options, also_named):
        with nullcontext() if "tensorflow" in sys.modules else showing(RESULT):  # Nothing is drawn while it starts.
            folder, stored = find_run(options)

        from ...engine.devices.determinism import is_deterministic
        from .lines import open_trained
        from .loaded import LoadedModel

        with _state_kept():
            return LoadedModel(open_trained(options, folder, stored, deterministic=is_deterministic()), options)


@contextmanager
def _state_kept() -> Iterator[None]:
    """Undoes what building a model does to the process: it seeds every generator, and restarts Keras's layer names."""
    import numpy as np
    import tensorflow as tf
    from tensorflow.python.eager import context

    from ...assembly.network.model import BUILDING
    from ...models.surgery.graph import keras_state_apart

    with BUILDING, keras_state_apart():
        python, numpy, seed = random.getstate(), np.random.get_state(), context.global_seed()
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            tf.random.set_seed(seed)
