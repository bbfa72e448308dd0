"""Passes from a graph to a simpler graph that computes the same."""

from edgewright.passes.pipeline import channels_first, channels_last, simplify

__all__ = ["channels_first", "channels_last", "simplify"]
