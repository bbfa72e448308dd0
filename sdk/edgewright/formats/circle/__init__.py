"""circle and .tflite files, which share one schema."""

from edgewright.formats.circle.reader import read_circle
from edgewright.formats.circle.writer import lacking, write_circle, write_with_notes

__all__ = ["lacking", "read_circle", "write_circle", "write_with_notes"]
