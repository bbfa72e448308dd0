"""Arm's validator, reference model and Vela. Their pins clash with ours, so tests/run installs them apart."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

TOOLS = Path(os.environ.get("EDGE_TEST_ARM_TOOLS") or Path(__file__).parents[2] / ".venv/arm")
_BINARIES = next(TOOLS.glob("lib/python*/site-packages/tosa_tools/bin"), None)
needs_tosa_tools = pytest.mark.skipif(not _BINARIES, reason=f"Arm's tosa-tools are not in {TOOLS}")
needs_vela = pytest.mark.skipif(not (TOOLS / "bin/vela").exists(), reason=f"Vela is not in {TOOLS}")


def _run(tool, *words, folder):
    done = subprocess.run(
        [_BINARIES / tool, *words], cwd=folder, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, (done.stderr + done.stdout)[:1500]


def validate(content, spec, folder):
    (folder / "net.tosa").write_bytes(content)
    words = spec.split("+")[1:]
    profiles = ",".join(f"pro_{word.lower()}" for word in words if word.isupper())
    extensions = ",".join(word for word in words if not word.isupper())
    target = f"specification_version=1.0 level=8k profiles={profiles}" + f" extensions={extensions}" * bool(
        extensions
    )
    _run("tosa-translate", "--deserialize", "net.tosa", "-o", "net.mlir", folder=folder)
    checks = [f"--tosa-attach-target={target}", "--tosa-validate=strict-op-spec-alignment"]
    _run("tosa-opt", *checks, "net.mlir", "-o", os.devnull, folder=folder)


def run_reference(content, feed, outputs, folder):
    (folder / "net.tosa").write_bytes(content)
    for index, array in enumerate(feed.values()):
        np.save(folder / f"in{index}.npy", array)
    options = {
        "tosa_file": ["net.tosa"],
        "ifm_name": feed,
        "ifm_file": [f"in{index}.npy" for index in range(len(feed))],
        "ofm_name": outputs,
        "ofm_file": [f"out{index}.npy" for index in range(len(outputs))],
    }
    _run(
        "tosa_reference_model",
        *(f"--{key}={','.join(words)}" for key, words in options.items()),
        folder=folder,
    )
    return [np.load(folder / file) for file in options["ofm_file"]]
