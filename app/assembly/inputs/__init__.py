"""From a run's examples to its streams and batches."""
