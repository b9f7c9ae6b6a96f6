"""`Trainer`: the engine's pieces, put together for any Keras model and data set."""
