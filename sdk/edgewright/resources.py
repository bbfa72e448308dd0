"""Finds the folders that ship beside the Python code: runners, toolchains and boards."""

from pathlib import Path


def resource(relative: str) -> Path:
    package = Path(__file__).parent
    installed = package / "_data"
    return (installed if installed.is_dir() else package.parents[1]) / relative
