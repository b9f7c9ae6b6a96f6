"""report.html: one self-contained page, made from a run's own files without TensorFlow or the data."""

from .page import write_report

__all__ = ["write_report"]
