"""Reads a run's data, and divides it into training and validation examples."""
