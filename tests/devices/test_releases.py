"""What a deploy, a rollback and a removal do to the store on a device."""

import json
import os
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgewright as ew
from devices.sshd import wait_until
from devices.toys import X, active, edge, flip_byte, snapshot, toy, wide_model
from edgewright.devices.connection import Limits

HOSTILE = """it's "a" $(cd; touch pwned) `cd; touch pwned` *; -é\\n%s"""


def releases(store, name="toy"):
    return {path.name for path in (store / "models" / name / "releases").iterdir()}


def test_only_changed_files_travel(local, store):
    first, second = toy(2, weights_bytes=1 << 20), toy(2, weights_bytes=1 << 20, files={"note": b"new"})
    assert local.deploy(first).deployment.bytes_sent > 1 << 20
    again = local.deploy(first).deployment
    assert (again.bytes_sent, again.changed, again.path) == (0, False, f"{store}/models/toy/current")
    assert 0 < local.deploy(second).deployment.bytes_sent < 4000
    assert active(store, first, second) is second
    subprocess.run(["sha256sum", "--quiet", "-c", "SHA256SUMS"], cwd=again.path, check=True)


def test_files_of_every_awkward_size_arrive(local, store):
    """The runner's SHA-256 is held to Python's, around each size where its padding changes."""
    files = {f"lib/{size}": os.urandom(size) for size in (0, 1, 55, 56, 63, 64, 65, 119, 120, (1 << 20) + 1)}
    package = toy(files={**files, "twin": files["lib/65"]})
    local.deploy(package)
    assert active(store, package)


def test_rollbacks_walk_back_through_what_is_kept(local, store):
    packages = [toy(scale) for scale in (2, 3, 4, 5)]
    for package in packages:
        local.deploy(package).close()
    assert releases(store) == {package.release for package in packages[1:]}
    assert local.status()[0].earlier == (packages[2].release, packages[1].release)
    for expected in (packages[2], packages[1]):
        assert local.rollback().release == expected.release
        assert active(store, *packages) is expected
    with pytest.raises(ew.EdgeError, match="no earlier release"):
        local.rollback()
    assert all(path.stat().st_nlink > 1 for path in (store / ".objects").iterdir())


def test_a_damaged_release_is_not_rolled_back_to_and_a_deploy_mends_it(local, store):
    old, new = toy(2), toy(3)
    for package in (old, new):
        local.deploy(package).close()
    flip_byte(store / "models/toy/releases" / old.release / "weights.bin")
    with pytest.raises(ew.EdgeError, match=r"weights\.bin .* is damaged"):
        local.rollback()
    assert active(store, old, new) is new
    for name in ("weights.bin", "runner"):
        flip_byte(store / "models/toy/current" / name, at=30)
    assert local.deploy(new).deployment.bytes_sent == new.files["runner"].size + 64
    assert active(store, old, new) is new


def test_models_live_side_by_side(local, store):
    one, two = toy(2, name="one"), toy(3, name="two")
    for package in (one, two):
        local.deploy(package).close()
    with pytest.raises(ew.InputError, match="one, two"):
        local.remove()
    with pytest.raises(ew.EdgeError, match="Did you mean 'one'"):
        local.remove("onr")
    local.remove("one")
    assert [model.name for model in local.status()] == ["two"]
    assert active(store, two)
    local.remove()
    assert {path.name for path in snapshot(store)} == {".format", ".lock"}


def test_files_of_the_users_own_are_never_deleted(local, store):
    own = [store / name for name in ("models/toy/notes.txt", "models/toy/releases/mine/a", ".objects/b", "c")]
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    local.deploy(toy(), keep=1).close()
    (store / "models/toy/current/link").symlink_to(own[1].parent)
    local.remove("toy")
    assert all(path.read_text() == "mine" for path in own)


def test_what_a_removal_had_to_leave_is_no_model(local, store):
    local.deploy(toy()).close()
    (store / "models/toy/notes.txt").write_text("mine")
    local.remove()
    assert local.status() == []
    local.deploy(toy(name="other")).close()
    assert local.remove().name == "other"


def test_scratch_releases_change_nothing_and_stay_while_they_are_open(local, store):
    package = toy(2)
    local.deploy(package).close()
    held = local.open(toy(3, "wrong"))
    for scale in range(4, 9):
        local.open(toy(scale)).close()
    assert len([*store.glob(".scratch/releases/*")]) == 4
    assert held.run(X)["y"][0] == 3
    assert [model.release for model in local.status()] == [package.release]


def test_after_activate_sees_the_new_release_and_its_failure_rolls_back(local, store, tmp_path):
    old, new, log = toy(2), toy(3), tmp_path / "log"
    record = f'readlink "$EDGE_MODEL_DIR" >> {log}'
    local.deploy(old, after_activate=record)
    local.deploy(old, after_activate=record)  # nothing changed, so the app is left alone
    with pytest.raises(
        ew.EdgeError, match=f"status 7, saying: no camera. Rolled back to release {old.release}"
    ):
        local.deploy(
            new, after_activate=f"{record}; ! grep -q {new.release} {log} || {{ echo no camera; exit 7; }}"
        )
    assert log.read_text().split() == [f"releases/{package.release}" for package in (old, new, old)]
    assert active(store, old, new) is old
    assert releases(store) == {old.release}


def test_after_activate_has_a_time_limit_and_may_start_an_app(store, tmp_path):
    with ew.connect("local", remote_dir=store, limits=Limits(after_activate=1)) as device:
        with pytest.raises(ew.EdgeError, match="did not finish in 1 s"):
            device.deploy(toy(), after_activate="sleep 60")
        assert device.status() == []
        device.deploy(toy(), after_activate=f"(sleep 1.2; echo up && touch {tmp_path}/app) &")
        device.deploy(toy(3))  # the app holds no lock
    wait_until((tmp_path / "app").exists)


