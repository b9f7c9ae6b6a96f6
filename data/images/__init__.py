"""From an image's number to its pixels."""
