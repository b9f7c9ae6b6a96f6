"""report.html: one self-contained page, made from a run's own files without TensorFlow or the data."""

from ..moved import old_attributes
from .page import REPORT, write_report

__all__ = ["REPORT", "write_report"]
__getattr__ = old_attributes(__name__)
