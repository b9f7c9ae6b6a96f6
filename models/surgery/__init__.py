"""Reads and changes the structure of any Keras model."""
