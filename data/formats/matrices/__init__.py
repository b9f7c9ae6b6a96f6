"""Reads tags and numbers. A format gives the cells of its label columns, and `cells.py` makes a matrix of them."""
