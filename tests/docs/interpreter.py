"""Runs one page's Python snippets, which come as JSON on stdin, in one namespace."""

import importlib
import json
import os
import sys
from pathlib import Path

import edgewright as ew
from docs import belongings
from edgewright.ir import placeholder

# Where to look for a name that a snippet uses without importing it.
HOMES = ["edgewright.ir", "edgewright.ir.formula", "graphs.generator"]


class Namespace(dict):
    """Holds, once they are asked for, the names that the manual leaves to its reader."""

    snippet = ""

    def __missing__(self, name):
        if hasattr(__builtins__, name):
            raise KeyError(name)
        if name in GIVEN:
            return GIVEN[name](self)
        for home in map(importlib.import_module, HOMES):
            if hasattr(home, name):
                return getattr(home, name)
        raise KeyError(name)

    def sample(self):
        """An input, of the kind that the snippet is about."""
        x = belongings.samples()[:1]
        if "index_map" in self.snippet:
            return placeholder((4, 8), "float32", "x")
        return importlib.import_module("torch").from_numpy(x) if "example_inputs" in self.snippet else x


GIVEN = {
    "ew": lambda names: ew,
    "np": lambda names: belongings.np,
    "model": lambda names: ew.load(belongings.classifier()),
    "module": lambda names: belongings.torch_module(),
    **dict.fromkeys(["x", "mask"], Namespace.sample),
    **dict.fromkeys(["samples", "loader"], lambda names: list(belongings.samples())),
    "next_frame": lambda names: names.sample,
    "indices": lambda names: placeholder((4, 2), "int64", "indices"),
    "seed": lambda names: 0,
}

if __name__ == "__main__":
    names = Namespace()
    for text, where, variables in json.load(sys.stdin):
        os.environ.update(variables)
        names.snippet = text
        file = Path(f"{Path(where).name}.py")  # a kernel is compiled from its file
        file.write_text(text)
        exec(compile(text, file, "exec"), names)
