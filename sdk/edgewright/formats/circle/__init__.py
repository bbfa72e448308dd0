"""circle and .tflite files, which share one schema."""

from edgewright.formats.circle.reader import read_circle

__all__ = ["read_circle"]
