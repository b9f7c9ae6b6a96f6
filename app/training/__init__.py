"""One invocation of `train`."""
