"""report.html: one self-contained page, made from a run's own files without TensorFlow or the data."""

from .page import REPORT, write_report

__all__ = ["REPORT", "write_report"]
