"""Several devices in one command."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import time

import pytest

import edgewright as ew
from devices.sshd import Sshd
from devices.toys import edge, toy, wide_model
from edgewright.api.fleet import SkippedError, deploy_fleet

pytestmark = pytest.mark.slow
NAMES = ["one", "two", "three"]


class Bench:
    def __init__(self, folder, stack):
        self.servers = [stack.enter_context(Sshd(folder / name, name)) for name in NAMES]
        port = stack.enter_context(socket.socket())
        port.bind(("127.0.0.1", 0))  # and does not listen
        dead = self.servers[0].stanza(Port=port.getsockname()[1]).replace("Host one", "Host dead")
        self.config = folder / "config"
        self.config.write_text("".join(server.stanza() for server in self.servers) + dead)
        self._store = folder / "emulated"

    def connect(self, target):
        if target == "emulator":
            return ew.connect(target, board="rpi4", remote_dir=self._store)
        return ew.connect(target, ssh_config=self.config)


@pytest.fixture
def bench(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Bench(tmp_path, stack)


def test_mixed_boards_are_built_once_each_and_each_has_a_canary(bench):
    built, vetted = [], []

    def build(board):
        built.append(board.name)
        return toy(board=board)

    outcomes = deploy_fleet(
        [*NAMES, "emulator"], build, connect=bench.connect, vet=vetted.append, canary="two"
    )
    assert [(one.ok, one.canary, one.emulated) for one in outcomes] == [
        (True, False, False), (True, True, False), (True, False, False), (True, True, True),
    ]  # fmt: skip
    assert len(built) == 2 and set(built) == {outcomes[0].board, "rpi4"}
    assert [session.device for session in vetted] == ["two", "emulator"]


@pytest.mark.parametrize("parallel", [1, 32])
def test_a_failed_canary_stops_the_rest(bench, parallel):
    outcomes = deploy_fleet(NAMES, toy(2, "wrong"), connect=bench.connect, parallel=parallel)
    (canary,) = (one for one in outcomes if one.canary)
    assert "wrong answer" in str(canary.error)
    assert sum(isinstance(one.error, SkippedError) for one in outcomes) == 2
    assert [server.alias for server in bench.servers if server.store.exists()] == [canary.device]


def test_the_first_device_stays_the_canary_while_its_board_is_built(bench, monkeypatch):
    monkeypatch.setattr("edgewright.api.fleet._CANARY_PATIENCE", 0)
    other_built, first_reached = threading.Event(), threading.Event()
    packages = {"rpi4": toy(2, "wrong", board="rpi4")}

    def connect(target):
        assert target != "emulator" or other_built.wait(60)
        return bench.connect(target)

    def build(board):
        if board.name in packages:
            time.sleep(0.5)
            return packages[board.name]
        other_built.set()
        assert first_reached.wait(60)
        return toy(board=board)

    def watch(outcomes):
        if outcomes[0].stage.startswith("Building"):
            first_reached.set()

    first, other = deploy_fleet(["emulator", "one"], build, connect=connect, watch=watch)
    assert first.canary and isinstance(other.error, SkippedError)


def test_a_chosen_canary_that_is_dead_stops_the_rest(bench):
    outcomes = deploy_fleet([*NAMES, "dead"], toy(), connect=bench.connect, canary="dead")
    assert all(isinstance(one.error, SkippedError) for one in outcomes[:3])


def test_a_device_that_never_answers_holds_up_no_other(bench):
    others_done = threading.Event()

    def connect(target):
        if target == "dead":
            assert others_done.wait(60)
        return bench.connect(target)

    def watch(outcomes):
        if all(one.ok for one in outcomes[1:]):
            others_done.set()

    outcomes = deploy_fleet(["dead", *NAMES], toy(), connect=connect, watch=watch)
    assert [one.ok for one in outcomes] == [False, True, True, True]


def test_a_group_in_edge_toml_with_a_dead_device(bench, tmp_path):
    (tmp_path / "wide.onnx").write_bytes(wide_model(8).SerializeToString())
    (tmp_path / "edge.toml").write_text(
        'model = "wide.onnx"\nssh_config = "config"\ndevices = ["lab"]\n'
        'after_activate = "touch ~/restarted"\n[groups]\nlab = ["dead", "one", "two"]\n'
    )
    done = edge("deploy", "--json", cwd=tmp_path)
    assert done.returncode == 1 and "1 of 3 devices failed: dead" in done.stderr
    devices = json.loads(done.stdout)["devices"]
    assert [(one["device"], one["ok"]) for one in devices] == [("dead", False), ("one", True), ("two", True)]
    assert [(server.home / "restarted").exists() for server in bench.servers] == [True, True, False]
    listed = edge("status", cwd=tmp_path)
    assert listed.returncode == 1 and listed.stdout.count(devices[1]["models"][0]["release"]) == 2


def test_the_printed_snippet_loads_the_model(tmp_path, store):
    (tmp_path / "wide.onnx").write_bytes(wide_model(8).SerializeToString())
    done = edge("deploy", tmp_path / "wide.onnx", "--remote-dir", store)
    assert "No board was changed" in done.stderr and "onnxruntime takes" in done.stdout
    snippet = "\n".join(line[4:] for line in done.stdout.splitlines() if line.startswith("    "))
    snippet = snippet.replace("'n': ...", "'n': [1, 2, 3]").replace("'x': ...", "'x': [[0.0] * 8] * 4")
    printed = subprocess.check_output(
        [sys.executable, "-c", f"{snippet}\nprint(outputs['minus'])"], text=True
    )
    assert printed == "[-1 -2 -3]\n"
