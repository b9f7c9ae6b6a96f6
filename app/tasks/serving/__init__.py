"""Parts of tasks in `keras.ops`. They take symbolic tensors too, so a .keras file holds them as stock operations."""
