"""From a graph to a C library."""

from edgewright.codegen.source import generate

__all__ = ["generate"]
