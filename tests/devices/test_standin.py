"""A whole aarch64 machine with only busybox and dropbear: no Python, no compiler and no SFTP."""

import contextlib
import json
import os
import random
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import edgewright as ew
from devices.sshd import Sshd
from devices.standin import PASSWORD, StandIn
from devices.toys import Typist, X, active, edge, toy, wide_model
from edgewright.api.fleet import write_installer
from edgewright.devices import probe
from edgewright.devices.ssh.connection import SshConnection

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("standin")]
PLAYBOOK = Path(__file__).parents[2] / "examples/ansible/rollout.yml"


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with StandIn(tmp_path_factory.mktemp("standin")) as machine:
        yield machine


def active_on(board, *packages):
    """As busybox's own tools see it."""
    script = f"cd .edgewright/models/{packages[0].name}/current && pwd -P && sha256sum *"
    folder, *lines = board.ssh(script).stdout.decode().splitlines()
    package = {package.release: package for package in packages}[Path(folder).name]
    assert {f"{file.sha256}  {name}" for name, file in package.files.items()} <= set(lines)
    return package


def test_a_model_is_built_for_what_the_device_turns_out_to_be(board, tmp_path):
    model = wide_model(96)
    (tmp_path / "wide.onnx").write_bytes(model.SerializeToString())
    reports = [
        json.loads(edge("deploy", tmp_path / "wide.onnx", *board.flags, "--json").stdout) for _ in "12"
    ]
    first, second = (report["devices"][0] for report in reports)
    assert (first["ok"], first["emulated"], first["board"], second["bytes_sent"]) == (True, True, "rpi5", 0)
    given = {"n": np.array([1, -2, 3]), "x": np.random.default_rng(0).normal(size=(4, 96)).astype("f4")}
    np.savez(tmp_path / "in.npz", **given)
    files = ["--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"]
    assert edge("run", tmp_path / "wide.onnx", *files, *board.flags).returncode == 0
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], given)[0]
    np.testing.assert_allclose(
        np.load(tmp_path / "out.npz")["y"], expected, atol=1e-4 * np.abs(expected).max()
    )


def test_a_command_starts_while_another_ends(board):
    """Its dropbear then closes the new channel, about one time in five."""
    connection = SshConnection(board.alias, board.config, False, ew.Prompts(), ew.Limits())
    with contextlib.closing(connection):
        for number in range(20):
            connection.start(f"usleep {number * 1000}").close()
            assert connection.run(f"echo {number}") == f"{number}\n".encode()


def test_code_for_another_cpu_is_refused_before_anything_is_pushed(board):
    with board.connect(remote_dir="untouched") as device, pytest.raises(ew.InputError, match="--board rpi5"):
        device.deploy(toy(board="x86-64-v3"))
    board.ssh("[ ! -e untouched ]")


def test_a_32_bit_system_on_a_64_bit_kernel_is_seen(board):
    board.ssh(
        "mkdir -p /narrow/bin /narrow/lib /narrow/proc /narrow/dev && cp /bin/busybox /narrow/bin && "
        "touch /narrow/lib/ld-linux-armhf.so.3 /narrow/dev/null && mount -t proc proc /narrow/proc && "
        "chroot /narrow /bin/busybox --install -s /bin"
    )
    machine = probe.parse_probe(board.ssh("chroot /narrow sh", input=probe.SCRIPT.encode()).stdout.decode())
    with pytest.raises(ew.InputError, match=r"armhf programs \(a 32-bit system\)"):
        toy(board="rpi5").require_fit(machine, "pi")


def test_the_release_needs_no_newer_c_library_than_glibc_2_28():
    package = toy(board="rpi5")
    for name in ("runner", "model.so"):
        versions = re.findall(rb"GLIBC_2\.(\d+)", (package.folder / name).read_bytes())
        assert max(map(int, versions)) <= 28


def test_a_password(board, tmp_path, caplog):
    config = tmp_path / "config"
    config.write_text(board.stanza(IdentityFile=tmp_path / "absent"))
    with pytest.raises(ew.EdgeError, match="only be typed on a terminal"):
        ew.connect("pi", ssh_config=config, prompts=Typist())
    caplog.set_level(1)
    with ew.connect("pi", ssh_config=config, prompts=Typist("wrong", PASSWORD)) as device:
        assert device.facts.arch == "aarch64"
    assert caplog.records and PASSWORD not in caplog.text


def test_ansible_rolls_an_installer_out_in_batches(board, tmp_path):
    def play(on_pi, elsewhere):
        write_installer(on_pi, tmp_path / "for the pi/net.run")
        write_installer(elsewhere, tmp_path / "host.run")
        environment = os.environ | {
            "ANSIBLE_HOME": str(tmp_path / "ansible"),
            "ANSIBLE_SSH_ARGS": f"-F {tmp_path}/config",
            "ANSIBLE_REMOTE_TMP": "$HOME/.ansible",
            "LC_ALL": "C.UTF-8",
        }
        command = [sys.executable, "-m", "ansible", "playbook", "-i", tmp_path / "inventory.json", PLAYBOOK]
        done = subprocess.run(command, env=environment, input="", capture_output=True, text=True, timeout=200)
        return done.returncode, dict(re.findall(r"(\w+) +: ok=\d+ +changed=(\d+)", done.stdout)), done.stdout

    def pair(scale, behaviour="right"):
        return toy(scale, behaviour, name="fleet", board="rpi5"), toy(scale, name="fleet")

    with Sshd(tmp_path / "a", "one") as one, Sshd(tmp_path / "b", "two") as two:
        (tmp_path / "config").write_text(board.stanza() + one.stanza() + two.stanza())
        folder = two.home / "it's $(here)"
        hosts = {
            "pi": {"edge_installer": f"{tmp_path}/for the pi/net.run"},
            "one": {},
            "two": {"edge_remote_dir": str(folder)},
        }
        inventory = {"all": {"hosts": hosts, "vars": {"edge_installer": f"{tmp_path}/host.run"}}}
        (tmp_path / "inventory.json").write_text(json.dumps(inventory))
        good = pair(2)
        status, changed, output = play(*good)
        assert (status, changed) == (0, dict.fromkeys(hosts, "1")), output
        status, changed, output = play(*pair(3, "wrong"))
        assert status != 0 and list(changed) == ["pi"] and "wrong answer" in output
    assert active_on(board, good[0]) and active(one.store, good[1]) and active(folder, good[1])


def test_power_cuts(board):
    """qemu is killed, so all that the guest had not yet written is lost."""
    old = toy(2, board="rpi5", weights_bytes=1 << 20)
    with board.connect() as device:
        device.deploy(old)
    seeded = random.Random(7)
    stages = os.environ.get("POWER_CUTS", "Checking Activated").split()
    for scale, stage in enumerate(stages, 3):
        new = toy(scale, board="rpi5", weights_bytes=1 << 20)
        cut = threading.Timer(seeded.uniform(0, 0.3) * (stage != "Activated"), board.stop)

        def progress(now, done, total, stage=stage, cut=cut):
            if now == stage and cut.ident is None:
                cut.start()

        finished = False
        with board.connect() as device:
            try:
                finished = device.deploy(new, keep=1, progress=progress).deployment.changed
            except ew.EdgeError as error:
                assert "link" in str(error)
            cut.join()
        board.start()
        survivor = active_on(board, old, new)
        assert survivor is new or not (finished or stage == "Activated")
        with board.connect() as device:
            assert device.deploy(new, keep=1).run(X)["y"][0] == scale
        old = new
