"""Faster forms of stock layers."""
