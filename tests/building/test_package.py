import copy
import json
import pickle
import zipfile

import pytest

import edgewright as ew
from small_models import assert_close, dense, in_onnxruntime


@pytest.fixture(scope="module")
def package():
    return ew.build(ew.load(dense()), threads=2)


def test_it_comes_back_whole_and_is_reproducible(package, tmp_path, monkeypatch):
    package.save(tmp_path / "a.edge")
    loaded = ew.Package.load(tmp_path / "a.edge")
    assert (loaded.release, loaded.manifest) == (package.release, package.manifest)
    feed = loaded.cases()[0][0]
    assert_close(loaded.open().run(feed), in_onnxruntime(dense(), feed))
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "an empty cache"))
    ew.build(ew.load(dense()), threads=2).save(tmp_path / "b.edge")
    assert (tmp_path / "a.edge").read_bytes() == (tmp_path / "b.edge").read_bytes()


@pytest.mark.parametrize("duplicate", [lambda p: pickle.loads(pickle.dumps(p)), copy.copy, copy.deepcopy])
def test_a_pickle_or_a_copy_outlives_the_original(duplicate):
    original = ew.build(ew.load(dense()), threads=2)
    twin, folder, release = duplicate(original), original.folder, original.release
    del original
    assert not folder.exists() and twin.release == release
    feed = twin.cases()[0][0]
    assert_close(twin.open().run(feed), in_onnxruntime(dense(), feed))


def test_the_self_check_holds_the_source_models_outputs(package):
    (feed,), (expected,) = package.cases()
    assert package.manifest.checked_against == "onnxruntime"
    assert expected["y"].tobytes() == in_onnxruntime(dense(), feed)["y"].tobytes()


def manifest_with(**changes):
    def change(files):
        files["manifest.json"] = json.dumps(json.loads(files["manifest.json"]) | changes)

    return change


EMPTY = {"sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "size": 0}
DAMAGE = {
    "fails its checksum": lambda files: files.update({"weights.bin": files["weights.bin"][::-1]}),
    "model.so": lambda files: files.pop("model.so"),
    "does not list 'extra'": lambda files: files.update(extra=b""),
    "manifest.json": lambda files: files.pop("manifest.json"),
    "damaged manifest": manifest_with(inputs=3),
    "damaged manifest.*threads": manifest_with(threads="two"),
    "format 2": manifest_with(format=2),
    "outside its own folder, '../": manifest_with(files={"../escape": EMPTY}),
    "outside its own folder, '/": manifest_with(files={"/escape": EMPTY}),
    "cannot name a model": manifest_with(name=".."),
    "limit": manifest_with(files={"big": EMPTY | {"size": 1 << 50}}),
}


@pytest.mark.parametrize(("message", "damage"), DAMAGE.items(), ids=DAMAGE)
def test_a_damaged_package_is_refused(package, tmp_path, message, damage):
    files = {name: (package.folder / name).read_bytes() for name in package.files}
    damage(files)
    with zipfile.ZipFile(tmp_path / "bad.edge", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    with pytest.raises(ew.InputError, match=message):
        ew.Package.load(tmp_path / "bad.edge")


def test_a_flipped_byte_or_a_cut_never_gives_another_package(package, tmp_path):
    package.save(tmp_path / "a.edge")
    whole, refused = (tmp_path / "a.edge").read_bytes(), 0
    for at in [*range(0, len(whole), len(whole) // 40), *range(len(whole) - 600, len(whole), 7)]:
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            (tmp_path / "b.edge").write_bytes(content)
            try:
                assert ew.Package.load(tmp_path / "b.edge").files == package.files
            except ew.InputError:
                refused += 1
    assert refused > 150
