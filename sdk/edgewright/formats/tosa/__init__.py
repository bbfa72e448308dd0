"""TOSA 1.0 files, for NPU compilers."""

from edgewright.formats.tosa.writer import write_tosa

__all__ = ["write_tosa"]
