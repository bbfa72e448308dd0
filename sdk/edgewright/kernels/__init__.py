"""Generators of C kernels, specialised to their shapes."""

# Importing a module of kernels registers them.
from edgewright.kernels import composites, control, copies, formula, logarithm, ordering, patches, reduce

__all__ = ["composites", "control", "copies", "formula", "logarithm", "ordering", "patches", "reduce"]
