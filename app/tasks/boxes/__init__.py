"""The two detectors, and what they share."""
