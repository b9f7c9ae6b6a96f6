"""The sums that steps report, and the means that are logged from them."""

import math

Totals = dict[str, float]
"""Sums over the applied steps since the last log line: `loss`, `weight`, `penalty`, `steps` and the metrics."""

# Only some runs have these two. No metric of a user's is likely to have their names.
ADDED = "engine/added_loss"  # What the layers add to the loss, once for each example.
EXAMPLES = "engine/examples"
OWN_LOSS = "loss/"  # Begins the name of each of several losses.


def means_of(totals: Totals, batch_size: int, least_weight: float = 1.0) -> dict[str, float]:
    """`loss`, `penalty` and the metrics. They are NaN if every step was skipped."""
    totals = dict(totals)
    steps = totals.pop("steps", 0) or math.nan
    examples = totals.pop(EXAMPLES, 0)
    weight = max(steps * least_weight, totals.pop("weight", 0))
    means = {"loss": totals.pop("loss", 0) / weight, "penalty": totals.pop("penalty", 0) / steps}
    means |= {name: totals.pop(name) / weight for name in list(totals) if name.startswith(OWN_LOSS)}
    means |= {name: total / examples if examples else total / steps / batch_size for name, total in totals.items()}
    return with_added_loss(means)


def with_added_loss(means: dict[str, float]) -> dict[str, float]:
    """As in Keras, `loss` includes what the layers add. `added_loss` shows that share."""
    if ADDED not in means:
        return means
    others = {name: value for name, value in means.items() if name != ADDED}
    return others | {"loss": means["loss"] + means[ADDED], "added_loss": means[ADDED]}
