"""A model in a runner: on this machine, in the emulator and behind sshd."""

import contextlib
import os
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import edgewright as ew
from devices.sshd import processes_in, wait_until
from devices.toys import X, toy, wide_model
from edgewright.devices.connection import Limits
from edgewright.devices.remote import Reading
from edgewright.targets.boards import find_board


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["local", "emulator", "ssh"])
def test_a_built_model_agrees_with_onnxruntime(kind, sshd, store):
    model = wide_model(96)
    package = ew.build(ew.load(model), board="rpi5" if kind == "emulator" else "host")
    given = {
        "x": np.random.default_rng(1).normal(size=(96, 4)).astype(np.float32).T,
        "n": np.array([-1, 2**60, 0]),
    }
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    with sshd.connect() if kind == "ssh" else ew.connect(kind, remote_dir=store) as device:
        session = device.deploy(package)
        outputs = session.run(given)
        session.run({name: 0 * array for name, array in given.items()})  # must not touch the earlier result
        assert session.profile(seconds=0.01).emulated == (kind == "emulator")
    assert list(outputs) == ["positive", "y", "minus"]
    assert all(array.flags.aligned and array.flags.writeable for array in outputs.values())
    np.testing.assert_array_equal(outputs["positive"], expected[0])
    np.testing.assert_allclose(outputs["y"], expected[1], atol=1e-4 * np.abs(expected[1]).max())
    np.testing.assert_array_equal(outputs["minus"], expected[2])


@pytest.mark.slow
def test_the_runner_needs_at_most_4_mb_beyond_the_weights_and_the_arena(local):
    package = ew.build(ew.load(wide_model(1536)), threads=2)
    session = local.deploy(package)
    session.run(package.cases()[0][0])
    session.time(max_runs=20)
    needed = package.manifest.weights_bytes + package.manifest.arena_bytes
    assert package.manifest.weights_bytes < session.peak_memory() <= needed + 4e6


@contextlib.contextmanager
def one_core():
    """For the processes that this thread starts meanwhile."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def test_a_device_with_fewer_cores_than_the_board_runs_a_thread_on_each(local, store):
    def tasks():
        return sum(len(list(Path(f"/proc/{pid}/task").iterdir())) for pid in processes_in(store))

    package = toy(3)
    with one_core():
        session = local.deploy(package)
    np.testing.assert_array_equal(session.run(X)["y"], 3 * X)
    assert (package.manifest.threads, session.threads) == (2, 1)
    by_default = tasks()
    session.load(threads=2)
    assert (session.threads, tasks()) == (2, by_default + 1)


@pytest.mark.slow
def test_the_emulator_runs_the_boards_threads_whatever_cores_the_host_has(store):
    with ew.connect("emulator", remote_dir=store) as emulator:
        with one_core():
            session = emulator.open(toy(board="rpi5"))
        session.load()
        assert session.threads == 2


def test_steps_and_the_arena(local):
    session = local.open(toy(3))
    session.feed(X)
    session.step(0)
    assert session.read(4, 8) == (3 * X[1:3]).tobytes()
    assert session.read(0, 16, output=0) == bytes(16)
    session.step(1)
    assert session.read(0, 16, output=0) == (3 * X).tobytes()
    for refused in (
        lambda: session.step(2),
        lambda: session.read(9, 8),
        lambda: session.read(0, 1, output=1),
    ):
        with pytest.raises(ew.EdgeError, match=r"no step|outside|no output"):
            refused()
    assert session.time_steps(40_000).shape == (40_000, 2)  # more than one reply holds


def test_timing_keeps_to_its_counts(local):
    session = local.open(toy(1, "counts"))
    session.feed(X)
    assert len(session.time(warmup=5, min_runs=7, seconds=0).ms) == 7
    assert session.run(X)["y"][0] == X[0] + 12
    session.reset()
    assert session.run(X)["y"][0] == X[0]
    timing = session.time(max_runs=70_000, seconds=100)
    assert len(timing.ms) == timing.readings[-1].run == 70_000


def test_readings_follow_the_device(local, tmp_path, monkeypatch):
    files = {
        "class/thermal/thermal_zone0/temp": "48000",
        "class/thermal/thermal_zone1/temp": "81500",
        "devices/system/cpu/cpufreq/policy0/scaling_cur_freq": "2400000",
        "devices/system/cpu/cpufreq/policy0/scaling_governor": "ondemand",
        "devices/platform/soc@107c000000/soc@107c000000:firmware/get_throttled": "50005",
    }
    monkeypatch.setenv("EDGEWRIGHT_SYSFS", str(tmp_path / "sys"))
    session = local.open(toy())
    assert session.time(max_runs=1).readings[0] == Reading(0, None, None, None, None)
    for name, text in files.items():
        (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / name).write_text(f"{text}\n")
    assert session.time(max_runs=2).readings == [Reading(n, 81.5, 2400, "ondemand", 0x50005) for n in (0, 2)]


def test_a_refused_run_leaves_the_session_usable(local):
    session = local.deploy(toy())
    for bad, cause in (({"z": X}, "named"), (X[:3], "shape"), (X.astype("f8"), "float32"), (X + 98, "index")):
        with pytest.raises(ew.EdgeError, match=cause):
            session.run(bad)
    assert session.run(X)["y"].tolist() == (2 * X).tolist()
    session.close()
    with pytest.raises(ew.EdgeError, match="closed"):
        session.run(X)


@pytest.mark.parametrize(("first", "cause"), [(13, "crashed"), (14, "did not finish")])
def test_a_model_that_crashes_or_hangs_is_an_error_and_leaves_no_process(sshd, first, cause):
    with sshd.connect(limits=Limits(request=0.5)) as device:
        session = device.deploy(toy())
        with pytest.raises(ew.EdgeError, match=cause):
            session.run(np.full(4, first, np.float32))
        wait_until(lambda: not processes_in(sshd.store))
        assert device.deploy(toy()).run(X)["y"][0] == 2


def test_a_runtime_that_prints_megabytes_does_not_disturb_the_frames(sshd):
    with sshd.connect() as device:
        assert device.deploy(toy(2, "chatters")).run(X)["y"].tolist() == (2 * X).tolist()


def test_threads_share_a_session(local):
    session, results = local.open(toy()), {}

    def work(value):
        results[value] = {session.run(np.full(4, value, np.float32))["y"][0] for _ in range(200)}

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {value: {2 * value} for value in range(4)}


def test_the_emulator_refuses_code_for_a_newer_cpu(store):
    with ew.connect("emulator", board="rpi4", remote_dir=store) as device:
        with pytest.raises(ew.InputError, match="--board rpi4"):
            device.deploy(toy(board="rpi5"))
        assert not store.exists()


def test_a_missing_emulator_is_named_with_its_packages(store, monkeypatch):
    package, board = toy(board="rpi5"), replace(find_board("rpi5"), name="mine")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(ew.EdgeError, match="apt install qemu-user"):
        ew.connect("emulator", board=board, remote_dir=store).deploy(package)
