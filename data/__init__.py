"""Reads data sets into sources, and turns a source into a stream of batches."""
