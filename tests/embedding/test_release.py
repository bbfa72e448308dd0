"""A C app on a deployed release, through edge_release.h."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgewright as ew
from edgewright.resources import resource
from small_models import parse

APP = Path(__file__).with_name("release_app.c")
FLAGS = ["-Wall", "-Wextra", "-Werror", "-O1", "-fsanitize=address,undefined", f"-I{resource('runners')}"]


def summing(width):
    text = f"""net (float[1, {width}] x, int64 n, float[1, {width}] h)
        => (float[1, {width}] y, int64 m, float[1, {width}] next)
        {{ next = Add(h, x)  y = Neg(next)  m = Add(n, n) }}"""
    return ew.build(ew.load(parse(text), states={"h": "next"}, name="net"), threads=2)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    path = tmp_path_factory.mktemp("app") / "app"
    subprocess.run(["gcc", *FLAGS, "-Wpedantic", APP, "-o", path, "-ldl"], check=True)
    return path


@pytest.fixture(scope="module")
def package():
    return summing(2)


def test_the_header_is_also_cpp():
    subprocess.run(["g++", *FLAGS, "-x", "c++", "-fsyntax-only", APP], check=True)


def test_an_app_keeps_its_state_and_follows_deploys(app, tmp_path):
    command, pipe = [app, tmp_path / "models/net/current"], subprocess.PIPE
    with ew.connect("local", remote_dir=str(tmp_path)) as device:
        device.deploy(summing(2)).close()
        with subprocess.Popen(command, stdin=pipe, stdout=pipe) as running:

            def ask(order, x):
                running.stdin.write(order + np.float32(x).tobytes() + np.int64(21).tobytes())
                running.stdin.flush()
                y = np.frombuffer(running.stdout.read(4 * len(x)), np.float32)
                assert running.stdout.read(8) == np.int64(42).tobytes()
                return y.tolist()

            assert [ask(order, [1, 2]) for order in (b"r", b"r", b"z")] == [[-1, -2], [-2, -4], [-1, -2]]
            device.deploy(summing(3)).close()
            assert ask(b"r", [1, 2, 3]) == [-1, -2, -3]
    assert running.returncode == 0


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("plan.txt", None, "not a release"),
        ("plan.txt", b"edgewright-plan 2\n", "another version"),
        ("weights.bin", None, "no weights.bin"),
        ("weights.bin", b"x" * 64, "weights.bin is damaged"),
        ("model.so", b"text", "cannot load model.so"),
    ],
)
def test_a_bad_release_is_named(app, package, tmp_path, file, content, words):
    folder = shutil.copytree(package.folder, tmp_path / "release")
    (folder / file).unlink()
    if content:
        (folder / file).write_bytes(content)
    done = subprocess.run([app, folder], input="r" + "x" * 16, capture_output=True, encoding="latin1")
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
