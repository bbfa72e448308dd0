"""Files that users keep. Those in format_1/ are never edited, and must always open."""

import hashlib
import json
import re
import shutil
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest

import edgewright as ew
from edgewright.build.toolchain import find_toolchain
from edgewright.build.tuning import read_tunings
from edgewright.cli.settings import Settings
from edgewright.measure.limits import breaches
from edgewright.targets.boards import find_board
from small_models import parse

OLD = Path(__file__).with_name("format_1")
X = np.float32([1, -2, 3, 4])


def newer(text):
    return re.sub(r'(format"?\s*[:=]\s*)1', r"\g<1>2", text)


@pytest.fixture(scope="module")
def today():
    return ew.build(
        ew.load(parse("net (float[4] x) => (float[4] y) { y = Add(x, x) }"), name="twice"), threads=1
    )


@pytest.fixture
def release(today):
    """The files of an old release. Its programs are built here, to suit this machine."""
    programs = ("runner", "model.so", "python-call.so", "weights.bin")
    files = {name: (today.folder / name).read_bytes() for name in programs}
    files |= {name: (OLD / name).read_bytes() for name in ("plan.txt", "steps.json")}
    files["check.bin"] = X.astype("<f4").tobytes() + (2 * X).astype("<f4").tobytes()
    manifest = json.loads((OLD / "manifest.json").read_text())
    manifest |= {"arch": today.manifest.arch, "weights_crc32": zlib.crc32(files["weights.bin"])}
    manifest["files"] = {
        name: {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "executable": name == "runner"}
        for name, data in files.items()
    }
    return files | {"manifest.json": json.dumps(manifest).encode()}


def lay_out(store, files):
    """A store of format 1, with that one release active."""
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    name = sums["manifest.json"][:16]
    folder = store / "models/twice/releases" / name
    folder.mkdir(parents=True)
    for file, content in files.items():
        (folder / file).write_bytes(content)
    (folder / "SHA256SUMS").write_text("".join(f"{sha256}  {file}\n" for file, sha256 in sums.items()))
    (folder / "runner").chmod(0o555)
    (store / "models/twice/current").symlink_to(f"releases/{name}")
    (store / ".format").write_text("1\n")
    return name


def test_a_package(release, tmp_path):
    with zipfile.ZipFile(tmp_path / "old.edge", "w") as archive:
        for name, content in release.items():
            archive.writestr(name, content)
    package = ew.Package.load(tmp_path / "old.edge")
    assert package.open().run(X)["y"].tolist() == [2, -4, 6, 8]
    with ew.connect("local", remote_dir=tmp_path / "store") as device:
        device.deploy(package).close()
        profile = ew.profile(package, device, seconds=0.01)
    assert profile.verification["ok"] and [layer.name for layer in profile.layers] == ["make_y"]


def test_a_store_takes_a_deploy_and_a_rollback(release, today, tmp_path):
    old = lay_out(tmp_path, release)
    with ew.connect("local", remote_dir=tmp_path) as device:
        device.deploy(today).close()
        (model,) = device.status()
        assert (model.release, model.earlier) == (today.release, (old,))
        assert device.rollback().release == old
    assert ew.Session(tmp_path / "models/twice/current").run(X)["y"].tolist() == [2, -4, 6, 8]


def test_a_newer_release_on_a_device_is_not_called_damaged(release, tmp_path):
    lay_out(tmp_path, release | {"manifest.json": newer(release["manifest.json"].decode()).encode()})
    with (
        ew.connect("local", remote_dir=tmp_path) as device,
        pytest.raises(ew.InputError, match="newer Edgewright"),
    ):
        device.status()
    with pytest.raises(ew.InputError, match="newer format"):
        ew.Session(tmp_path / "models/twice/current")


def test_a_config():
    settings = Settings.of({}, OLD / "edge.toml")
    assert (settings.data, settings.named_devices()) == (OLD / "photos", ["local", "emulator"])
    assert find_toolchain(find_board(settings.board), settings.toolchain).link[-1] == "-lrt"
    settings.data = None
    assert settings.recipe.shapes == {"x": (1, 3, 8, 8)} and settings.recipe.images.fold


def test_a_tuning_file_is_read_and_added_to(tmp_path):
    path = shutil.copy(OLD / "tuning.json", tmp_path)
    ew.Tuning("rpi4", "neon", 4, "fp32", {}, 9, 9).save(path)
    assert [(one.board, one.winners) for one in read_tunings(path)] == [
        ("rpi4", {}),
        ("rpi5", {"cuts a": "2 5"}),
    ]


def test_a_profile_serves_as_a_baseline_and_a_report(tmp_path):
    profile = ew.Profile.load(OLD / "profile.json")
    assert breaches(profile, profile, latency_ms=1, memory_mb=3, error=0) == []
    profile.save_report(tmp_path / "report.html")
    assert "p50 300 µs" in (tmp_path / "report.html").read_text()


READERS = {
    "edge.toml": lambda path: Settings.of({}, path),
    "board.toml": find_board,
    "toolchain.toml": lambda path: find_toolchain(find_board("rpi5"), path),
    "tuning.json": read_tunings,
    "profile.json": ew.Profile.load,
    "manifest.json": lambda path: ew.Package(path.parent),
}


@pytest.mark.parametrize("name", READERS)
def test_a_newer_format_is_refused(name, tmp_path):
    (tmp_path / name).write_text(newer((OLD / name).read_text()))
    with pytest.raises(ew.InputError, match=r"format 2, from a newer Edgewright.*Upgrade"):
        READERS[name](tmp_path / name)
