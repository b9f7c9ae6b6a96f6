"""Readers of folders, arrays and lists."""
