"""Gives traced functions the same names in every process, since the names are part of a compiled program's key.

TensorFlow numbers them by one counter that every tensor advances, so a run that first reads a checkpoint, or caches
other images, would find none of its programs in the cache.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

_counts: dict[str, Iterator[int]] = defaultdict(itertools.count)


def _numbered(name: str) -> str:
    return f"{name}_{next(_counts[name])}"


def number_functions_by_name() -> None:
    """Has TensorFlow number a function among those of its name, and name a loop or branch after its function."""
    from tensorflow.python.eager.polymorphic_function import concrete_function
    from tensorflow.python.framework import ops
    from tensorflow.python.ops import control_flow_util_v2

    def body_name(scope: str, name: str) -> str:
        outer = getattr(ops.get_default_graph(), "name", "")
        return _numbered(re.sub(r"\W", "_", f"{scope}{name}_in_{outer}", flags=re.ASCII))  # Ops are named after it.

    concrete_function._inference_name = lambda name: _numbered(f"__inference_{name}")
    concrete_function._forward_name = lambda name: _numbered(f"__forward_{name}")
    concrete_function._backward_name = lambda name: _numbered(f"__backward_{name}")
    control_flow_util_v2.unique_fn_name = body_name
    control_flow_util_v2.unique_grad_fn_name = lambda name: _numbered(f"{name}_grad")
