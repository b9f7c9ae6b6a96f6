"""Recognises data that would be misread."""
