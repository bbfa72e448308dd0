"""Against real sshd: after any fault the device has the old release or the new, whole, and takes the next."""

import errno
import random
import signal
import subprocess
from pathlib import Path

import pytest

import edgewright as ew
from devices.link import Link
from devices.sshd import Sshd, processes_in, wait_until
from devices.toys import EDGE, X, active, flip_byte, toy
from edgewright.devices.connection import Limits

pytestmark = pytest.mark.slow
MB = 1 << 20


def deploy(server, package, limits=None, **options):
    with server.connect(limits=limits) as device:
        return device.deploy(package, **options).deployment


def recovers(server, old, new, store=None, **options):
    """Returns the one that the fault left active."""
    store = store or server.store
    wait_until(lambda: not processes_in(server.store))
    survivor = active(store, old, new)
    deploy(server, new, **options)
    assert active(store, old, new) is new
    return survivor


def test_a_link_cut_at_25_seeded_points(sshd):
    old, new = toy(2, weights_bytes=100_000), toy(3, weights_bytes=100_000)
    with Link(sshd.port) as link:
        sshd.configure(Port=link.port)
        deploy(sshd, old, keep=1)
        deploy(sshd, new, keep=1)
        total, seeded = link.sent, random.Random(7)
        # Most bytes are weights, so the login and the commit get points of their own.
        spans = [(1, 6000)] * 7 + [(6000, total - 3000)] * 8 + [(total - 3000, total - 150)] * 10
        failures = 0
        for span in spans:
            old, new, link.cut_after = new, old, seeded.randrange(*span)
            try:
                deploy(sshd, new, keep=1)
            except ew.EdgeError:
                failures += 1
            link.cut_after = None
            recovers(sshd, old, new, keep=1)
    assert failures >= 23  # the very last bytes only say goodbye


def test_a_kill_or_a_disk_error_at_every_change_to_the_disk(tmp_path):
    library, wire = tmp_path / "tripwire.so", tmp_path / "wire"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", Path(__file__).with_name("tripwire.c"), "-o", library], check=True
    )
    wire.write_text("")
    old, new, options = toy(2), toy(3), {"keep": 1, "after_activate": "true"}
    environment = f"LD_PRELOAD={library} TRIPWIRE={wire}"
    with Sshd(tmp_path / "sshd", environment=environment) as sshd, sshd.connect() as device:
        for package in (old, new):
            device.deploy(package, **options).close()
            wait_until(lambda: not processes_in(sshd.store))
        changes, outcomes = int((tmp_path / "wire.count").read_text()), set()
        assert changes >= 50
        errors = [(point, errno.ENOSPC) for point in random.Random(7).sample(range(1, changes), 15)]
        for point, error in [*((point, 0) for point in range(1, changes + 1)), *errors]:
            old, new = new, old
            wire.write_text(f"{point} {error}")
            try:
                device.deploy(new, **options).close()
                assert error and active(sshd.store, old, new) is new  # only tidying up may fail quietly
            except ew.EdgeError as failure:
                assert ("No space left" if error else "killed") in str(failure)
            outcomes.add(active(sshd.store, old, new) is new)
            wire.write_text("")
            with device.deploy(new, **options) as session:
                session.check()
            assert active(sshd.store, old, new) is new
            wait_until(lambda: not processes_in(sshd.store))
    assert outcomes == {False, True}


def test_a_broken_upload_resumes_even_if_its_start_was_damaged(sshd):
    with Link(sshd.port) as link:
        sshd.configure(Port=link.port)
        for scale, damaged in ((2, False), (3, True)):
            package, link.cut_after = toy(scale, weights_bytes=8 * MB), 6 * MB
            with pytest.raises(ew.EdgeError, match="link to board broke"):
                deploy(sshd, package)
            link.cut_after = None
            wait_until(lambda: not processes_in(sshd.store))
            if damaged:
                flip_byte(next(sshd.store.glob(".objects/*.part")), at=1000)
            deploy(sshd, package)
            assert link.sent > 8 * MB if damaged else link.sent < 5 * MB
            assert active(sshd.store, package)


