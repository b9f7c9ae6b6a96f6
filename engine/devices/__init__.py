"""Devices, clusters, and tracing functions for them."""
