"""Refusals that quote the user's own line."""

import inspect
import linecache
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edgewright.errors import EdgeError, InputError

_OURS = str(Path(__file__).parents[1] / "_")[:-1]


class KernelError(InputError):
    """A kernel that cannot be made, or cannot take these shapes."""


class Line(NamedTuple):
    file: str
    number: int

    def quoted(self, why: str) -> str:
        return f"{self.file}, line {self.number}: {why}\n    {linecache.getline(*self).strip()}".rstrip()


def calling_line() -> Line:
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


@contextmanager
def blaming(line: Line) -> Iterator[None]:
    """Anything raised inside is the fault of the innermost line of the user's file, or else of `line`."""
    try:
        yield
    except KernelError:
        raise
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        own = [number for frame, number in frames if frame.f_code.co_filename == line.file]
        why = str(error) if isinstance(error, EdgeError) else f"{type(error).__name__}: {error}".rstrip(": ")
        raise KernelError((Line(line.file, own[-1]) if own else line).quoted(why)) from error
