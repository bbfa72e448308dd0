"""How long jobs tell their caller what they are doing."""

from collections.abc import Callable

#: Called with what is being done, and how much of it is done out of how much. The total is 0 if unknown.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The default: the library prints nothing."""