def test_a_deploy_that_died_in_after_activate_is_finished_by_the_next(local, store, tmp_path):
    with pytest.raises(ew.EdgeError, match="stopped"):
        local.deploy(toy(), after_activate="kill -9 $PPID")
    local.deploy(toy(), after_activate=f"touch {tmp_path}/restarted")
    assert (tmp_path / "restarted").exists()


@pytest.mark.slow
def test_deploys_at_once_do_not_mix(sshd):
    packages = [toy(scale, weights_bytes=2 << 20) for scale in range(2, 8)]

    def deploy(package):
        with sshd.connect() as device:
            return device.deploy(package, keep=1).run(X)["y"][0]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(deploy, packages)) == list(range(2, 8))
    assert active(sshd.store, *packages)


@pytest.mark.slow
def test_names_and_folders_stay_text(sshd, tmp_path):
    old, new = toy(2, name=HOSTILE), toy(3, name=HOSTILE)
    flags = [*sshd.flags, "--remote-dir", f"~/{HOSTILE}", "--json"]
    for package in (old, new):
        package.save(tmp_path / "p.edge")
        assert edge("deploy", tmp_path / "p.edge", *flags).returncode == 0
    for command, package in (("status", new), ("rollback", old)):
        (report,) = json.loads(edge(command, *flags).stdout)["devices"]
        assert (report["ok"], report["emulated"], report["bytes_sent"]) == (True, False, 0)
        assert [(model["name"], model["release"]) for model in report["models"]] == [
            (HOSTILE, package.release)
        ]
    assert active(sshd.home / HOSTILE, old, new) is old
    assert edge("remove", HOSTILE, *flags).returncode == 0
    assert not any((sshd.home / HOSTILE / "models").iterdir())
    assert not any(tmp_path.rglob("pwned"))


@pytest.mark.parametrize("fault", ["cut short", "flipped", "newer", "escapes"])
def test_a_bad_package_is_refused_before_the_device_changes(fault, local, store, tmp_path):
    package, path = toy(), tmp_path / "bad.edge"
    files = {name: (package.folder / name).read_bytes() for name in package.files}
    manifest = json.loads(files["manifest.json"])
    if fault == "flipped":
        files["weights.bin"] = b"?" + files["weights.bin"][1:]
    if fault == "escapes":
        files["../x"], manifest["files"]["../x"] = files["plan.txt"], manifest["files"]["plan.txt"]
    manifest["format"] += fault == "newer"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ew.InputError):
        local.deploy(path)
    assert not store.exists()


def test_a_store_of_a_newer_format_is_left_alone(local, store):
    package = toy()
    local.deploy(package).close()
    (store / ".format").write_text("2\n")
    for attempt in (local.status, lambda: local.deploy(toy(3))):
        with pytest.raises(ew.EdgeError, match="newer Edgewright"):
            attempt()
    assert active(store, package)


def test_a_rollback_in_the_emulator(store):
    old, new = toy(2, board="rpi5"), toy(3, board="rpi5")
    with ew.connect("emulator", remote_dir=store) as device:
        for package in (old, new):
            device.deploy(package)
        device.rollback()
    assert active(store, old, new) is old


def test_arguments_of_the_wrong_kind_are_refused(local, store):
    for refused, cause in (
        (lambda: local.deploy(toy(), keep="2"), "not '2'"),
        (lambda: local.deploy(toy(), after_activate=["true"]), "in a string"),
        (lambda: ew.connect(None), "not a device"),
        (lambda: ew.deploy_fleet([], toy()), "no device"),
    ):
        with pytest.raises(ew.InputError, match=cause):
            refused()
    assert not store.exists()


def test_a_fleet_of_one_name_is_that_device_and_not_its_letters(store):
    outcomes = ew.deploy_fleet("local", toy(), connect=lambda _: ew.connect("local", remote_dir=store))
    assert [(one.device, one.ok) for one in outcomes] == [("local", True)]


@pytest.mark.slow
def test_a_deploy_names_the_samples_that_it_was_checked_on(edge_here, tmp_path):
    (tmp_path / "wide.onnx").write_bytes(wide_model(8).SerializeToString())
    np.savez(tmp_path / "samples.npz", n=np.ones((2, 3), np.int64), x=np.ones((2, 4, 8)))
    said = "agrees with the source model on samples from samples.npz"
    assert said not in edge_here("deploy", "wide.onnx").out
    assert said in edge_here("deploy", "wide.onnx", "--data", "samples.npz").out


def test_with_no_device_named_the_commands_say_where_they_looked(edge_here):
    assert "No device was named, so this is about this machine" in edge_here("status").err
    assert "about the emulator" in edge_here("rollback", "net", "--board", "rpi5", status=1).err
    assert "No device was named" not in edge_here("status", "--device", "local").err


def test_the_app_restarts_whichever_file_replaces_its_model(edge_here, tmp_path):
    (tmp_path / "edge.toml").write_text(
        """model = "toy.onnx"\nafter_activate = 'echo $EDGE_MODEL >> "$HOME/restarts"'\n"""
    )
    toy().save(tmp_path / "nightly.edge")
    toy(name="other").save(tmp_path / "other.edge")
    assert "not used" not in edge_here("deploy", "nightly.edge").err
    assert "not used: after_activate" in edge_here("deploy", "other.edge").err
    assert (tmp_path / "home/restarts").read_text() == "toy\n"


def test_a_name_that_the_locale_cannot_show_is_escaped(local, store):
    local.deploy(toy(name="café")).close()
    done = edge("status", "--remote-dir", store, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and r"caf\xe9" in done.stdout
