"""A Keras model as a pure function that gives the same result on any cut of a batch."""
