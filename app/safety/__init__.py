"""Keeps a command's outputs off its inputs, and runs only the code that the user named."""
