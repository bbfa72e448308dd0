import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from small_models import DIGITS


@pytest.mark.slow
def test_the_wheel_holds_all_that_a_deploy_needs(tmp_path, user_environment):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert "edgewright/py.typed" in wheel.namelist()
    script = "import edgewright.cli as cli; print(cli.__file__); cli.main()"
    environment = user_environment | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-c", script, "deploy", DIGITS]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path / "site"))
