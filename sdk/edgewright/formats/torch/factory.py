"""`file.py:factory`: a function of the user's that returns a module and its example inputs."""

import importlib.util
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from edgewright.errors import InputError


def call_factory(spec: str) -> tuple[Any, Any, Any]:
    """The module, its example inputs and its example keyword arguments."""
    file, _, name = spec.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise InputError(f"{spec} is neither a .pt2 file nor a function given as FILE.py:FUNCTION")
    path = Path(file).resolve()
    if not path.is_file():
        raise InputError(f"cannot read {file}: there is no such file")
    found = importlib.util.spec_from_file_location(f"edge_factory_{path.stem}", path)
    assert found
    assert found.loader
    script = sys.modules[found.name] = importlib.util.module_from_spec(found)
    # As for a script, its neighbours can be imported, also later, when the module runs.
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    try:
        with redirect_stdout(sys.stderr):
            # Compiled afresh: cached bytecode misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec"), vars(script))
            function = getattr(script, name, None)
            result = function() if callable(function) else None
    except (Exception, SystemExit) as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{file}, line {lines[-1]}," if lines else spec
        raise InputError(f"{place} raised {type(error).__name__}: {error}") from error
    if not callable(function):
        raise InputError(f"{file} has no function {name!r}")
    if not isinstance(result, tuple) or len(result) not in (2, 3):
        raise InputError(f"{spec} must return (module, example_inputs), not a {type(result).__name__}")
    return result[0], result[1], result[2] if len(result) == 3 else None
