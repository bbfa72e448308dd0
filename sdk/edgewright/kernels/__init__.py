"""Generators of C kernels, specialised to their shapes."""
