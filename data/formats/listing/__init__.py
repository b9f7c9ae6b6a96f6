"""From the names that a parser found to images, classes and groups."""
