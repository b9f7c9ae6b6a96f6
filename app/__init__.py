"""Tapewright: a training engine for image models on TensorFlow."""
