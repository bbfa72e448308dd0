"""From a graph and a board to a package."""
