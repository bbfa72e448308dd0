"""Generators of C kernels, specialised to their shapes."""

# Importing a module of kernels registers them.
from edgewright.kernels import copies, reduce

__all__ = ["copies", "reduce"]
