"""Whatever may take long says on stderr what it is doing."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from commands.terminal import Terminal
from devices.sshd import Sshd, make_key, public
from small_models import dense

EDGE = [sys.executable, "-m", "edgewright"]
HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


@pytest.fixture(autouse=True)
def model(tmp_path):
    """One that no cache holds."""
    onnx.save(dense(seed=int.from_bytes(os.urandom(4))), tmp_path / "net.onnx")
    np.savez(tmp_path / "in.npz", x=np.random.default_rng(0).normal(size=(32, 24)))


@pytest.mark.parametrize(
    ("command", "stages"),
    [
        ("init net.onnx", ["Reading the model"]),
        ("inspect net.onnx --board rpi5", ["Reading the model", "Planning for rpi5"]),
        ("convert net.onnx -o net.circle", ["Reading the model", "Writing"]),
        ("quantize net.onnx --data in.npz -o small.tflite", ["Calibrating", "Writing"]),
        ("run net.onnx -i in.npz", ["Connecting to local", "Compiling", "Running"]),
        ("convert net.onnx --to c -o c", ["Checking against the source model", "Generating C"]),
        ("doctor", ["Trying the compiler"]),
    ],
)
def test_a_pipe_gets_a_line_for_each_stage(edge_here, command, stages):
    done = edge_here(*command.split(), "--json")
    assert [line for line in done.err.splitlines() if line in stages] == stages
    assert done.json


def test_verify_takes_the_build_that_is_there(edge_here):
    assert "Generating C" in edge_here("build", "net.onnx").err
    assert "Generating C" not in edge_here("verify", "net.onnx").err


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["xterm", "dumb"])
def test_a_terminal_gets_progress_and_stdout_stays_json(tmp_path, user_environment, kind):
    command = [*EDGE, "build", "net.onnx", "--json"]
    with Terminal(command, user_environment, kind, cwd=tmp_path, stdout=subprocess.PIPE) as terminal:
        terminal.expect("Reading the model")
        terminal.expect("Compiling")
        assert terminal.finish() == 0
        assert json.load(terminal.process.stdout)["files"] == ["net.edge"]
    assert (b"\x1b[" in terminal.drawn) == (kind == "xterm")
    assert terminal.drawn.count(HIDE_CURSOR) == terminal.drawn.count(SHOW_CURSOR)


@pytest.mark.slow
def test_it_goes_on_drawing_while_stderr_is_redirected(tmp_path, user_environment):
    """As it is during a torch export. This one lasts until the test lets it end."""
    slow = "import contextlib, io\nwith contextlib.redirect_stderr(io.StringIO()):\n    input('begun\\n')\n"
    (tmp_path / "slow.py").write_text(slow)
    command = [*EDGE, "inspect", "net.onnx", "--operators", "slow.py"]
    with Terminal(command, user_environment, cwd=tmp_path) as terminal:
        terminal.expect("begun")
        for _ in range(3):
            terminal.expect("Reading the model")
        terminal.type("\n")
        assert terminal.finish() == 0


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize("command", ["deploy", "verify"])
def test_a_question_has_the_screen_to_itself(tmp_path, user_environment, sshd, command):
    sshd.known_hosts.write_text("")
    with Terminal([*EDGE, command, "net.onnx", *sshd.flags], user_environment, cwd=tmp_path) as terminal:
        terminal.expect("SHA256:")
        assert terminal.drawn.count(HIDE_CURSOR) == terminal.drawn.count(SHOW_CURSOR)
        terminal.type("yes\n")
        terminal.expect("Compiling")
        assert terminal.finish() == 0


@pytest.mark.slow
def test_ctrl_c_at_a_passphrase_leaves_the_terminal_as_it_was(tmp_path, user_environment, sshd):
    key = make_key(tmp_path / "locked", passphrase="a test's own")
    sshd.authorized.write_text(public(key))
    sshd.configure(IdentityFile=key)
    with Terminal([*EDGE, "status", *sshd.flags], user_environment, cwd=tmp_path) as terminal:
        terminal.expect("assphrase")
        assert not terminal.echoes
        terminal.type("\x03")
        assert terminal.finish() == 1
        assert terminal.echoes
    assert terminal.drawn.count(HIDE_CURSOR) == terminal.drawn.count(SHOW_CURSOR)
