"""The parts of `predict`: finding the input, running the model on it, and writing lines and pictures."""