def test_a_link_that_dies_silently_has_a_time_limit_and_leaves_no_lock(sshd):
    old, new = toy(2), toy(3, weights_bytes=16 * MB)
    deploy(sshd, old)
    with Link(sshd.port) as link:
        sshd.configure(Port=link.port)
        link.cut_after, link.silently = MB, True
        with pytest.raises(ew.EdgeError, match=r"did not answer|broke"):
            deploy(sshd, new, Limits(silence=1.5))
        sshd.configure()
        assert recovers(sshd, old, new) is old  # while sshd still believes in the first link


def test_a_full_disk_and_a_read_only_folder(tmp_path):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    old, new = toy(2), toy(3, weights_bytes=MB)
    with Sshd(tmp_path / "sshd", private_mounts=True) as sshd:
        store = Path(f"/proc/{sshd.process.pid}/root{sshd.store}")
        sshd.ssh("mount -t tmpfs -o size=3m,ro none ~")
        with pytest.raises(ew.EdgeError, match=r"Read-only.*--remote-dir"):
            deploy(sshd, old)
        sshd.ssh("mount -o remount,rw ~")
        deploy(sshd, old)
        for breaking, cause, mending in (
            ("cat /dev/zero > ~/filler; true", "disk is full", "rm ~/filler"),
            ("mount -o remount,ro ~", "Read-only", "mount -o remount,rw ~"),
        ):
            wait_until(lambda: not processes_in(sshd.store))
            sshd.ssh(breaking)
            with pytest.raises(ew.EdgeError, match=cause):
                deploy(sshd, new)
            sshd.ssh(mending)
            assert recovers(sshd, old, new, store) is old
            old, new = new, old
        sshd.ssh("cat /dev/zero > ~/filler; true")
        with sshd.connect() as device:
            assert device.rollback().release == new.release


@pytest.mark.parametrize(
    ("behaviour", "files", "cause"),
    [
        ("wrong", {}, "wrong answer"),
        ("nan", {}, "wrong answer"),
        ("crashes", {}, r"crashed \(Segmentation fault"),
        ("hangs", {}, "did not finish in 1 s"),
        ("exits", {}, "without an answer"),
        ("right", {"model.so": b"not a library"}, r"model\.so"),
        ("right", {"check.bin": b""}, "does not fit"),
        ("right", {"runner": b"#!/bin/sh\nkill -SEGV $$\n"}, "crashed"),
        ("right", {"runner": b"#!/bin/sh\nwhile :; do sleep 0.1; done\n"}, "did not answer"),
    ],
)
def test_a_bad_release_is_never_activated(sshd, behaviour, files, cause):
    old, new = toy(2), toy(4)
    deploy(sshd, old)
    with pytest.raises(ew.EdgeError, match=cause):
        deploy(sshd, toy(3, behaviour, files=files), Limits(check=1, silence=2))
    assert recovers(sshd, old, new) is old


def test_a_byte_that_flips_on_the_host_is_caught_on_the_device(sshd):
    old, new = toy(2), toy(3)
    deploy(sshd, old)
    flip_byte(new.folder / "weights.bin")
    with pytest.raises(ew.EdgeError, match=r"weights\.bin is damaged on this host"):
        deploy(sshd, new)
    flip_byte(new.folder / "weights.bin")
    assert recovers(sshd, old, new) is old


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_interrupting_the_command_leaves_nothing_running(sshd, tmp_path, how):
    old = toy(2)
    deploy(sshd, old)
    toy(3, "hangs").save(tmp_path / "hangs.edge")
    with subprocess.Popen(
        [*EDGE, "deploy", tmp_path / "hangs.edge", *sshd.flags],
        stderr=subprocess.PIPE,
        # A shell's background job ignores Ctrl-C, and so would its children.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as cli:
        assert any(b"Checking" in line for line in cli.stderr)
        assert processes_in(sshd.store)
        cli.send_signal(how)
        assert b"Traceback" not in cli.communicate(timeout=30)[1]
    assert cli.returncode != 0
    assert recovers(sshd, old, toy(4)) is old
    with sshd.connect() as device:
        assert device.deploy(old).run(X)["y"][0] == 2
