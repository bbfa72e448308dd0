"""Reading and writing edge.toml."""

import json
import re
from pathlib import Path
from typing import Any

from edgewright.errors import InputError
from edgewright.files import Kinds, check_table, read_toml, user_path, write_file

CONFIG = "edge.toml"
# These describe the file's own model, and do not carry over to another.
MODEL_KEYS: Kinds = {
    **dict.fromkeys(["model", "name", "precision", "data", "labels", "tuning", "after_activate"], str),
    **dict.fromkeys(["shapes", "fixed", "states", "images", "limits"], dict),
    "budget": (str, float),
    "all_integer": bool,
    "operators": list,
}
KEYS: Kinds = {
    **MODEL_KEYS,
    **dict.fromkeys(["board", "runtime", "toolchain", "library", "ssh_config", "remote_dir"], str),
    "threads": int,
    "devices": list,
    "groups": dict,
}
_PATH_KEYS = ("data", "labels", "tuning", "library", "ssh_config")
_LIMITS: Kinds = dict.fromkeys(["latency_ms", "memory_mb", "error", "slowdown"], float)
# Written as comments where they were not given, to show what can be set.
_EXAMPLES = {"board": "rpi5", "devices": ["pi@raspberrypi.local"], "precision": "int8", "data": "samples.npz"}


def read_config(path: Path) -> dict[str, Any]:
    """The file's keys, with its paths made relative to the current folder."""
    table = read_toml(path, KEYS)
    check_table(table.get("limits", {}), _LIMITS, f"[limits] of {path}")
    for key, kind in (("states", str), ("groups", list), ("shapes", (str, list))):
        check_table(table.get(key, {}), dict.fromkeys(table.get(key, {}), kind), f"[{key}] of {path}")
    for members in (table.get("devices", []), *table.get("groups", {}).values()):
        if not all(isinstance(member, str) for member in members):
            raise InputError(f"In {path}, devices must be text, not {members}.")
    if empty := [name for name, members in table.get("groups", {}).items() if not members]:
        raise InputError(f"In {path}, the group {empty[0]!r} has no devices.")

    def beside(text: str) -> Path:
        file = path.parent / user_path(text)
        if re.search(r"[\\\b\t\n\f\r]", text) and not file.exists():  # TOML reads "a\net" as two lines
            raise InputError(
                f"In {path}, the path {text!r} does not exist. Write / in place of each backslash."
            )
        return file

    for key, value in table.items():
        if key in _PATH_KEYS:
            table[key] = beside(value)
        elif key == "operators":
            table[key] = [beside(str(file)) for file in value]
        elif key == "model" or (key in ("board", "toolchain") and value.lower().endswith(".toml")):
            table[key] = str(beside(value))
    for name, value in table.get("fixed", {}).items():
        if is_array_file(value):
            table["fixed"][name] = str(beside(value))
    return table


def is_array_file(value: object) -> bool:
    """Whether a fixed input is given as a file."""
    return isinstance(value, str) and value.lower().endswith(".npy")


def write_config(given: dict[str, Any]) -> None:
    lines = ["# Flags override these keys. Paths are relative to this file.", "format = 1"]
    lines += [f"{key} = {_value(value)}" for key, value in given.items() if not isinstance(value, dict)]
    lines += [f"# {key} = {_value(value)}" for key, value in _EXAMPLES.items() if key not in given]
    for key, table in given.items():
        if isinstance(table, dict):
            lines += ["", f"[{key}]", *(f"{_key(name)} = {_value(value)}" for name, value in table.items())]
    write_file(CONFIG, "\n".join(lines) + "\n")


def _key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _value(name)


def _value(value: Any) -> str:
    """TOML writes text, numbers and lists as JSON does."""
    return json.dumps(value, ensure_ascii=False, default=str)
