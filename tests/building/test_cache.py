import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from edgewright.api.recipe import Recipe
from edgewright.build import cache
from edgewright.build.toolchain import compile_c
from edgewright.targets.boards import find_board
from small_models import DIGITS, assert_close, dense, in_onnxruntime


def check(path, model):
    package = Recipe(str(path)).build(threads=1)
    feed = package.cases()[0][0]
    assert_close(package.open().run(feed), in_onnxruntime(model, feed))


@pytest.mark.parametrize("external", [None, "weights.data", "w" * 200])
def test_new_weights_under_the_same_name_size_and_time(tmp_path, external):
    path = tmp_path / "net.onnx"
    for seed in (0, 1):
        for old in tmp_path.iterdir():
            old.unlink()
        onnx.save(
            dense(seed), path, save_as_external_data=bool(external), location=external, size_threshold=0
        )
        for new in tmp_path.iterdir():
            os.utime(new, (0, 0))
        check(path, dense(seed))


@pytest.mark.parametrize("hashed", [0, 1 << 20])
def test_changed_samples_are_a_miss(tmp_path, monkeypatch, hashed):
    monkeypatch.setattr("edgewright.api.recipe.HASHED_SAMPLE_BYTES", hashed)
    (tmp_path / "class").mkdir()
    keys = []
    for content in (b"1", None, b"2"):
        if content:
            time.sleep(0.02)  # a tick of the file system's clock
            (tmp_path / "class/a.png").write_bytes(content)
            os.utime(tmp_path / "class/a.png", (0, 0))
        keys.append(Recipe(str(DIGITS), data=tmp_path).key)
    assert keys[0] == keys[1] != keys[2]


def test_a_hit_does_not_read_the_model_and_an_option_is_a_miss(tmp_path):
    onnx.save(dense(), tmp_path / "net.onnx")
    first, second = (Recipe(str(tmp_path / "net.onnx")) for _ in range(2))
    assert first.build(threads=1).folder == second.build(threads=1).folder
    assert "read" not in vars(second)
    assert second.build(threads=2).manifest.threads == 2
    assert Recipe(str(tmp_path / "net.onnx"), name="other").build(threads=1).name == "other"


@pytest.mark.slow
def test_a_factory_is_run_again_since_it_may_read_anything(tmp_path):
    (tmp_path / "net.py").write_text(f"""
import numpy, torch
def make():
    layer = torch.nn.Linear(2, 1, bias=False)
    layer.weight.data = torch.tensor(numpy.load({str(tmp_path / "w.npy")!r}))
    return layer, (torch.ones(1, 2),)
""")
    for weight in (1, 5):
        np.save(tmp_path / "w.npy", np.float32([[weight, 0]]))
        package = Recipe(f"{tmp_path}/net.py:make").build(threads=1)
        assert package.manifest.checked_against == "torch"
        (result,) = package.open().run([[2.0, 3.0]]).values()
        assert result.item() == 2 * weight


def test_a_failure_leaves_nothing_and_racers_agree(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path))
    with pytest.raises(ZeroDivisionError):
        cache.cached("kind", cache.digest(1), lambda out: ((out / "half").touch(), 1 / 0))
    assert not list((tmp_path / "kind").iterdir())

    def race(number):
        folder = cache.cached("kind", cache.digest(1), lambda out: (out / "who").write_text(str(number)))
        return (folder / "who").read_text()

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(race, range(8)))) == 1
    assert len(list((tmp_path / "kind").glob("*/who"))) == 1


def test_pruning_drops_only_its_own_old_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 2500)

    def entry(key, days):
        folder = cache.cached(
            "objects", cache.digest(key), lambda out: (out / "file").write_bytes(bytes(1000))
        )
        os.utime(folder, (time.time() - days * 86400,) * 2)
        return folder

    old = [entry(days, days) for days in (2, 3, 4)]
    foreign = tmp_path / "photos" / cache.digest("theirs")[:32]
    foreign.mkdir(parents=True)
    os.utime(foreign, (0, 0))
    os.utime(tmp_path / "pruned", (0, 0))
    assert [folder.exists() for folder in (entry("new", 0), *old, foreign)] == [
        True,
        True,
        False,
        False,
        True,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "needless"),
    [("deploy", ["onnx", "onnxruntime", "edgewright.passes"]), ("verify", []), ("profile", [])],
)
def test_an_unchanged_command_loads_no_code_generator(edge, command, needless):
    options = [command, DIGITS, *(["--seconds", 0.01] if command == "profile" else [])]
    edge(*options)
    imported = re.findall(r"\| +(\S+)$", edge(*options, PYTHONPROFILEIMPORTTIME="1").err, re.MULTILINE)
    assert "edgewright.package" in imported
    assert not {"edgewright.codegen", "edgewright.kernels", "paramiko", "torch", *needless} & set(imported)


def test_a_percent_sign_in_the_cache_and_temporary_folders(tmp_path, monkeypatch):
    (tmp_path / "100%").mkdir()
    monkeypatch.setenv("EDGE_CACHE", str(tmp_path / "100%"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "100%"))
    program = compile_c({"main.c": "int main(void) { return 7; }"}, find_board("host"), "program")
    assert subprocess.run(program).returncode == 7
