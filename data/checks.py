"""The checks that refuse data which may be right after all. `--accept` names those that a run goes on despite."""

# By name: what the data looks like when the check refuses it. Keep them in alphabetical order.
CHECKS = {
    "overlap": "images, their copies or their subjects are in both training and validation",
}
