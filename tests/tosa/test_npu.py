"""Arm's real Vela, for each board that has an NPU."""

import os
import shutil
import sysconfig

import pytest

import edgewright as ew
from circle.circle_cases import convolution, make
from edgewright.formats.circle.file import File
from edgewright.ir import elementwise as e
from edgewright.targets.boards import known_boards
from small_models import DIGITS, DIGITS_DATA
from tosa.arm_tools import TOOLS, needs_vela


@pytest.fixture
def vela(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{TOOLS / 'bin'}")


@needs_vela
@pytest.mark.slow
@pytest.mark.parametrize("board", [name for name, board in known_boards().items() if board.npu])
def test_a_trained_model_lands_whole_on_the_npu(edge_here, vela, tmp_path, board):
    words = ("convert", DIGITS, "--to", "npu", "--board", board, "--data", DIGITS_DATA, "-o", "npu.tflite")
    report = edge_here(*words, "--json").json
    file = File((tmp_path / "npu.tflite").read_bytes())
    assert [file.operator_name(each) for each in file.model.subgraphs[0].operators] == ["CUSTOM ethos-u"]
    assert all(layer["on_npu"] for layer in report["layers"])
    assert any("Conv" in layer["operator"] and layer["macs"] for layer in report["layers"])
    assert report["cycles"] == pytest.approx(sum(layer["cycles"] for layer in report["layers"]), rel=0.1)
    assert report["sram_bytes"] >= max(layer["sram_bytes"] for layer in report["layers"]) > 0


@needs_vela
def test_a_layer_that_the_npu_lacks_is_reported_on_the_cpu(edge_here, vela, tmp_path):
    graph, _ = make("sine", "qint8", lambda m: m.y(e.sin(m.y(convolution(m, (1, 8, 8, 3), 4, (3, 3))))))
    ew.load(graph).save(tmp_path / "net.tflite")
    lines = edge_here("convert", "net.tflite", "--to", "npu", "--board", "imx93", "-o", "npu.tflite").out
    rows = [line.split() for line in lines.splitlines()]
    assert any("Conv2D" in row and "NPU" in row for row in rows)
    assert any("SIN" in row and "CPU" in row for row in rows)


def test_refusals(edge_here, monkeypatch, tmp_path):
    words = ("convert", DIGITS, "--to", "npu", "-o", "npu.tflite")
    assert "has no NPU. Give --board with one of: ethos" in edge_here(*words, "--board", "rpi5", status=2).err
    if not shutil.which("vela", path=sysconfig.get_path("scripts")):
        monkeypatch.setenv("PATH", str(tmp_path))
        assert "pip install ethos-u-vela" in edge_here(*words, "--board", "imx93", status=1).err
    assert not (tmp_path / "npu.tflite").exists()
