"""The file that `edge build --installer` writes."""

import subprocess

import pytest

from devices.toys import active, edge, flip_byte, snapshot, toy
from edgewright.api.fleet import write_installer
from edgewright.targets.machines import host_machine


def install(path, *arguments, home):
    environment = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    return subprocess.run(["sh", path, *arguments], env=environment, cwd=home, capture_output=True, text=True)


def test_it_shares_the_store_with_edge_deploy(local, store, tmp_path):
    name = "it's $(touch pwned)"
    old, new = toy(2, name=name), toy(3, name=name, weights_bytes=3 << 20)
    local.deploy(old).close()
    new.save(tmp_path / "new.edge")
    hook = 'echo "$EDGE_MODEL" >> restarted'
    flags = ["--installer", "-o", tmp_path / "new.run", "--remote-dir", "~/store", "--after-activate", hook]
    assert edge("build", tmp_path / "new.edge", *flags).returncode == 0
    for word in ("activated", "unchanged"):
        done = install(tmp_path / "new.run", home=tmp_path)
        assert done.returncode == 0 and word in done.stdout.splitlines(), done.stderr
    assert (tmp_path / "restarted").read_text() == f"{name}\n" and not (tmp_path / "pwned").exists()
    assert local.deploy(new).deployment.bytes_sent == 0
    local.rollback()
    assert active(store, old, new) is old


@pytest.mark.parametrize("fault", ["cut short", "runner", "requests", "wrong answer", "after_activate"])
def test_a_bad_one_changes_nothing(local, store, tmp_path, fault):
    old, path = toy(2), tmp_path / "new.run"
    local.deploy(old).close()
    before = snapshot(store)
    new = toy(3, "wrong" if fault == "wrong answer" else "right")
    write_installer(new, path, after_activate="false" if fault == "after_activate" else None)
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-1])
    if fault in ("runner", "requests"):
        flip_byte(path, at=4096 + new.files["runner"].size - 1 if fault == "runner" else -30)
    done = install(path, store, home=tmp_path)
    assert done.returncode != 0
    assert (fault if fault in ("wrong answer", "after_activate") else "damaged") in done.stderr
    assert active(store, old) and before.items() <= snapshot(store).items()


def test_one_for_another_board_says_so(store, tmp_path):
    board = "rpi5" if host_machine().arch == "x86_64" else "x86-64-v3"
    write_installer(toy(board=board), tmp_path / "other.run")
    done = install(tmp_path / "other.run", store, home=tmp_path)
    assert done.returncode == 2 and f"for board {board}" in done.stderr and not store.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "refused"),
    [("fp asimd crc32", False), ("half vfp edsp neon vfpv4 idiva", False), ("half vfp edsp", True)],
)
def test_a_32_bit_one_takes_a_64_bit_kernel(tmp_path, features, refused):
    """As Raspberry Pi OS has on a Pi 4. Only the script's checks run, on a stand-in cpuinfo."""
    write_installer(toy(board="rpi4-32bit"), tmp_path / "whole.run")
    script = (tmp_path / "whole.run").read_bytes().partition(b"\nrunner=")[0].decode()
    checks = script[script.index("while read") :].replace("/proc/cpuinfo", "cpuinfo")
    (tmp_path / "checks").write_text(f'fail() {{ echo "$1"; exit 2; }}\n{checks}')
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nFeatures\t: {features}\n")
    done = install("checks", home=tmp_path)
    assert (done.returncode, "lacks neon" in done.stdout) == (2 * refused, refused)
