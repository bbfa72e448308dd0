"""Loads a .pt2 file without letting it run code.

torch's loader unpickles, loads compiled libraries, and evaluates text from the file. Unless the user trusts
the file, it gets a new archive instead, of only the parts that were checked here.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from edgewright.errors import InputError
from edgewright.formats.torch.custom import has_kernel
from edgewright.formats.torch.export import quiet

_PLAIN_PART = re.compile(
    r"archive_format|archive_version|byteorder|\.data/\w+|data/weights/weight_\d+|data/constants/tensor_\d+"
)
_OPERATOR = re.compile(
    r"torch\.ops\.(aten|prims|higher_order|torchvision|quantized_decomposed)\.(?!from_file|save)\w+(\.\w+)?"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|eq|ne|lt|le|gt|ge|and_|or_)"
    r"|math\.(trunc|ceil|floor)|torch\.sym_\w+"
)
# What the sizes of a program with dynamic shapes are written in: calls of sympy's classes, on numbers.
_SIZE = re.compile(r"(?:[A-Z][A-Za-z]*+\(|'[a-z]+\d+'|[a-z]+=|True|False|[suz]f?\d+|[-+*/\d(), <>=])*+")
_NAME = re.compile(r"[\w.+\- ]*")


class _Unsafe(Exception):
    """Says what the file holds."""


def load_program(file: str, trust: bool) -> torch.export.ExportedProgram:
    try:
        with zipfile.ZipFile(file) as archive:
            parts = {name.partition("/")[2]: name for name in archive.namelist() if not name.endswith("/")}
            if "archive_format" not in parts:
                raise InputError(
                    f"{file} was not written by torch.export.save of torch 2.8 or newer; "
                    "export the module again, or give it as FILE.py:FUNCTION"
                )
            source = Path(file) if trust else _checked_copy(archive, parts)
        with quiet():
            return torch.export.load(source)
    except InputError:
        raise
    except _Unsafe as what:
        raise InputError(
            f"{file} holds {what}, so loading it could run code; if you trust its source, pass --trust"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except Exception as error:
        raise InputError(f"{file} is cut short, damaged or not a .pt2 file ({error})") from error


def _checked_copy(archive: zipfile.ZipFile, parts: dict[str, str]) -> io.BytesIO:
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as target:
        for part, name in parts.items():
            if not part.startswith("extra/"):
                target.writestr(f"model/{part}", _checked_part(part, archive.read(name)))
    copy.seek(0)
    return copy


def _checked_part(part: str, content: bytes) -> bytes | str:
    if re.fullmatch(r"models/\w+\.json", part):
        # Guards are Python source, and only check inputs, whose shapes are pinned here anyway.
        program = json.loads(content) | {"guards_code": []}
        _check_text(program)
        return json.dumps(program)
    if re.fullmatch(r"data/(weights|constants)/\w+_config\.json", part):
        config = json.loads(content)
        for name, entry in config["config"].items():
            if entry["use_pickle"] or not re.fullmatch(r"(weight|tensor)_\d+", entry["path_name"]):
                raise _Unsafe(f"a pickled object, {name!r}")
            _check_text([name, entry])
        return json.dumps(config)
    if re.fullmatch(r"data/(sample_inputs|weights|constants)/\w+\.pt", part):
        try:
            tensors = torch.load(io.BytesIO(content), weights_only=True) if content else None
        except Exception:
            raise _Unsafe(f"a pickle of more than tensors, {part!r}") from None
        clean = io.BytesIO()
        torch.save(tensors, clean)
        return clean.getvalue() if content else b""
    if not _PLAIN_PART.fullmatch(part):
        raise _Unsafe(f"more than a graph and tensors, {part!r}")
    return content


def _check_text(item: Any, key: str = "") -> None:
    """torch writes a graph's names into Python source, so none may be more than a name."""
    if key in ("metadata", "as_string", "as_strings"):
        return
    if isinstance(item, dict):
        for name, value in item.items():
            _check_text(name, "expr_str" if key == "range_constraints" else "")
            _check_text(value, name)
    elif isinstance(item, list):
        for value in item:
            _check_text(value, key)
    elif isinstance(item, str) and key in ("in_spec", "out_spec", "context") and item[:1] in '[{"':
        _check_text(json.loads(item or "null"))
    elif isinstance(item, str):
        pattern = {"target": _OPERATOR, "as_operator": _OPERATOR, "expr_str": _SIZE}.get(key, _NAME)
        if not (pattern.fullmatch(item) or has_kernel(item)) or key == "default_factory_module":
            raise _Unsafe(f"the text {item[:60]!r} in its graph")
