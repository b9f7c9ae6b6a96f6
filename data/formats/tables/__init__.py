"""Readers of lists, CSV files and other tables."""
