import re
import subprocess
import sys

import numpy as np
import pytest

import edgewright as ew
from small_models import DIGITS, EXAMPLES, digit_samples


@pytest.fixture
def output_of(tmp_path, user_environment):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=user_environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_example_model_reads_digits():
    session, (images, labels) = ew.build(DIGITS).open(), digit_samples()
    assert np.mean([session.run(image)["scores"].argmax() for image in images] == labels) > 0.95


@pytest.mark.slow
def test_the_c_classifier(edge_here, output_of, tmp_path):
    edge_here("convert", DIGITS, "--to", "c", "-o", "digits")
    output_of("cmake", "-S", EXAMPLES / "c_classifier", "-B", "build", f"-DMODEL={tmp_path}/digits")
    output_of("cmake", "--build", "build")
    assert output_of(tmp_path / "build/classify", DIGITS.with_name("seven.pgm")) == "7\n"


@pytest.mark.slow
def test_streaming_audio(output_of):
    events = re.findall(r"([\d.]+) s: (\w+)", output_of(sys.executable, EXAMPLES / "audio/stream.py"))
    assert [word for _, word in events] == ["beep", "quiet", "beep", "quiet"]
    # Each beep lasts 30 ms, so only the state can hold the answer for 200.
    assert [float(time) for time, _ in events] == pytest.approx([0.5, 0.7, 2.0, 2.2], abs=0.03)


@pytest.mark.slow
def test_torch_to_a_quantized_deploy(output_of):
    script = EXAMPLES / "torch_to_board.py"
    assert len(script.read_text().splitlines()) <= 20
    assert re.search(r"reads a (\d) as a \1\.", output_of(sys.executable, script))


@pytest.mark.slow
def test_the_benchmark(output_of):
    script = EXAMPLES.parent / "tests/benchmarks/compare.py"
    brief = ["--threads", "1", "--rounds", "1", "--seconds", "0.01", "--precision", "fp32"]
    table = output_of(sys.executable, script, DIGITS.parent, "--peers", "onnxruntime,litert", *brief)
    assert re.search(r"digits \|( +[\d.]+[%x]? \|){7}", table)
