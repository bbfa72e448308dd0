"""A builder of C loops and vector values, and the instruction sets."""
