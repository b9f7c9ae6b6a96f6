"""Readers of images with one label each: folders, lists, arrays and loaders."""
