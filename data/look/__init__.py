"""One look at the images before a run: which are copies of one another, and which show one subject."""
