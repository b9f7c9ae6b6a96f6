"""Reads weights from files into a model."""
