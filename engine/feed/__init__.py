"""Carries batches from `tf.data` to the devices."""
