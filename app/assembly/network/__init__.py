"""Builds a run's model on its devices."""
