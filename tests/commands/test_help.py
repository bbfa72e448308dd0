"""Help and completion. tests/docs runs the examples."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.shell_completion import ShellComplete

from commands.terminal import Terminal
from edgewright.cli import COMMANDS, main
from small_models import DIGITS

HEAVY = {"numpy", "onnx", "onnxruntime", "paramiko", "rich", "torch"}


@pytest.mark.parametrize("arguments", [["--help"], ["profile", "--help"], ["deploy", "--help"]])
def test_help_imports_nothing_heavy(edge, arguments):
    modules = edge(*arguments, PYTHONPROFILEIMPORTTIME="1").imported
    assert "click" in modules
    assert not modules & HEAVY


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example_that_parses(edge_here, command):
    assert command in edge_here("--help").out
    text = edge_here(command, "--help").out
    assert "--json" in text
    examples = re.split(r"Examples?:\n", text)[1].splitlines()
    assert examples
    for line in examples:
        program, name, *arguments = shlex.split(line, comments=True)
        assert (program, name, len(line) <= 80) == ("edge", command, True)
        main.get_command(None, command).make_context(command, arguments)


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("r", "run rollback remove"),
        ("deploy --ca", "--canary"),
        ("deploy --board cortex-m", "cortex-m4 cortex-m55 cortex-m7"),
        ("deploy --board ./", "<file>"),
        ("deploy --toolchain ", "gcc zig"),
        ("build --runtime on", "onnxruntime onert"),
        ("profile --compare l", "luci"),
        ("quantize --precision f", "fp32 fp16"),
        ("deploy --device l", "local lab left"),
        ("deploy --config absent.toml --device l", "local"),
        ("deploy --shape wrong n", "<file>"),
        ("run net.onnx -i ", "<file>"),
        ("depoly --bo", ""),
    ],
)
def test_what_is_offered(tmp_path, monkeypatch, line, offered):
    monkeypatch.chdir(tmp_path)
    Path("edge.toml").write_text('[groups]\nlab = ["left", "right"]\n')
    *words, begun = line.split(" ")
    items = ShellComplete(main, {}, "edge", "_EDGE_COMPLETE").get_completions(words, begun)
    assert {"<file>" if item.type == "file" else item.value for item in items} == set(offered.split())


@pytest.mark.slow
@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f", "fish --no-config"])
def test_tab_in_a_real_shell_that_is_set_up_as_the_manual_says(shell, tmp_path, shell_environment):
    manual = (Path(__file__).parents[2] / "docs/commands.md").read_text()
    (setup,) = (block for block in manual.split("```") if f"{shell.split()[0]}_source" in block)
    (tmp_path / "setup").write_text(setup.partition("\n")[2])
    shutil.copy(DIGITS, tmp_path / "my net.onnx")
    with Terminal(shell.split(), shell_environment, cwd=tmp_path) as terminal:
        terminal.type("source ./setup; echo is' 'ready\n")
        terminal.expect("is ready")
        for keys, shown in [("edge ins\t", "pect"), ("my\t", "onnx"), ("--board jet\t", "nano")]:
            terminal.type(keys)
            terminal.expect(shown)
        terminal.type("\n")
        terminal.expect("Runtimes on jetson-orin-nano")
