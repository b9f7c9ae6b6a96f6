"""Readers of segmentation data: masks as files, and polygons and run lengths, which are drawn as masks."""
