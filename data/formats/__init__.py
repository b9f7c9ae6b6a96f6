"""From the disk to a `Source`. `discovery.py` is the way in, and `readers.py` has the table of formats."""
