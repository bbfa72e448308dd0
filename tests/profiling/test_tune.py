import contextlib
import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import edgewright as ew
from edgewright.build.generating import generate_for
from edgewright.kernels.choices import Choices
from edgewright.measure.tune import search
from edgewright.progress import silent
from edgewright.targets.boards import host_board
from small_models import DIGITS, assert_close, digit_samples, in_onnxruntime


def picks(package):
    return {key: label for step in package.steps for key, label in step["choices"]}


def test_the_search_keeps_each_clear_winner_and_no_other():
    """On a double of a device, whose steps take known times."""
    costs = {
        "cuts": {"whole": 10, "halves": 8},
        "tile a": {"4x2": 5, "6x2": 6, "3x3": 4, "2x4": 4.5},
        "tile b": {"4x2": 5, "6x2": 4.99},
    }

    @contextlib.contextmanager
    def open_build(choices):
        chosen = {key: choices.pick(key, list(labels)) for key, labels in costs.items()}
        times = np.array([costs[key][label] for key, label in chosen.items()], float)
        yield SimpleNamespace(
            package=SimpleNamespace(steps=[{"choices": [list(pair)]} for pair in chosen.items()]),
            time_steps=lambda runs: np.tile(times, (runs, 1)),
            time=lambda seconds: SimpleNamespace(ms=[times.sum()]),
        )

    assert search(open_build, 0.1, silent) == ({"cuts": "halves", "tile a": "3x3"}, 20, 17)


@pytest.mark.slow
def test_later_builds_read_what_tune_wrote(edge_here, tmp_path):
    shutil.copy(DIGITS, "net.onnx")
    found = edge_here("tune", "net.onnx", "--threads", 2, "--seconds", 0.01, "--json").json
    assert 0 < found["tuned_ms"] <= found["default_ms"]
    (stored,) = json.loads((tmp_path / "net.onnx.tuning.json").read_text())["tunings"]

    def built(*options):
        edge_here("build", "net.onnx", *options)
        return ew.Package.load("net.edge")

    assert picks(built("--threads", 2)).items() >= found["winners"].items()
    # Whatever won today, the second candidates are not the defaults.
    other = generate_for(ew.load(DIGITS).graph, host_board(), 2, choices=Choices(trial=1))
    winners = dict(pair for step in other.steps for pair in step.choices)
    replace(ew.Tuning(**stored), winners=winners).save("net.onnx.tuning.json")
    replace(ew.Tuning(**stored), board="rpi5", winners={}).save("net.onnx.tuning.json")
    package, feed = built("--threads", 2), {"image": digit_samples()[0][0]}
    assert picks(package) == winners != picks(ew.build(DIGITS, threads=2))
    assert_close(package.open().run(feed), in_onnxruntime(DIGITS, feed))
    assert picks(built("--threads", 1)) == picks(ew.build(DIGITS, threads=1))


def test_refusals(edge_here, tmp_path):
    assert "emulator" in edge_here("tune", DIGITS, "--board", "rpi5", status=2).err
    assert "Cannot read absent.json" in edge_here("build", DIGITS, "--tuning", "absent.json", status=2).err
    (tmp_path / "mine.json").write_text("[1]")
    assert "not a tuning file" in edge_here("tune", DIGITS, "--tuning", "mine.json", status=2).err
    assert (tmp_path / "mine.json").read_text() == "[1]"
