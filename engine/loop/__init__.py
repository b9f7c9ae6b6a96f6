"""The outer loop: logging, evaluation, checkpoints and signals."""
