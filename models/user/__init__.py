"""Imports and checks the code that users name."""
