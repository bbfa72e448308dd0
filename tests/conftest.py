"""What every test shares: a build cache and a home for releases of their own, and the `edge` command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Two workers share the cores, and these libraries spin while they wait for one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Kept between runs, and apart from the user's. zig's own cache stays put when a test moves HOME.
os.environ.setdefault("EDGE_CACHE", str(ROOT / ".edge_cache"))
os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", str(Path.home() / ".cache/zig"))


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def imported(self):
        """The top-level packages that PYTHONPROFILEIMPORTTIME listed."""
        lines = (line for line in self.err.splitlines() if line.startswith("import time:"))
        return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


@pytest.fixture
def user_environment(tmp_path):
    """For a process of its own, whose releases on `local` and `emulator` stay inside the test's folder."""
    (tmp_path / "home").mkdir(exist_ok=True)
    return os.environ | {"HOME": str(tmp_path / "home")}


@pytest.fixture
def shell_environment(user_environment):
    """With the `edge` and the `python` of these tests on the path."""
    return user_environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.fixture
def edge(tmp_path, user_environment):
    """Runs the real command in the test's folder, and checks its exit status."""

    def run(*arguments, status=0, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "edgewright", *map(str, arguments)],
            cwd=tmp_path,
            env=user_environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return Finished(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture
def edge_here(tmp_path, user_environment, monkeypatch):
    """As `edge`, but in this process, which saves its start."""
    from click.testing import CliRunner

    from edgewright.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", user_environment["HOME"])

    def run(*arguments, status=0):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return Finished(done.exit_code, done.stdout, done.stderr)

    return run
