"""Anchors, boxes, losses and scorers for detection."""
