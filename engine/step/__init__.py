"""The training step: its programs, its variables, and how a batch is cut. Begin with `step.py`."""
