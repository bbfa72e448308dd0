"""From a graph to a C library."""
