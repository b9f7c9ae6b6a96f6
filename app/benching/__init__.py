"""Measures throughput, and says what limits it."""
