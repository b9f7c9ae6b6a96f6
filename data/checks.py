"""The checks that refuse data which may be right after all. `--accept` names those that a run goes on despite."""

# By name: what the data looks like when the check refuses it. Keep them in alphabetical order.
CHECKS = {
    "model": "the model ends in an activation, or scales pixels that have been scaled already",
    "overlap": "images, their copies or their subjects are in both training and validation",
    "weights": "the first weights may be for another network or other classes, or some have no place in the model",
}
